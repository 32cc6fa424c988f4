package plan

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/blob"
)

// taskFolders returns the files of Harbor tasks under tasks/, from the task.toml of each.
func taskFolders(configs map[string]string) map[string]string {
	files := map[string]string{}
	for id, config := range configs {
		files["tasks/"+id+"/task.toml"], files["tasks/"+id+"/instruction.md"], files["tasks/"+id+"/tests/test.sh"] = config, "Do.", "true"
	}
	return files
}

const needsGPU = "[environment]\ngpus = 1\n"

func taskIDs(t *testing.T, p *Plan) (ids string) {
	for _, row := range rows(t, p) {
		ids += row.TaskID + " "
	}
	return strings.TrimSpace(ids)
}

// onWorker returns the plan as a worker makes it.
func onWorker(t *testing.T, p *Plan) *Plan {
	store, err := blob.Open(t.Context(), t.TempDir())
	must(t, err)
	must(t, p.Upload(t.Context(), store))
	must(t, (&Manifest{Spec: p.Spec}).Write(t.Context(), store, true))
	manifest, err := ReadManifest(t.Context(), store)
	must(t, err)
	loaded, err := Load(t.Context(), store, manifest.Spec, t.TempDir())
	must(t, err)
	return loaded
}

func TestATaskThatIsNotChosenStopsNothing(t *testing.T) {
	files := taskFolders(map[string]string{"a": "", "b": needsGPU, "c": "", "d": needsGPU, "e": "not toml"})
	maps.Copy(files, map[string]string{
		"rows.jsonl": `{"id": "a", "question": "?", "choices": ["x", "y"], "answer": "Q"}` + "\n" + `{"id": "b", "question": "?", "answer": "2"}`,
		"s.jsonl":    `{"task_id": "a", "completion": "2"}` + "\n" + `{"task_id": "b", "completion": "2"}`,
		"sweep.yaml": "datasets: [tasks]\nexclude: [e]\nskip_unsupported: true\n",
	})
	workspace(t, files)
	for _, test := range []struct {
		request Request
		// want lists the tasks, or has a part of the error on each line.
		want string
	}{
		{Request{}, "tasks/e/task.toml:1\n--exclude\n--skip-unsupported\n" + `each of 2 tasks ("b", "d") needs a GPU`},
		{Request{SkipUnsupported: true}, "tasks/e/task.toml:1\n"},
		{Request{Exclude: []string{"e"}}, "--skip-unsupported\n"},
		{Request{Exclude: []string{"[bde]"}}, "a c"},
		{Request{Exclude: []string{"e"}, SkipUnsupported: true}, "a c"},
		{Request{Tasks: []string{"[a-c]"}, Exclude: []string{"b"}}, "a c"},
		{Request{Tasks: []string{"c"}}, "c"},
		{Request{Limit: 1}, "a"},
		{Request{Limit: 2, SkipUnsupported: true}, "a c"},
		{Request{Tasks: []string{"b"}, SkipUnsupported: true}, "no task is left\nneeds a GPU"},
		{Request{Exclude: []string{"*"}}, "no task is left\n--exclude leaves out 5 tasks"},
		{Request{Exclude: []string{"["}}, `--exclude "["` + "\n"},
		{Request{Source: "sweep.yaml", Exclude: []string{"a"}}, "c"},
		{Request{Source: "rows.jsonl"}, "rows.jsonl:1\n"},
		{Request{Source: "rows.jsonl", Exclude: []string{"a"}, Policies: []string{"samples:s.jsonl"}}, "b"},
	} {
		r := test.request
		if r.Source == "" {
			r.Source = "tasks"
		}
		if r.Policies == nil {
			r.Policies = []string{"nop"}
		}
		if strings.Contains(test.want, "\n") {
			for part := range strings.SplitSeq(test.want, "\n") {
				wantRefusal(t, refusalOf(t, r), part)
			}
		} else if p := build(t, r); taskIDs(t, p) != test.want || taskIDs(t, onWorker(t, p)) != test.want {
			t.Errorf("%+v: got %q, and %q on a worker, want %q", r, taskIDs(t, p), taskIDs(t, onWorker(t, p)), test.want)
		}
	}
}

func TestSkippedTasksAreNamedAndStayOutOnAResume(t *testing.T) {
	workspace(t, taskFolders(map[string]string{"a": "", "b": needsGPU, "c": ""}))
	r := Request{Source: "tasks", Policies: []string{"nop", "oracle"}, SkipUnsupported: true, Exclude: []string{"c", "typo"}}
	p, warnings, err := r.Plan(t.Context(), "cache", false)
	must(t, err)
	if d := onWorker(t, p).Spec.Datasets[0]; !reflect.DeepEqual(d.Unsupported, []Unsupported{{"b", "a GPU"}}) || d.Excluded != 1 {
		t.Errorf("run.json has %+v", d)
	}
	if notes := p.Summary().Notes(); len(notes) != 1 || len(warnings) != 2 || !strings.Contains(warnings[0], `task "b" needs a GPU`) ||
		!strings.Contains(warnings[1], `"typo" matches no task`) {
		t.Errorf("got the notes %q and the warnings %q", notes, warnings)
	}
	r.SkipUnsupported, r.Resumes = false, &Manifest{Spec: p.Spec}
	must(t, build(t, r).Resume(r.Resumes))
	r.Exclude = nil
	wantRefusal(t, build(t, r).Resume(r.Resumes), "--exclude was c,typo")
}

func TestTheSameWarningIsGivenOnce(t *testing.T) {
	configs := map[string]string{"other": "[environment.env]\nB = '${B:-b}'"}
	for i := range 5 {
		configs[fmt.Sprint(i)] = "[environment.env]\nA = '${A:-a}'"
	}
	workspace(t, taskFolders(configs))
	_, warnings, err := Request{Source: "tasks", Policies: []string{"nop", "oracle"}}.Plan(t.Context(), "cache", false)
	if want := []string{
		`each of 5 tasks ("0", "1", "2" and 2 more) asks for the host's variable A, and gets its default; --env A grants it`,
		`task "other" asks for the host's variable B, and gets its default; --env B grants it`,
	}; err != nil || !slices.Equal(warnings, want) {
		t.Errorf("got %q, %v", warnings, err)
	}
}

func TestTheMultiplierScalesATasksLimitsAndNotItsIdentity(t *testing.T) {
	workspace(t, taskFolders(map[string]string{"a": "[agent]\ntimeout_sec = 10\n[verifier]\ntimeout_sec = 20\n[environment]\nbuild_timeout_sec = 30"}))
	setting, _ := lookup(Known, "timeout-multiplier")
	values := Values{}
	for _, bad := range []string{"0", "-1", "NaN", "Inf", "fast"} {
		wantRefusal(t, values.Set(setting, bad), "is not a number from")
	}
	must(t, values.Set(setting, "2.5"))
	job := jobOf(t, build(t, Request{Source: "tasks", Policies: []string{"nop"}, Settings: values}), 0)
	r := job.Recipe
	got := []time.Duration{r.Act.Timeout, r.Verify.Timeout, r.Environment.BuildTimeout, job.Task.Interactive.Act.Timeout}
	if !slices.Equal(got, []time.Duration{25 * time.Second, 50 * time.Second, 75 * time.Second, 10 * time.Second}) {
		t.Errorf("got %v", got)
	}
}
