package spool

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/testenv"
)

func TestRecordsOfAnySizeComeBackInAnyOrder(t *testing.T) {
	list, random := List{Dir: t.TempDir()}, rand.NewChaCha8([32]byte{})
	var want [][][]byte
	for i := range 600 {
		fields := [][]byte{Int(-i), make([]byte, rand.New(random).IntN(1<<(i%19))), {}}[:i%4]
		if len(fields) > 1 {
			_, _ = random.Read(fields[1])
		}
		testenv.Must(t, list.Append(fields...))
		want = append(want, fields)
		for _, number := range []int{i, i / 2, i/2 + i%2, rand.New(random).IntN(i + 1)} {
			got, err := list.Get(number)
			if err != nil || !slices.EqualFunc(got, want[number], bytes.Equal) || len(got) > 0 && ParseInt(got[0]) != -number {
				t.Fatalf("record %d of %d has changed: %v", number, list.Len(), err)
			}
		}
	}
	if list.records.file == nil || cap(list.records.tail) > 2*writeSize {
		t.Errorf("%d bytes of %d are in memory", cap(list.records.tail), list.records.size())
	}
}

func TestAListsFileHasNoNameAndGoesWithIt(t *testing.T) {
	dir := t.TempDir()
	list := &List{Dir: dir}
	testenv.Must(t, list.Append(make([]byte, 2*inMemory)))
	testenv.Must(t, os.Remove(dir)) // It is empty.
	if fields, err := list.Get(0); err != nil || len(fields[0]) != 2*inMemory || testenv.OpenFiles(dir) != 1 {
		t.Fatalf("got %v, and %d files are open", err, testenv.OpenFiles(dir))
	}
	runtime.KeepAlive(list)
	for deadline := time.Now().Add(time.Minute); testenv.OpenFiles(dir) > 0; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatal("the file is still open")
		}
	}
}

func TestAFolderThatCannotBeWrittenGivesWayToTheSystems(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	list := List{Dir: os.DevNull}
	if testenv.Must(t, list.Append(make([]byte, 2*inMemory))); testenv.OpenFiles(dir) != 1 {
		t.Error("its file is elsewhere")
	}
	testenv.Must(t, list.records.file.file.Truncate(inMemory))
	if _, err := list.Get(0); err == nil {
		t.Error("a record that is cut off was read")
	}
	t.Setenv("TMPDIR", os.DevNull)
	if err := new(List).Append(make([]byte, 2*inMemory)); !strings.Contains(fmt.Sprint(err), "temporary file") {
		t.Errorf("got %v", err)
	}
}

func TestNamesKeepTheirNumbers(t *testing.T) {
	const count = 300_000 // Some ten pairs of so many have the same hash.
	names := NewNames(t.TempDir())
	for i := range 2 * count {
		if number, isNew, err := names.Add(fmt.Sprint(i % count)); number != i%count || isNew != (i < count) || err != nil {
			t.Fatalf("name %d got %d, %v, %v", i, number, isNew, err)
		}
	}
	found, _ := names.Find("77")
	absent, _ := names.Find("")
	if name, err := names.Name(count - 1); found != 77 || absent != -1 || name != fmt.Sprint(count-1) || len(names.slots) > 2*count {
		t.Errorf("got %d, %d, %q and %v, with %d slots", found, absent, name, err, len(names.slots))
	}
}
