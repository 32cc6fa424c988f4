package plan

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/blob"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// workspace moves the test into a folder with a dataset of four questions, and the given files.
func workspace(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("sums.jsonl", []byte(strings.Repeat(`{"question": "1 + 1?", "answer": "#### 2"}`+"\n", 4)), 0o644))
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		must(t, os.WriteFile(name, []byte(content), 0o644))
	}
}

func build(t *testing.T, r Request) *Plan {
	t.Helper()
	p, _, err := r.Plan(t.Context(), "cache", false)
	must(t, err)
	return p
}

func jobOf(t testing.TB, p *Plan, index int) episodes.Job {
	t.Helper()
	job, _, err := p.Job("run", index)
	must(t, err)
	return job
}

func rows(t testing.TB, p *Plan) (list []episodes.Row) {
	for i := range p.Episodes {
		job := jobOf(t, p, i)
		list = append(list, job.Row)
	}
	return list
}

const threeSamples = `{"task_id": 3, "completion": "2"}
{"task_id": 1, "completion": "2"}
{"task_id": 3, "completion": "3"}
`

func TestEpisodesAreNumberedByPolicyTaskAndAttempt(t *testing.T) {
	workspace(t, map[string]string{"s.jsonl": threeSamples})
	p := build(t, Request{Source: "sums.jsonl", Policies: []string{"samples:s.jsonl", "openai:m"}, Tasks: []string{"[1-3]"}, Partial: true})
	var got []string
	for _, row := range rows(t, p) {
		got = append(got, fmt.Sprintf("%.1s%s.%d", row.Policy, row.TaskID, row.Attempt))
	}
	if want := []string{"s1.0", "s3.0", "s3.1", "o1.0", "o2.0", "o3.0"}; !slices.Equal(got, want) {
		t.Errorf("episodes %v, want %v", got, want)
	}
	done := rows(t, p)[1].EpisodeID
	batched, single, err := p.Pending(t.Context(), "run", func(id string) bool { return id == done })
	must(t, err)
	if got := fmt.Sprint(batched, single, p.Combinations[0].Unsampled); got != "[[0 1] [2 1]] [[3 3]] 1" {
		t.Errorf("pending and unsampled: %s", got)
	}
}

func TestRangesActAsTheirList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		list := rapid.SliceOfDistinct(rapid.IntRange(0, 40), rapid.ID).Draw(t, "list")
		slices.Sort(list)
		var ranges Ranges
		for _, n := range list {
			ranges.add(n)
		}
		skip, count := rapid.IntRange(0, len(list)).Draw(t, "skip"), rapid.IntRange(0, 50).Draw(t, "count")
		got, want := ranges.Slice(skip, count), list[skip:min(skip+count, len(list))]
		if !slices.Equal(got, want) || ranges.Len() != len(list) {
			t.Fatalf("%v gives %v, want %v", ranges, got, want)
		}
	})
}

func TestAStoredRunOpensInAnEncodingThatANewRunRefuses(t *testing.T) {
	wide := func(text string) string { return strings.Join(strings.Split(text, ""), "\x00") + "\x00" }
	workspace(t, map[string]string{
		"wide.jsonl": wide(`{"question": "1 + 1?", "answer": "2"}`), "s.jsonl": wide(`{"task_id": 0, "completion": "2"}`),
	})
	for _, request := range []Request{{Source: "wide.jsonl", Policies: []string{"nop"}}, {Source: "sums.jsonl", Policies: []string{"samples:s.jsonl"}}} {
		if _, _, err := request.Plan(t.Context(), "cache", false); !strings.Contains(fmt.Sprint(err), "UTF-16 without a byte order mark") {
			t.Errorf("a new run gives %v", err)
		}
	}
	p := build(t, Request{Source: "wide.jsonl", Policies: []string{"samples:s.jsonl"}, Resumes: &Manifest{}})
	store, err := blob.Open(t.Context(), "run")
	must(t, err)
	must(t, p.Upload(t.Context(), store))
	loaded, err := Load(t.Context(), store, p.Spec, "cache")
	must(t, err)
	tasks, err := (&Manifest{Spec: p.Spec}).Tasks(t.Context(), store, "cache")
	must(t, err)
	if loaded.Episodes != 1 || tasks[[2]string{"wide", "0"}] == nil {
		t.Errorf("%d episodes, of the tasks %v", loaded.Episodes, tasks)
	}
}

func TestAWorkerGetsTheSamePlanFromTheStore(t *testing.T) {
	workspace(t, map[string]string{
		"s.jsonl":                   threeSamples,
		"suite/a/instruction.md":    "Do it.",
		"suite/a/task.toml":         "schema_version = \"1.4\"\n",
		"suite/a/tests/test.sh":     "true",
		"suite/a/solution/solve.sh": "true",
		"sweep.yaml":                "datasets: [sums.jsonl, suite]\npolicies: [oracle, 'samples:s.jsonl']\nsettings: {memory: [1G, 2G]}\n",
	})
	must(t, os.Symlink("test.sh", "suite/a/tests/link"))
	must(t, os.Chmod("suite/a/tests/test.sh", 0o751))
	p := build(t, Request{Source: "sweep.yaml", Partial: true})
	store, err := blob.Open(t.Context(), "run")
	must(t, err)
	must(t, p.Upload(t.Context(), store))
	must(t, (&Manifest{FormatVersion: FormatVersion, Spec: p.Spec}).Write(t.Context(), store, true))
	manifest, err := ReadManifest(t.Context(), store)
	must(t, err)
	loaded, err := Load(t.Context(), store, manifest.Spec, "cache")
	must(t, err)
	if !reflect.DeepEqual(rows(t, loaded), rows(t, p)) || p.Episodes != 16 {
		t.Errorf("loaded\n%v\nwant\n%v", rows(t, loaded), rows(t, p))
	}
	if copied, err := folderContent(loaded.datasets[1], loaded.chosen[1]).copyTo(t.Context(), io.Discard); err != nil || copied != p.Spec.Datasets[1].Input {
		t.Errorf("the copy of the folder differs: %v, %v", copied, err)
	}

	must(t, store.Put(t.Context(), p.Spec.Datasets[0].Input.key(), []byte("damaged")))
	if _, err := Load(t.Context(), store, manifest.Spec, "elsewhere"); !errors.Is(err, ErrCorrupt) {
		t.Errorf("a damaged input gives %v", err)
	}
	must(t, p.Upload(t.Context(), store))
	_, err = Load(t.Context(), store, manifest.Spec, "elsewhere")
	must(t, err)
}

func TestEverySettingOfAnEpisodeOrAModelCanBeSet(t *testing.T) {
	var settings Settings
	reached := map[uintptr]bool{reflect.ValueOf(&settings.Episode.Env).Pointer(): true, reflect.ValueOf(&settings.Episode.Agent).Pointer(): true}
	reached[reflect.ValueOf(&settings.Episode.UserModel).Pointer()] = true
	for _, s := range settings.table() {
		reached[reflect.ValueOf(s.field).Pointer()] = true
	}
	for _, part := range []any{&settings.Episode, &settings.Model} {
		for field, value := range reflect.ValueOf(part).Elem().Fields() {
			if !reached[value.Addr().Pointer()] {
				t.Errorf("%T has the field %s, which no line of its table sets", part, field.Name)
			}
		}
	}
}

func TestASweepLayersItsSettings(t *testing.T) {
	workspace(t, map[string]string{"in/rubric.txt": "Be fair.", "in/sweep.yml": `
datasets: ../sums.jsonl
policies:
  - {name: cold, policy: "openai:m", temperature: 0, base-url: "http://localhost:1/v1", extra: {top_k: 5}}
  - openai:m
settings:
  temperature: 0.7
  max_steps: [10, 30]
  stop: [[a], [a, b]]
  timeout: 9
  rubric: rubric.txt
  judge: openai:j
limit: 2
`})
	flags := Values{}
	timeout, _ := lookup(Known, "timeout")
	must(t, flags.Set(timeout, "1m"))
	p := build(t, Request{Source: "in/sweep.yml", Settings: flags, Attempts: 3})
	if len(p.Combinations) != 8 || p.Episodes != 48 {
		t.Fatalf("%d combinations, %d episodes", len(p.Combinations), p.Episodes)
	}
	cold, warm := p.Combinations[3], p.Combinations[4]
	want := policy.Options{BaseURL: "http://localhost:1/v1", Temperature: new(0.0), Stop: []string{"a", "b"}, Extra: map[string]any{"top_k": 5.0}, Tools: "native"}
	if !reflect.DeepEqual(cold.Settings.Model, want) || cold.Variant.Name != `max_steps=30,stop=["a","b"]` {
		t.Errorf("%s: %+v", cold.Variant.Name, cold.Settings.Model)
	}
	if s := warm.Settings; *s.Model.Temperature != 0.7 || s.Episode.MaxSteps != 10 || s.Episode.Timeout.Seconds() != 60 || s.Episode.Rubric != "Be fair." {
		t.Errorf("%s: %+v", warm.Variant.Name, s)
	}
}

func TestBadSweepsNameTheLine(t *testing.T) {
	const head = "datasets: sums.jsonl\npolicies: nop\n"
	for sweep, want := range map[string]string{
		head + "attempt: 3":                                 `s.yaml:3: unknown key "attempt"`,
		head + "attempts: many":                             "s.yaml:3: attempts:",
		head + "policies: oracle":                           "s.yaml:3: the key \"policies\" appears twice",
		head + "settings:\n  memory: [1G, 5]":               "s.yaml:4: memory:",
		head + "settings:\n  timeout: [1m, 60s]":            "s.yaml:4: timeout has this value twice",
		head + "settings:\n  timeout: []":                   "s.yaml:4: timeout has no values",
		head + "settings:\n  image:":                        "s.yaml:4: image needs a plain value",
		head + "settings: [a]":                              "s.yaml:3: expected",
		head + "version: 2":                                 "version 1 only",
		head + "---\n" + head:                               "more than one",
		"policies:\n  - name: x":                            "s.yaml:2: this entry needs a policy",
		"policies: nop":                                     "names no datasets",
		"datasets: [":                                       "s.yaml: yaml: line 1",
		"# nothing":                                         "only comments",
		"datasets: [sums.jsonl, sums.jsonl]\npolicies: nop": "also named sums",
		"datasets: sums.jsonl\npolicies: {policy: nop, cpus: 1}\nsettings: {cpus: [1, 2]}": "varies cpus",
	} {
		workspace(t, map[string]string{"s.yaml": sweep})
		if _, _, err := (Request{Source: "s.yaml"}).Plan(t.Context(), "cache", false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", sweep, err, want)
		}
	}
}

func TestResumeKeepsIdsWhenFilesMove(t *testing.T) {
	workspace(t, map[string]string{"s.jsonl": threeSamples})
	first := build(t, Request{Source: "sums.jsonl", Policies: []string{"samples:s.jsonl"}, Attempts: 1, Partial: true})
	must(t, errors.Join(os.Rename("sums.jsonl", "moved.jsonl"), os.Rename("s.jsonl", "t.jsonl")))
	second := build(t, Request{Source: "moved.jsonl", Policies: []string{"samples:t.jsonl"}, Partial: true})
	must(t, second.Resume(&Manifest{Spec: first.Spec}))
	if got := rows(t, second); len(got) != 3 || !reflect.DeepEqual(got[:2], rows(t, first)) {
		t.Errorf("resumed as %v, want first %v", got, rows(t, first))
	}
	if err := first.Resume(&Manifest{Spec: second.Spec}); err == nil || !strings.Contains(err.Error(), "may only grow") {
		t.Errorf("fewer attempts give %v", err)
	}
}

func TestAPartialSamplesFileIsRefusedWithItsFirstMissingTask(t *testing.T) {
	workspace(t, map[string]string{"s.jsonl": threeSamples})
	_, _, err := Request{Source: "sums.jsonl", Policies: []string{"samples:s.jsonl"}, Tasks: []string{"[1-3]"}}.Plan(t.Context(), "cache", false)
	if want := `s.jsonl has no samples for 1 of the 3 tasks of sums, such as "2"`; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}
