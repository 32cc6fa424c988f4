package downloads

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/internal/blob/blobtest"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, location string) *Set {
	set, err := Open(t.Context(), location, "", t.TempDir())
	must(t, err)
	return set
}

var key = Key{Phase: "build", Host: "::1", Port: 443, Method: "GET", URL: "https://[::1]/"}

func add(t *testing.T, set *Set, key Key, header http.Header, body string) *Entry {
	draft, err := set.NewDraft()
	must(t, err)
	_, err = io.WriteString(draft, body)
	must(t, err)
	entry, err := set.Add(t.Context(), key, Entry{Status: 200, Header: header}, draft)
	must(t, errors.Join(err, draft.Close()))
	return entry
}

func TestTheFirstEntryStaysInAFolderAndInABucket(t *testing.T) {
	for name, location := range map[string]func(*testing.T) string{"folder": (*testing.T).TempDir, "bucket": func(t *testing.T) string { return blobtest.Start(t).Location("set") }} {
		t.Run(name, func(t *testing.T) {
			at := location(t)
			first, second := open(t, at), open(t, at)
			empty, err := first.Summarize(t.Context(), "")
			must(t, err)
			add(t, first, key, http.Header{"Name": {"not UTF-8: \xff"}}, "first")
			body, err := second.Body(t.Context(), add(t, second, key, nil, "second"))
			must(t, err)
			text, err := io.ReadAll(body)
			must(t, errors.Join(err, body.Close()))
			summary, err := second.Summarize(t.Context(), "")
			must(t, err)
			has, err := second.Has(t.Context(), key.Phase, key.Host, 0)
			must(t, err)
			if string(text) != "first" || !has || summary.Entries != 1 || summary.ID != empty.ID || summary.Digest == empty.Digest {
				t.Errorf("the body is %q, Has says %v, and the set went from %+v to %+v", text, has, empty, summary)
			}
		})
	}
}

func TestOnlyTheNamedSetIsOpened(t *testing.T) {
	id, other, newer := open(t, t.TempDir()).ID(), t.TempDir(), t.TempDir()
	open(t, other)
	must(t, os.WriteFile(filepath.Join(newer, markerKey), []byte(`{"format_version": 99, "id": "x"}`), 0o644))
	for location, want := range map[string]string{t.TempDir(): "has no set.json on this host", other: "held the set " + id, newer: "upgrade it"} {
		if _, err := Open(t.Context(), location, id, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAChangedEntryIsRefusedOrMeansTheSame(t *testing.T) {
	dir := t.TempDir()
	entry := add(t, open(t, dir), key, http.Header{"Location": {"/there"}}, "body")
	sound, err := os.ReadFile(filepath.Join(dir, entry.name))
	must(t, err)
	if _, err := parseEntry(strings.Replace(entry.name, "build", "agent", 1), sound); err == nil {
		t.Error("an entry that was moved to another phase is served")
	}
	rapid.Check(t, func(t *rapid.T) {
		at := rapid.IntRange(0, len(sound)).Draw(t, "at")
		until := rapid.IntRange(at, min(at+3, len(sound))).Draw(t, "until")
		changed := bytes.Join([][]byte{sound[:at], rapid.SliceOfN(rapid.Byte(), 0, 3).Draw(t, "bytes"), sound[until:]}, nil)
		if got, err := parseEntry(entry.name, changed); err == nil && got.sum(entry.name) != entry.sum(entry.name) {
			t.Fatalf("%s was taken for an entry", changed)
		}
	})
}
