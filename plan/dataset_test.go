package plan

import (
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
)

func wantRefusal(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}

func refusalOf(t *testing.T, r Request) error {
	_, _, err := r.Plan(t.Context(), "cache", false)
	return err
}

// stored uploads a plan's inputs, and returns the derivation of its run.
func stored(t *testing.T, p *Plan) Derivation {
	store, err := blob.Open(t.Context(), t.TempDir())
	must(t, err)
	must(t, p.Upload(t.Context(), store))
	return Derivation{From: &Manifest{Spec: p.Spec}, Store: store, Cache: "cache", Scratch: t.TempDir()}
}

func regrade(t *testing.T, d Derivation, p *Plan) (*Plan, error) {
	again, _, err := d.Regrade(t.Context(), func(yield func(episodes.Record, error) bool) {
		for i := range p.Episodes {
			job := jobOf(t, p, i)
			if job.Row.TaskDigest = job.Task.Digest; !yield(episodes.Record{Episode: job.Row}, nil) {
				return
			}
		}
	})
	return again, err
}

func TestShardsAndSamplesComeBackFromTheStore(t *testing.T) {
	const row = `{"question": "%d?", "answer": "2", "tests": ["x"]}`
	workspace(t, map[string]string{
		"set/test-0.jsonl": fmt.Sprintf(row, 0), "set/test-1.jsonl": fmt.Sprintf(row+row, 1, 2), "set/train-0.jsonl": fmt.Sprintf(row, 3),
		"lists.json": `[["2"], ["3", "4"]]`, "each/0.json": `{"name": "0", "completions": ["2"]}`, "each/1.json": `{"name": "1", "completions": ["2"]}`,
		"sweep.yaml": "datasets: [set, {path: set, split: train}]\nsplit: test\ndataset_format: answer\npolicies: nop",
	})
	r := Request{Source: "set", Split: "test", Policies: []string{"samples:lists.json", "samples:each"}}
	wantRefusal(t, refusalOf(t, r), "lists.json has 2 lists of completions, which go by position, and set has 3 rows")
	r.Limit = 2
	wantRefusal(t, refusalOf(t, r), `tests in "tests", which the format answer does not read`)
	r.Format = "answer"
	p := build(t, r)
	if g := build(t, Request{Source: "sweep.yaml"}).Summary().Groups[1]; fmt.Sprint(g.Dataset, g.Tasks, g.Format, g.Graders) != "set-train1answer[answer]" {
		t.Errorf("the sweep's second dataset is %+v", g)
	}
	d := stored(t, p)
	r.Format = "math"
	wantRefusal(t, build(t, r).Resume(d.From), "--dataset-format was answer and is now math")

	must(t, os.RemoveAll("set"))
	loaded, err := Load(t.Context(), d.Store, p.Spec, "cache")
	must(t, err)
	again, err := regrade(t, d, p)
	must(t, err)
	if p.Episodes != 5 || !reflect.DeepEqual(rows(t, loaded), rows(t, p)) || again.Episodes != 5 {
		t.Errorf("%d episodes became %d in a worker, and %d when regraded", p.Episodes, loaded.Episodes, again.Episodes)
	}
}

func TestARunWithoutFormatsResumesAsItWasAndIsRegradedByTodays(t *testing.T) {
	workspace(t, map[string]string{
		"mmlu.jsonl": `{"question": "1 + 1?", "choices": ["1", "2"], "answer": 1}`, "s.jsonl": `{"task_id": 0, "completion": "B"}`,
	})
	earlier := &Manifest{FormatVersion: 2, Spec: Spec{Datasets: []Dataset{{}}}}
	earlier.migrate()
	for _, c := range []struct {
		policy   string
		settings Values
		want     string
	}{
		{"samples:s.jsonl", nil, "choice"},
		{"exec:true", Values{"grader": []byte(`"def grade(t, c): 1"`)}, "answer"},
		{"exec:true", nil, "the format choice asks it in another way"},
	} {
		p := build(t, Request{Source: "mmlu.jsonl", Policies: []string{c.policy}, Resumes: earlier})
		if got := p.Summary().Groups[0].Format; got != "answer" {
			t.Errorf("it resumes in the format %s", got)
		}
		d := stored(t, p)
		d.Settings = c.settings
		if again, err := regrade(t, d, p); err != nil {
			wantRefusal(t, err, c.want)
		} else if got := again.Summary().Groups[0].Format; got != c.want {
			t.Errorf("%s is regraded in the format %s, want %s", c.policy, got, c.want)
		}
	}
}

func TestARepeatedKeyOfPredictionsIsRefusedUnlessItIsStored(t *testing.T) {
	workspace(t, map[string]string{"twice.json": `{"a": {"model_patch": "x"}, "a": {"model_patch": "y"}}`})
	_, err := (&Plan{}).readSamples(t.Context(), "twice.json")
	wantRefusal(t, err, `twice.json:1: an object has the key "a" twice`)
	file, err := (&Plan{stored: true}).readSamples(t.Context(), "twice.json")
	must(t, err)
	if n, err := file.Attempts("a"); n != 1 || err != nil {
		t.Errorf("a stored run's one attempt became %d: %v", n, err)
	}
}
