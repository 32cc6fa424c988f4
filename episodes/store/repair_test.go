package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/blob/blobtest"
)

// rawDisk writes objects without parsing them, as a damaged one cannot be.
type rawDisk struct {
	*process
	// writes is how many more succeed before the process is killed.
	writes int
}

func (d *rawDisk) Put(_ context.Context, key string, data []byte) error {
	if d.writes--; d.writes < 0 {
		return errKilled
	}
	d.disk.remove(key)
	d.disk.objects[key], d.disk.order = append([]byte{}, data...), append(d.disk.order, key)
	return nil
}

// openOn returns a function that opens a new Store on the same objects.
func openOn(blobs blob.Store) func() *Store {
	return func() *Store { return &Store{location: "RUN", blobs: blobs, partBytes: 1 << 20} }
}

func newDisk() *rawDisk {
	return &rawDisk{&process{disk: &disk{objects: map[string][]byte{}, marks: map[string][]string{}}}, 1 << 30}
}

// writeParts makes a finished run with one error and three parts. Part N holds the episodes Na and Nb,
// which came as two batches. With keepJournal, the flushes were killed before they deleted those.
func writeParts(t *testing.T, s *Store, mark string, keepJournal bool) {
	t.Helper()
	journal := map[string][]byte{}
	for number := 1; number <= 3; number++ {
		for _, id := range []string{fmt.Sprint(mark, number, "a"), fmt.Sprint(mark, number, "b")} {
			commit(t, s, id, record(id, episodes.Pass, ""))
			data, err := s.blobs.ReadFile(t.Context(), journalKey(id))
			must(t, err)
			journal[journalKey(id)] = data
		}
		flush(t, s)
	}
	commit(t, s, "error", record("error", episodes.Error, ""))
	finish(t, s)
	for _, key := range slices.Sorted(maps.Keys(journal)) {
		if keepJournal {
			must(t, s.blobs.Put(t.Context(), key, journal[key]))
		}
	}
}

var allEpisodes = []string{"1a", "1b", "2a", "2b", "3a", "3b"}

// damages are the ways to spoil a file. Each gives its new content, or nil to delete it.
var damages = map[string]func(t *testing.T, s *Store, key string) []byte{
	"deleted": func(*testing.T, *Store, string) []byte { return nil },
	"emptied": func(*testing.T, *Store, string) []byte { return []byte{} },
	"cut off": func(t *testing.T, s *Store, key string) []byte { return readKey(t, s, key)[:40] },
	"overwritten": func(t *testing.T, s *Store, key string) []byte {
		return slices.Replace(readKey(t, s, key), 20, 24, 1, 2, 3, 4)
	},
	"replaced by another part": func(t *testing.T, s *Store, key string) []byte {
		return readKey(t, s, strings.NewReplacer("1.", "2.", "2.", "3.", "3.", "1.").Replace(key))
	},
	"replaced by another table": func(t *testing.T, s *Store, key string) []byte {
		return readKey(t, s, strings.NewReplacer("episodes", "steps", "steps", "events", "events", "episodes").Replace(key))
	},
	"replaced by another run's": func(t *testing.T, _ *Store, key string) []byte {
		other := openOn(newDisk())()
		writeParts(t, other, "other", false)
		return readKey(t, other, key)
	},
}

func readKey(t *testing.T, s *Store, key string) []byte {
	t.Helper()
	data, err := s.blobs.ReadFile(t.Context(), key)
	must(t, err)
	return data
}

func damage(t *testing.T, s *Store, key, how string) {
	t.Helper()
	if data := damages[how](t, s, key); data != nil {
		must(t, s.blobs.Put(t.Context(), key, data))
	} else {
		must(t, s.blobs.Delete(t.Context(), key))
	}
}

// wantNamed checks that a resume and both kinds of reader refuse a run, and name the file and the cure.
func wantNamed(t *testing.T, reopen func() *Store, name string) {
	t.Helper()
	faults := map[string]error{"Reopen": reopen().Reopen(t.Context())}
	for _, faults["Parts"] = range reopen().Parts(t.Context(), 0, "reward") {
	}
	for _, faults["Records"] = range reopen().Records(t.Context(), Cursor{}) {
	}
	for reader, err := range faults {
		if !errors.Is(err, ErrCorrupt) || !strings.Contains(err.Error(), name) || !strings.HasSuffix(err.Error(), "reprise repair "+reopen().Location()) {
			t.Errorf("%s gave %v, want the damage of %s", reader, err, name)
		}
	}
}

func wantRepairs(t *testing.T, s *Store, phrases ...string) {
	t.Helper()
	mended, err := s.Repair(t.Context())
	must(t, err)
	if !slices.EqualFunc(mended, phrases, strings.Contains) {
		t.Fatalf("mended %q, want %q", mended, phrases)
	}
}

// resume commits the episodes that are not recorded, checks that the run then has each one whole and
// once, and returns those that it committed.
func resume(t *testing.T, s *Store) (again []string) {
	t.Helper()
	must(t, s.Reopen(t.Context()))
	recorded, _, err := s.Recorded(t.Context())
	must(t, err)
	for _, id := range allEpisodes {
		if !recorded(id) {
			again = append(again, id)
			commit(t, s, "resumed "+id, record(id, episodes.Pass, ""))
		}
	}
	equal(t, "counts", finish(t, s), Counts{Pass: len(allEpisodes)})
	var ids []string
	for item, err := range s.Records(t.Context(), Cursor{}) {
		must(t, err)
		equal(t, "record", item.Record, record(item.Episode.EpisodeID, episodes.Pass, ""))
		ids = append(ids, item.Episode.EpisodeID)
	}
	equal(t, "episodes", slices.Sorted(slices.Values(ids)), allEpisodes)
	return again
}

func damagedPartRunsAgain(t *testing.T, reopen func() *Store, table string, number int, how string) {
	writeParts(t, reopen(), "", false)
	name := partName(number)
	damage(t, reopen(), table+"/"+name, how)
	wantNamed(t, reopen, name)
	left := map[string]string{}
	for _, key := range partKeys(name) {
		data, _ := reopen().blobs.ReadFile(t.Context(), key)
		left[key] = string(data)
	}

	wantRepairs(t, reopen(), "taken out of the tables")
	wantRepairs(t, reopen())
	for key, want := range left {
		copies, err := reopen().blobs.List(t.Context(), damagedDir+key)
		if err != nil || len(copies) != 1 || string(readKey(t, reopen(), copies[0].Key)) != want {
			t.Errorf("what was left of %s is not kept: %v, %v", key, copies, err)
		}
	}
	want := allEpisodes[2*number-2 : 2*number]
	lost, err := reopen().Lost(t.Context())
	must(t, err)
	equal(t, "lost", slices.DeleteFunc(lost, func(id string) bool { return strings.HasPrefix(id, "other") }), want)
	equal(t, "run again", resume(t, reopen()), want)
}

func TestADamagedPartIsNamedAndItsEpisodesRunAgain(t *testing.T) {
	for how := range damages {
		for _, table := range tableNames {
			for number := 1; number <= 3; number++ {
				t.Run(fmt.Sprint(table, number, " ", how), func(t *testing.T) { damagedPartRunsAgain(t, openOn(newDisk()), table, number, how) })
			}
		}
	}
}

func TestADamagedPartIsRepairedInAFolderAndInABucket(t *testing.T) {
	bucket := blobtest.Start(t)
	for _, how := range []string{"deleted", "emptied"} {
		for _, location := range []string{t.TempDir(), bucket.Location(how)} {
			damagedPartRunsAgain(t, func() *Store { return open(t, location) }, "episodes", 3, how)
		}
	}
}

func TestAPartThatIsGoneFromEveryTableIsNoticed(t *testing.T) {
	for number := 1; number <= 3; number++ {
		reopen := openOn(newDisk())
		writeParts(t, reopen(), "", false)
		must(t, reopen().blobs.Delete(t.Context(), partKeys(partName(number))...))
		wantNamed(t, reopen, partName(number))
		if counts, err := reopen().Progress(t.Context()); !errors.Is(err, ErrCorrupt) {
			t.Errorf("without part %d, Progress gave %+v, %v", number, counts, err)
		}
		wantRepairs(t, reopen(), "missing")
		equal(t, "run again", resume(t, reopen()), allEpisodes[2*number-2:2*number])
	}
}

func TestAPartIsRebuiltFromWhatTheJournalHas(t *testing.T) {
	for _, table := range tableNames {
		reopen := openOn(newDisk())
		writeParts(t, reopen(), "", true)
		must(t, reopen().blobs.Delete(t.Context(), journalKey("3a")))
		damage(t, reopen(), table+"/"+partName(2), "cut off")
		damage(t, reopen(), table+"/"+partName(3), "deleted")
		if err := reopen().Reopen(t.Context()); !errors.Is(err, ErrCorrupt) {
			t.Fatalf("a resume gave %v", err)
		}
		wantRepairs(t, reopen(), "rebuilt from the journal", "taken out of the tables")
		equal(t, "run again", resume(t, reopen()), []string{"3a"})
	}
}

func TestRepairCanBeKilledAtAnyWriteAndRepeated(t *testing.T) {
	for _, keepJournal := range []bool{false, true} {
		for writes, killed := 0, true; killed; writes++ {
			objects := newDisk()
			reopen := openOn(objects)
			writeParts(t, reopen(), "", keepJournal)
			damage(t, reopen(), "steps/"+partName(1), "cut off")
			damage(t, reopen(), "events/"+partName(3), "deleted")
			_, err := openOn(&rawDisk{objects.process, writes})().Repair(t.Context())
			if killed = errors.Is(err, errKilled); killed {
				wantNamed(t, reopen, "part-")
				_, err = reopen().Repair(t.Context())
			}
			must(t, err)
			want := []string{"1a", "1b", "3a", "3b"}
			if keepJournal {
				want = nil
			}
			equal(t, "run again", resume(t, reopen()), want)
		}
	}
}

func TestAFlushUnderWayIsNoDamage(t *testing.T) {
	objects := newDisk()
	reopen := openOn(objects)
	writeParts(t, reopen(), "", false)
	commit(t, reopen(), "4a", record("4a", episodes.Pass, ""))
	commit(t, reopen(), "another", record("another error", episodes.Error, ""))
	m := &simulation{disk: objects.disk, partBytes: 1 << 20}
	m.start((*Store).Finish)
	for ended := false; !ended; {
		rows := 0
		for part, err := range reopen().Parts(t.Context(), 0) {
			must(t, err)
			rows += len(part.Rows)
		}
		counts, err := reopen().Progress(t.Context())
		must(t, err)
		if counts != (Counts{Pass: 7, Error: 2}) || rows < 8 || rows > 9 {
			t.Fatalf("%d rows and counts %+v", rows, counts)
		}
		ended = m.advance(m.running[0], true)
	}
	must(t, m.failure)
}

func TestOtherDamagedObjectsAreRepaired(t *testing.T) {
	for _, c := range []struct {
		prefix, how, remedy string
	}{
		{"manifests/000002", "cut off", "replaced"},
		{"manifests/000003", "deleted", "replaced"},
		{"episodes/errors", "deleted", "written again"},
		{"episodes/errors", "cut off", "written again"},
		{"steps/errors", "deleted", "written again"},
		{asideDir, "emptied", "moved to"},
		{journalDir, "cut off", "moved to"},
	} {
		reopen := openOn(newDisk())
		writeParts(t, reopen(), "", true)
		entries, err := reopen().blobs.List(t.Context(), c.prefix)
		must(t, err)
		damage(t, reopen(), entries[0].Key, c.how)
		wantRepairs(t, reopen(), c.remedy)
		wantRepairs(t, reopen())
		wantRows(t, reopen(), "1a:pass 1b:pass 2a:pass 2b:pass 3a:pass 3b:pass error:error")
		equal(t, "run again", resume(t, reopen()), nil)
	}
}

func TestRepairLeavesASoundRunAndANewerFormatAlone(t *testing.T) {
	objects := newDisk()
	writeParts(t, openOn(objects)(), "", false)
	before := slices.Clone(objects.disk.order)
	wantRepairs(t, openOn(objects)())
	equal(t, "objects", objects.disk.order, before)

	must(t, objects.Put(t.Context(), manifestKey(2), []byte("reprise 99 00000000\n")))
	if mended, err := openOn(objects)().Repair(t.Context()); len(mended) > 0 || err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %q, %v", mended, err)
	}
}

func TestTheTablesAloneCanBeRead(t *testing.T) {
	s := open(t, t.TempDir())
	writeParts(t, s, "", false)
	for _, dir := range []string{"manifests", asideDir} {
		must(t, os.RemoveAll(filepath.Join(s.Location(), dir)))
	}
	wantRows(t, open(t, s.Location()), "1a:pass 1b:pass 2a:pass 2b:pass 3a:pass 3b:pass error:error")
}
