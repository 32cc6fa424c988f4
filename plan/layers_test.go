package plan

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
)

const (
	ownGrader    = "def grade(task, completion): return 1\n"
	sharedGrader = "def grade(task, completion): return 0\n"
)

// environments writes a sweep beside files of rows and graders, away from the working folder, and returns its path.
func environments(t *testing.T, sweep string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range map[string]string{
		"sweep.yaml": sweep, "own.py": ownGrader, "shared.py": sharedGrader, "rubric.txt": "Be kind.", "env/Dockerfile": "FROM host\n", "host/x": "",
		"sums.jsonl": `{"question": "1 + 1?", "answer": "#### 2"}`, "open.jsonl": `{"prompt": "Say something."}`,
	} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return filepath.Join(dir, "sweep.yaml")
}

func flagValues(t *testing.T, pairs ...string) Values {
	t.Helper()
	values := Values{}
	for pair := range slices.Chunk(pairs, 2) {
		s, _ := lookup(Known, pair[0])
		must(t, values.Set(s, pair[1]))
	}
	return values
}

func planOf(t *testing.T, r Request) (*Plan, []string) {
	t.Helper()
	p, warnings, err := r.Plan(t.Context(), t.TempDir(), true)
	must(t, err)
	return p, warnings
}

// firstJobs returns the first episode of each dataset.
func firstJobs(t *testing.T, p *Plan) map[string]episodes.Job {
	jobs := map[string]episodes.Job{}
	for _, c := range slices.Backward(p.Combinations) {
		jobs[c.Dataset.Name] = jobOf(t, p, c.First)
	}
	return jobs
}

func TestADatasetsOwnSettingsReachItsEpisodesOnEveryHost(t *testing.T) {
	t.Parallel()
	sweep := environments(t, `datasets:
  - {name: own, path: sums.jsonl, image: env, max_steps: 3, grader: own.py, allow: [a.test, b.test], redact: secret}
  - {name: plain, path: sums.jsonl}
  - {name: hosted, path: sums.jsonl, image: host}
settings: {memory: 1GiB, max_steps: 9}`)
	p, warnings := planOf(t, Request{Source: sweep, Policies: []string{"nop"}, Settings: flagValues(t, "max-steps", "5")})
	if !slices.Contains(warnings, "--max-steps does not apply to own: a dataset's own setting wins over a flag") {
		t.Errorf("the warnings are %q", warnings)
	}
	store, err := blob.Open(t.Context(), t.TempDir())
	must(t, err)
	must(t, p.Upload(t.Context(), store))
	must(t, (&Manifest{Spec: p.Spec}).Write(t.Context(), store, true))
	stored, err := ReadManifest(t.Context(), store)
	must(t, err)
	loaded, err := Load(t.Context(), store, stored.Spec, t.TempDir())
	must(t, err)
	for _, p := range []*Plan{p, loaded} {
		jobs := firstJobs(t, p)
		own, plain := jobs["own"].Settings, jobs["plain"].Settings
		if own.Image != filepath.Join(filepath.Dir(sweep), "env") || own.MaxSteps != 3 || own.Grader != ownGrader || own.Memory != 1<<30 || len(own.Allow) != 2 {
			t.Errorf("the dataset with its own settings has %+v", own)
		}
		if plain.Image != "" || plain.MaxSteps != 5 || plain.Grader != "" || plain.Allow != nil || jobs["hosted"].Settings.Image != "host" {
			t.Errorf("the others have %+v and %+v", plain, jobs["hosted"].Settings)
		}
		if !strings.Contains(jobs["own"].Row.Settings, `"max_steps":3`) || !strings.Contains(jobs["plain"].Row.Settings, `"max_steps":5`) {
			t.Errorf("the columns are %s and %s", jobs["own"].Row.Settings, jobs["plain"].Row.Settings)
		}
		if redactor, err := p.Spec.Redactor(); err != nil || strings.Contains(redactor.String("a secret"), "secret") {
			t.Errorf("a dataset's redact is not applied (%v)", err)
		}
	}
}

func TestADatasetsOwnGraderAppliesWhateverTheOthersHave(t *testing.T) {
	t.Parallel()
	for datasets, want := range map[string][]string{
		"[{path: sums.jsonl, grader: own.py}, open.jsonl]":                                      {ownGrader, sharedGrader},
		"[sums.jsonl, {path: open.jsonl, grader: own.py}]":                                      {sharedGrader, ownGrader},
		"[sums.jsonl, open.jsonl]":                                                              {"", sharedGrader},
		"[{path: sums.jsonl, rubric: rubric.txt, judge: 'openai:j', no_key: true}, open.jsonl]": {"", sharedGrader},
	} {
		sweep := environments(t, "settings: {grader: shared.py, judge_base_url: 'http://127.0.0.1:1'}\ndatasets: "+datasets)
		p, _ := planOf(t, Request{Source: sweep, Policies: []string{"nop"}})
		if jobs := firstJobs(t, p); jobs["sums"].Settings.Grader != want[0] || jobs["open"].Settings.Grader != want[1] {
			t.Errorf("%s: the graders are %q and %q, want %q", datasets, jobs["sums"].Settings.Grader, jobs["open"].Settings.Grader, want)
		}
	}
}

func TestADatasetsBadSettingsAreRefusedByName(t *testing.T) {
	t.Parallel()
	for sweep, want := range map[string]string{
		"datasets: [{name: a, path: sums.jsonl, max_steps: 3}]\nsettings: {max_steps: [1, 2]}":                       "the sweep varies max_steps, so the dataset a cannot set it",
		"datasets: [{name: a, path: sums.jsonl, max_steps: 3}]\npolicies: [{name: p, policy: oracle, max_steps: 4}]": "both the dataset a and the policy p set max_steps",
		"datasets:\n- path: sums.jsonl\n  max_steps: [1, 2]":                                                         "sweep.yaml:3: a dataset's max_steps takes one value",
		"datasets:\n- path: sums.jsonl\n  allow: []":                                                                 "sweep.yaml:3: allow has no values",
		"datasets:\n- path: sums.jsonl\n  max_step: 1":                                                               `sweep.yaml:3: unknown key "max_step"`,
		"datasets:\n- path: sums.jsonl\n  grader: gone.py":                                                           "sweep.yaml:3: grader: ",
		"datasets:\n- path: sums.jsonl\n  image:":                                                                    "sweep.yaml:3: image needs a plain value",
	} {
		_, _, err := Request{Source: environments(t, sweep), Policies: []string{"nop"}}.Plan(t.Context(), t.TempDir(), true)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: the error is %v, want %q", sweep, err, want)
		}
	}
}

func TestAResumeRefusesAChangeToADatasetsSetting(t *testing.T) {
	t.Parallel()
	of := func(settings string) *Plan {
		p, _ := planOf(t, Request{Source: environments(t, "datasets: [{path: sums.jsonl, "+settings+"}]"), Policies: []string{"nop"}})
		return p
	}
	data, err := json.MarshalIndent(Manifest{Spec: of("max_steps: 3, grader: own.py, allow: [a.test]").Spec}, "", " ")
	must(t, err)
	var earlier Manifest
	must(t, json.Unmarshal(data, &earlier))
	for settings, want := range map[string]string{
		"max_steps: 3, grader: own.py, allow: [a.test], retry_time: 1s": "<nil>",
		"max_steps: 4, grader: own.py, allow: [a.test]":                 "max_steps of the dataset sums was 3 and is now 4",
		"max_steps: 3, grader: shared.py, allow: [a.test]":              "grader of the dataset sums was",
		"max_steps: 3, grader: own.py":                                  `allow of the dataset sums was ["a.test"] and is now unset`,
	} {
		if got := fmt.Sprint(of(settings).Resume(&earlier)); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s, want %s", settings, got, want)
		}
	}
}

func TestASharedImageIsFoundBesideTheSweepUnlessItIsABareName(t *testing.T) {
	t.Parallel()
	for name, beside := range map[string]bool{"env/": true, "./env": true, "env": false, "python:3.12": false, ".": false} {
		sweep := environments(t, "datasets: [sums.jsonl]\nsettings: {image: '"+name+"'}")
		spec, err := ReadSweep(sweep)
		must(t, err)
		want := name
		if beside {
			want = filepath.Join(filepath.Dir(sweep), "env")
		}
		if got, _ := spec.Settings.Settings(); got.Episode.Image != want {
			t.Errorf("%s stands for %s, want %s", name, got.Episode.Image, want)
		}
	}
}

func TestOtherCommandsTakeASweepsDatasetsWithoutItsPolicies(t *testing.T) {
	t.Parallel()
	sweep := environments(t, `datasets: [{path: open.jsonl, grader: own.py}]
policies: [oracle]
attempts: 7
settings: {cpus: 2, temperature: [0, 1], memory: [1GiB, 2GiB]}`)
	if _, err := (Request{}).WithDatasets(sweep); err == nil || !strings.Contains(err.Error(), "the sweep varies memory; choose one value with --memory") {
		t.Errorf("the error is %v", err)
	}
	if _, err := (Request{}).WithDatasets(sweep, "gsm8k"); err == nil || !strings.Contains(err.Error(), "name it alone") {
		t.Errorf("the error is %v", err)
	}
	r, err := Request{Policies: []string{"nop"}, Settings: flagValues(t, "memory", "3GiB")}.WithDatasets(sweep)
	must(t, err)
	p, _ := planOf(t, r)
	if got := firstJobs(t, p)["open"].Settings; p.Episodes != 1 || got.Grader != ownGrader || got.CPUs != 2 || got.Memory != 3<<30 || !slices.Contains(p.private, sweep) {
		t.Errorf("%d episodes have %+v, and hide %q", p.Episodes, got, p.private)
	}
}
