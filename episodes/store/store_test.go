package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob/blobtest"
)

type fataler interface {
	Helper()
	Fatalf(string, ...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func open(t testing.TB, location string) *Store {
	t.Helper()
	s, err := Open(t.Context(), location)
	must(t, err)
	return s
}

// record returns an episode with two steps and an event, all marked with where it came from.
func record(id, verdict, mark string) episodes.Record {
	at := time.Date(2025, 3, 4, 5, 6, 7, 8000, time.UTC)
	r := episodes.Record{
		Episode: episodes.Row{EpisodeID: id, TaskID: "task-" + id, Verdict: verdict, Worker: mark, Steps: 2, StartedAt: at},
		Steps: []episodes.Step{
			{EpisodeID: id, Tool: "bash", Output: mark, ExitCode: new(0), StartedAt: at, PromptTokenIDs: []int32{1, 2}, Logprobs: []float64{-0.5}},
			{EpisodeID: id, Step: 1, Output: mark},
		},
		Events: []episodes.Event{{EpisodeID: id, Time: at, Kind: "lifecycle", Detail: mark}},
	}
	if reward, scored := map[string]float64{episodes.Pass: 1, episodes.Fail: 0}[verdict]; scored {
		r.Episode.Reward, r.Episode.Scores = &reward, map[string]float64{"reward": reward}
		r.Episode.Metadata = map[string]string{"level": "easy", "blank": ""}
	} else {
		r.Episode.Error = "no sandbox"
	}
	return r
}

func commit(t testing.TB, s *Store, key string, records ...episodes.Record) {
	t.Helper()
	must(t, s.Commit(t.Context(), key, records))
}

func flush(t testing.TB, s *Store) Counts {
	t.Helper()
	counts, err := s.Flush(t.Context())
	must(t, err)
	return counts
}

func finish(t testing.TB, s *Store) Counts {
	t.Helper()
	counts, err := s.Finish(t.Context())
	must(t, err)
	return counts
}

func wantRows(t *testing.T, s *Store, want string) {
	t.Helper()
	var rows []string
	for row, err := range s.Episodes(t.Context(), "episode_id", "verdict") {
		must(t, err)
		rows = append(rows, row.EpisodeID+":"+row.Verdict+row.Worker)
	}
	if got := strings.Join(rows, " "); got != want {
		t.Fatalf("rows are %q, want %q", got, want)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// fill sets every field of a struct to a value that no other field has.
func fill(v reflect.Value, n *int) {
	*n++
	switch v.Kind() {
	case reflect.String:
		v.SetString(fmt.Sprint("tëxt<", *n))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int32, reflect.Int64:
		v.SetInt(int64(*n))
	case reflect.Float64:
		v.SetFloat(float64(*n) / 7)
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), n)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 3, 3))
		for i := range 3 {
			fill(v.Index(i), n)
		}
	case reflect.Map:
		item := reflect.New(v.Type().Elem()).Elem()
		fill(item, n)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf("key"), item)
	case reflect.Struct:
		if at, ok := v.Addr().Interface().(*time.Time); ok {
			*at = time.UnixMicro(int64(*n) << 40).UTC()
			return
		}
		for i := range v.NumField() {
			fill(v.Field(i), n)
		}
	}
}

func TestEveryFieldSurvives(t *testing.T) {
	var full episodes.Record
	fill(reflect.ValueOf(&full).Elem(), new(0))
	full.Episode.Verdict = episodes.Pass
	for i := range full.Steps {
		full.Steps[i].EpisodeID, full.Events[i].EpisodeID = full.Episode.EpisodeID, full.Episode.EpisodeID
	}
	long := record("long", episodes.Pass, strings.Repeat("x", 3<<20))
	for i := range 300_000 { // Several pages of one list.
		long.Steps[0].PromptTokenIDs = append(long.Steps[0].PromptTokenIDs, int32(i))
	}
	bare := episodes.Record{Episode: episodes.Row{EpisodeID: "bare", Verdict: episodes.Fail, Reward: new(0.0), ParentStep: new(0)}}
	records := []episodes.Record{full, bare, long, record("plain", episodes.Fail, "w"), record("broken", episodes.Error, "w")}
	s := open(t, t.TempDir())
	commit(t, s, "k", records...)
	finish(t, s)
	for _, want := range records {
		got, err := open(t, s.Location()).Record(t.Context(), want.Episode.EpisodeID)
		must(t, err)
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %.2000s", fmt.Sprintf("%+v", got))
		}
	}
	if _, err := s.Record(t.Context(), "absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an unknown episode gave %v", err)
	}
}

func lifeOfARun(t *testing.T, location string) {
	s, other := open(t, location), open(t, location)
	wantCommitted := func(key string, want bool) {
		t.Helper()
		got, err := open(t, location).Committed(t.Context(), key)
		must(t, err)
		equal(t, "committed "+key, got, want)
	}
	wantLog := func(id string) {
		t.Helper()
		entries, err := other.Log(id).Read(t.Context())
		must(t, err)
		equal(t, "log of "+id, entries, [][]byte{[]byte("one\ntwo")})
	}
	for _, id := range []string{"a", "c", "running"} {
		must(t, s.Log(id).Append(t.Context(), 0, []byte("one\ntwo")))
	}
	if err := other.Log("a").Append(t.Context(), 0, []byte("one\ntwo")); !errors.Is(err, fs.ErrExist) {
		t.Fatalf("a second writer of an entry got %v", err)
	}

	commit(t, s, "shard/0", record("a", episodes.Pass, ""))
	commit(t, other, "shard/0", record("ignored", episodes.Pass, ""))
	commit(t, other, "mixed", record("a", episodes.Fail, ""), record("b", episodes.Fail, ""), record("c", episodes.Error, ""))
	wantCommitted("shard/0", true)
	wantCommitted("mixed", false)
	recorded, counts, err := other.Recorded(t.Context())
	must(t, err)
	equal(t, "counts of the journal", counts, Counts{1, 1, 1})
	equal(t, "recorded", []bool{recorded("a"), recorded("b"), recorded("c")}, []bool{true, true, false})

	equal(t, "flushed", flush(t, s), counts)
	wantCommitted("shard/0", true)
	commit(t, other, "shard/0", record("ignored", episodes.Pass, ""))
	equal(t, "finished", finish(t, other), counts)
	wantRows(t, s, "a:pass b:fail c:error")
	wantLog("c")

	must(t, s.Reopen(t.Context()))
	wantRows(t, s, "a:pass b:fail")
	wantLog("running")
	commit(t, s, "mixed", record("c", episodes.Pass, ""))
	equal(t, "resumed", finish(t, s), Counts{Pass: 2, Fail: 1})
	wantRows(t, other, "a:pass b:fail c:pass")
	for dir, want := range map[string]int{journalDir: 0, asideDir: 0, logsDir: 1} {
		entries, err := s.blobs.List(t.Context(), dir)
		must(t, err)
		equal(t, "objects left in "+dir, len(entries), want)
	}
}

func TestLifeOfARunInAFolder(t *testing.T) { lifeOfARun(t, t.TempDir()) }

func TestLifeOfARunInABucket(t *testing.T) { lifeOfARun(t, blobtest.Start(t).Location("run")) }

func TestTheLogOfAnErrorLastsUntilItsRetryIsScored(t *testing.T) {
	s := open(t, t.TempDir())
	wantLogs := func(when string, want map[string]int) {
		t.Helper()
		for id, count := range want {
			entries, err := open(t, s.Location()).Log(id).Read(t.Context())
			must(t, err)
			equal(t, "entries in the log of "+id+" "+when, len(entries), count)
		}
	}
	for _, id := range []string{"passed", "failed", "errored"} {
		must(t, s.Log(id).Append(t.Context(), 0, []byte("a reply")))
	}
	commit(t, s, "scored", record("passed", episodes.Pass, ""), record("failed", episodes.Fail, ""))
	for resumes := range 2 {
		commit(t, s, "retried", record("errored", episodes.Error, ""))
		want := map[string]int{"passed": 0, "failed": 0, "errored": resumes + 1}
		flush(t, s)
		wantLogs("after Flush", want)
		finish(t, s)
		wantLogs("after Finish", want)
		must(t, open(t, s.Location()).Reopen(t.Context()))
		wantLogs("after Reopen", want)
		must(t, s.Log("errored").Append(t.Context(), resumes+1, []byte("the next reply")))
	}
	commit(t, s, "retried", record("errored", episodes.Pass, ""))
	finish(t, s)
	wantLogs("after the retry passed", map[string]int{"errored": 0})
}

func TestALateCommitReplacesAnError(t *testing.T) {
	s := open(t, t.TempDir())
	commit(t, s, "k", record("a", episodes.Error, ""), record("b", episodes.Error, ""))
	finish(t, s)
	commit(t, s, "late", record("a", episodes.Pass, ""))
	flush(t, s)
	wantRows(t, s, "a:pass b:error")
}

func TestRecordsGoOnFromAnyCursor(t *testing.T) {
	s := open(t, t.TempDir())
	s.partBytes = 1
	commit(t, s, "0", record("a", episodes.Pass, ""), record("b", episodes.Pass, ""))
	commit(t, s, "1", record("a", episodes.Pass, ""))
	commit(t, s, "2", record("c", episodes.Pass, ""))
	flush(t, s)
	if last, err := s.lastPart(t.Context()); last != 3 {
		t.Fatalf("%d parts, want one a batch: %v", last, err)
	}
	var cursor Cursor
	for _, want := range []string{"abc", "bc", "c", ""} {
		got := ""
		for item, err := range s.Records(t.Context(), cursor) {
			must(t, err)
			if got += item.Episode.EpisodeID; len(got) == 1 {
				cursor = item.Next
			}
		}
		equal(t, "episodes", got, want)
	}
}

func TestCommitRefusesUnsoundRecords(t *testing.T) {
	s := open(t, t.TempDir())
	for want, row := range map[string]episodes.Row{
		"unusable id":     {Verdict: episodes.Error},
		"unknown verdict": {EpisodeID: "a"},
		"no reward":       {EpisodeID: "a", Verdict: episodes.Fail},
		"NaN":             {EpisodeID: "a", Verdict: episodes.Fail, Reward: new(math.NaN())},
	} {
		if err := s.Commit(t.Context(), "k", []episodes.Record{{Episode: row}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEveryDamagedByteOfATableIsNoticed(t *testing.T) {
	s := open(t, t.TempDir())
	commit(t, s, "k", record("a", episodes.Pass, ""))
	flush(t, s)
	data, err := s.blobs.ReadFile(t.Context(), stepsTable.key(partName(1)))
	must(t, err)
	for i := range data {
		flipped := slices.Clone(data)
		flipped[i] ^= 1 << (i % 8)
		for _, damaged := range [][]byte{flipped, slices.Clone(data[:i])} {
			if _, err := openParquet(damaged); !errors.Is(err, ErrCorrupt) {
				t.Fatalf("damage at byte %d gave %v", i, err)
			}
		}
	}
}

func TestDamageIsReportedByName(t *testing.T) {
	halve := func(path string) error { return os.Truncate(path, 40) }
	newer := func(path string) error { return os.WriteFile(path, []byte("reprise 99 00000000\n"), 0o600) }
	newerTable := func(path string) error {
		data, _ := os.ReadFile(path)
		data[bytes.LastIndex(data, []byte(versionKey))+len(versionKey)+2] = '2'
		copy(checksumDigits(data), blankChecksum)
		copy(checksumDigits(data), checksum(data))
		return os.WriteFile(path, data, 0o600)
	}
	for _, c := range []struct {
		key    string
		damage func(string) error
		want   string
	}{
		{"journal/waiting.batch", halve, "checksum"},
		{"journal/waiting.batch", newer, "upgrade"},
		{"manifests/000001.manifest", halve, "checksum"},
		{"manifests/000002.manifest", os.Remove, "missing"},
		{"episodes/part-000001.parquet", halve, "cut off"},
		{"episodes/part-000001.parquet", newerTable, "upgrade"},
		{"episodes/part-000001.parquet", os.Remove, "missing"},
		{"events/part-000002.parquet", os.Remove, "missing"},
	} {
		dir := t.TempDir()
		s := open(t, dir)
		for _, id := range []string{"a", "b", "waiting"} {
			flush(t, s)
			commit(t, s, id, record(id, episodes.Pass, ""))
		}
		must(t, c.damage(filepath.Join(dir, c.key)))
		_, err := open(t, dir).Flush(t.Context())
		for _, readErr := range s.Records(t.Context(), Cursor{}) {
			err = errors.Join(err, readErr)
		}
		if err == nil || !strings.Contains(err.Error(), c.key) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.key, err, c.want)
		}
	}
}

func smallBatch(first, n int) (records []episodes.Record) {
	for i := range n {
		r := record(fmt.Sprintf("%032x", first+i), episodes.Pass, "host:1")
		r.Steps[1].Message = strings.Repeat("    return x + 1\n", 30)
		records = append(records, r)
	}
	return records
}

// BenchmarkCommitAndFlush records 1,000 episodes in batches of 250, and flushes once.
func BenchmarkCommitAndFlush(b *testing.B) {
	s, n := open(b, b.TempDir()), 0
	b.ReportAllocs()
	for b.Loop() {
		for range 4 {
			commit(b, s, fmt.Sprint(n), smallBatch(n, 250)...)
			n += 250
		}
		flush(b, s)
	}
}

// BenchmarkEpisodes reads the columns of a report from 100,000 rows.
func BenchmarkEpisodes(b *testing.B) {
	s := open(b, b.TempDir())
	for n := 0; n < 100_000; n += 2000 {
		commit(b, s, fmt.Sprint(n), smallBatch(n, 2000)...)
		flush(b, s)
	}
	for b.Loop() {
		for _, err := range s.Episodes(b.Context(), "dataset", "policy", "variant", "task_id", "reward", "stop_reason") {
			must(b, err)
		}
	}
}
