package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/redact"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write opens a log and appends n records.
func write(t testing.TB, config Config, n int) *Log {
	t.Helper()
	l, err := Open(t.Context(), config)
	must(t, err)
	for i := range n {
		must(t, l.Append(Entry{Source: "agent", Action: "bash", Parameters: fmt.Sprint("echo ", i)}))
	}
	return l
}

// kill does to a log what the death of its process does.
func kill(t *testing.T, l *Log) { must(t, l.file.Close()) }

func (l *Log) path() string { return filepath.Join(l.config.Dir, l.name()+logSuffix) }

// auditDir returns the audit folder of a new run.
func auditDir(t testing.TB) string { return filepath.Join(t.TempDir(), folder) }

// outcome is outcomeIn for a copy of the files.
func outcome(t testing.TB, files fs.FS, digests ...string) string {
	t.Helper()
	dir := auditDir(t)
	must(t, os.CopyFS(dir, files))
	return outcomeIn(t, dir, digests...)
}

// outcomeIn tells the states of the logs in an audit folder, sorted, and the problems.
func outcomeIn(t testing.TB, dir string, digests ...string) string {
	t.Helper()
	report, err := Run{Location: filepath.Dir(dir)}.Verify(t.Context(), digests...)
	must(t, err)
	var states []string
	for _, log := range report.Logs {
		states = append(states, log.State)
	}
	slices.Sort(states)
	return fmt.Sprint(states, report.Problems)
}

func load(t *testing.T, dir string) fstest.MapFS {
	files := fstest.MapFS{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = &fstest.MapFile{}
			files[name].Data, err = os.ReadFile(filepath.Join(dir, name))
		}
		return err
	}))
	return files
}

func TestRecordIsThereAtOnceRedactedAndBounded(t *testing.T) {
	redactor, err := redact.New([]string{"hunter2-secret"}, nil)
	must(t, err)
	l := write(t, Config{Dir: t.TempDir(), Redactor: redactor}, 0)
	must(t, l.Append(Entry{
		Agent: "nop", Source: "agent", Step: new(0), Action: "bash", Sandbox: "s", Approval: "granted", User: "u", Controls: []string{"no network"},
		Parameters: json.RawMessage("{\n\"command\": \"a > hunter2-secret \xff\"}"), Result: strings.Repeat("é", maxField),
	}))
	data, err := os.ReadFile(l.path())
	must(t, err)
	line := strings.Split(string(data), "\n")[1]
	for _, want := range []string{
		`{"version":1,"seq":1,"time":"20`, `Z","agent":"nop","user":"u","source":"agent","step":0,"action":"bash"`,
		"\"parameters\":{\"command\":\"a > [REDACTED] \uFFFD\"}", `"bytes":131074,"sha256"`, `"approval":"granted","sandbox":"s","controls":["no network"]`,
	} {
		if !strings.Contains(line, want) {
			t.Errorf("%.300s lacks %s", line, want)
		}
	}
	if first := strings.Split(string(data), "\n")[0]; !strings.Contains(first, `"user":"`+User()+`"`) || !strings.Contains(first, `"controls":null`) {
		t.Errorf("the log opens with %s", first)
	}
	if l.Append(Entry{Action: closed}) == nil {
		t.Error("an entry passed for a seal")
	}
	must(t, l.Close(t.Context()))
	if err := l.Append(Entry{Action: "late"}); !errors.Is(err, os.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestTamperingIsFound(t *testing.T) {
	dir := t.TempDir()
	first := write(t, Config{Dir: dir}, 3)
	must(t, first.Close(t.Context()))
	last := write(t, Config{Dir: dir}, 3)
	must(t, last.Close(t.Context()))
	sound, file := load(t, dir), last.name()+logSuffix
	if got := outcome(t, sound, first.Head(), last.Head()); got != "[closed closed] []" {
		t.Fatal(got)
	}
	lines := bytes.SplitAfter(sound[file].Data, []byte("\n"))
	keep := func(order ...int) func(fstest.MapFS) {
		return func(files fstest.MapFS) {
			files[file] = &fstest.MapFile{}
			for _, i := range order {
				files[file].Data = append(files[file].Data, lines[i]...)
			}
		}
	}
	remove := func(names ...string) func(fstest.MapFS) {
		return func(files fstest.MapFS) {
			maps.DeleteFunc(files, func(name string, _ *fstest.MapFile) bool { return slices.Contains(names, name) })
		}
	}
	for want, tamper := range map[string]func(fstest.MapFS){
		":3: a record was removed or moved": keep(0, 1, 3, 4),
		":2: a record was removed or moved": keep(0, 2, 1, 3, 4),
		":1: a record was removed":          keep(1, 2, 3, 4),
		":3: a record was repeated":         keep(0, 1, 1, 2, 3, 4),
		"cut off: it has 4 records":         keep(0, 1, 2, 3),
		"cut off: it has 0 records":         keep(),
		"the log was removed":               remove(file),
		"according to " + file:              remove(first.name()+logSuffix, headPath(first.name())),
		"head file was removed":             remove(headPath(last.name())),
		"renamed or copied":                 func(files fstest.MapFS) { files["copy.jsonl"] = files[file] },
		"use a newer reprise":               func(files fstest.MapFS) { files["heads/x.json"] = &fstest.MapFile{Data: []byte(`{"version":2}`)} },
		"not a directory": func(files fstest.MapFS) {
			remove(headPath(first.name()), headPath(last.name()))(files)
			files[headsDir] = &fstest.MapFile{}
		},
		"there is no audit log": func(files fstest.MapFS) { clear(files) },
	} {
		files := maps.Clone(sound)
		tamper(files)
		if got := outcome(t, files); !strings.Contains(got, want) {
			t.Errorf("got %s, want %q", got, want)
		}
	}
	rapid.Check(t, func(r *rapid.T) {
		files, data := maps.Clone(sound), slices.Clone(sound[file].Data)
		at := rapid.IntRange(0, len(data)-1).Draw(r, "at")
		if data[at] ^= rapid.ByteMin(1).Draw(r, "bits"); rapid.Bool().Draw(r, "cut") {
			data = data[:at]
		}
		files[file] = &fstest.MapFile{Data: data}
		if got := outcome(t, files); !strings.HasPrefix(got, "[closed damaged] ["+file) {
			r.Fatal(got)
		}
	})

	// The newest log can go with its head and leave no trace, except in a digest kept elsewhere.
	remove(file, headPath(last.name()))(sound)
	if got := outcome(t, sound); got != "[closed] []" {
		t.Error(got)
	}
	if got := outcome(t, sound, last.Head()); !strings.Contains(got, "no sound record has the digest") {
		t.Error(got)
	}
}

func TestKilledLogIsSealedByTheNextStartAndALiveOneIsNot(t *testing.T) {
	config := Config{Dir: auditDir(t)}
	live, dead := write(t, config, 1), write(t, config, 2)
	_, err := dead.file.WriteString(`{"version":1,"seq":3,"ti`)
	must(t, err)
	kill(t, dead)
	if got := outcomeIn(t, config.Dir); got != "[open open] []" {
		t.Fatal(got)
	}
	must(t, write(t, config, 0).Close(t.Context()))
	if got := outcomeIn(t, config.Dir, dead.Head()); got != "[closed open recovered] []" {
		t.Fatal(got)
	}
	must(t, live.Close(t.Context()))
}

func TestRestartDoesNotHideACut(t *testing.T) {
	config := Config{Dir: auditDir(t)}
	l := write(t, config, 1)
	size := l.position().Bytes
	must(t, errors.Join(l.Append(Entry{Action: "evidence"}), l.Commit(t.Context())))
	kill(t, l)
	must(t, os.Truncate(l.path(), size))
	must(t, write(t, config, 0).Close(t.Context()))
	if got := outcomeIn(t, config.Dir); !strings.HasPrefix(got, "[closed damaged]") || !strings.Contains(got, "cut off") {
		t.Fatal(got)
	}
}

// flakyStore refuses heads while it is failing.
type flakyStore struct {
	blob.Store
	failing bool
}

func (s *flakyStore) Put(ctx context.Context, key string, data []byte) error {
	if s.failing && strings.HasPrefix(key, headsDir) {
		return errors.New("the bucket is away")
	}
	return s.Store.Put(ctx, key, data)
}

func TestALogClosedAfterItsContextEndedStillVouchesForTheOthers(t *testing.T) {
	config := Config{Dir: auditDir(t)}
	last, other := write(t, config, 0), write(t, config, 1)
	must(t, other.Close(t.Context()))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	must(t, last.Close(ended))
	must(t, errors.Join(os.Remove(other.path()), os.Remove(filepath.Join(config.Dir, headPath(other.name())))))
	if got := outcomeIn(t, config.Dir); !strings.Contains(got, "the log was removed") {
		t.Fatal(got)
	}
}

func TestSegmentsInABucketSurviveFailedUploadsAndAKill(t *testing.T) {
	shared := auditDir(t)
	store, err := blob.Open(t.Context(), shared)
	must(t, err)
	bucket := &flakyStore{Store: store}
	config := Config{Dir: t.TempDir(), Bucket: bucket}
	l := write(t, config, 2)
	if bucket.failing = true; l.Commit(t.Context()) == nil {
		t.Fatal("a failed upload was not reported")
	}
	bucket.failing = false
	must(t, errors.Join(l.Append(Entry{Action: "a"}), l.Commit(t.Context()), l.Append(Entry{Action: "b"})))
	kill(t, l)
	must(t, write(t, config, 1).Close(t.Context()))
	if got := outcomeIn(t, shared, l.Head()); got != "[closed recovered] []" {
		t.Fatal(got)
	}
	must(t, bucket.Delete(t.Context(), l.name()+".000000000001.jsonl"))
	if got := outcomeIn(t, shared); !strings.Contains(got, "found number 4 where 1 was due") {
		t.Fatal(got)
	}
}

func TestVerifyWhileManyWrite(t *testing.T) {
	config := Config{Dir: auditDir(t)}
	shared := write(t, config, 0)
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			own, err := Open(t.Context(), config)
			for range 20 {
				err = errors.Join(err, shared.Append(Entry{Action: "a"}), own.Append(Entry{Action: "b"}), shared.Commit(t.Context()))
			}
			if err := errors.Join(err, own.Close(t.Context())); err != nil {
				t.Error(err)
			}
		})
	}
	for range 20 {
		if got := outcomeIn(t, config.Dir); !strings.HasSuffix(got, " []") {
			t.Error(got)
		}
	}
	writers.Wait()
	must(t, shared.Close(t.Context()))
	if report, err := (Run{Location: filepath.Dir(config.Dir)}).Verify(t.Context()); err != nil || report.Records != 170 || len(report.Problems) > 0 {
		t.Fatalf("got %+v, %v", report, err)
	}
}

func BenchmarkAppend(b *testing.B) {
	l := write(b, Config{Dir: b.TempDir()}, 0)
	for b.Loop() {
		must(b, l.Append(Entry{Agent: "oracle", Source: "system", Action: "episode.end", Result: "pass", Controls: []string{"no network"}}))
	}
	must(b, l.Close(b.Context()))
}
