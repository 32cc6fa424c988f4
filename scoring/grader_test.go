package scoring

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/datasets"
)

func TestATaskIsAskedInTheFormThatItsGraderReads(t *testing.T) {
	function := &datasets.Task{Prompt: "def f():\n", Function: &datasets.Function{Prefix: "def f():\n", EntryPoint: "f", Tests: "the tests"}}
	question := &datasets.Task{Prompt: "Why?", Answer: &datasets.Answer{Value: "7"}}
	for _, c := range []struct {
		task         *datasets.Task
		options      Options
		name, ending string
	}{
		{function, Options{}, "isolated", "```python\ndef f():\n```"},
		{function, Options{Official: true}, "official", "```python\ndef f():\n```"},
		{question, Options{}, "answer", "and the final answer."},
		{question, Options{Source: "def grade(): ..."}, "grader", "and the final answer."},
		{&datasets.Task{Prompt: "Write.\n"}, Options{Rubric: "Is it good?"}, "rubric", "Write.\n"},
		{&datasets.Task{Prompt: "Mend.", Interactive: &datasets.Interactive{Separate: true}}, Options{}, "separate", "Mend."},
	} {
		chosen, prompt := Choose(c.task, c.options)
		if len(chosen) != 1 || chosen[0].Name != c.name || !strings.HasSuffix(prompt, c.ending) || strings.Contains(prompt, "the tests") {
			t.Errorf("want %s and a prompt that ends with %q, got %d graders and %q", c.name, c.ending, len(chosen), prompt)
		}
	}
}

func TestAnExtraGraderFollowsTheMainOneAndNeverStandsAlone(t *testing.T) {
	before := graders
	t.Cleanup(func() { graders = before })
	graders = slices.Insert(slices.Clone(graders), 0, func(*datasets.Task, Options) *Grader { return &Grader{Name: "length", Extra: true} })
	if chosen, _ := Choose(&datasets.Task{Answer: &datasets.Answer{}}, Options{}); len(chosen) != 2 || chosen[0].Name != "answer" {
		t.Errorf("got %+v", chosen)
	}
	if chosen, _ := Choose(&datasets.Task{}, Options{}); chosen != nil {
		t.Errorf("a task with nothing to be graded by got %+v", chosen)
	}
}

func TestAnyTranscriptIsShortenedUntilTheJudgeTakesIt(t *testing.T) {
	const room = 6000
	rapid.Check(t, func(t *rapid.T) {
		steps := make([]Step, rapid.IntRange(1, 300).Draw(t, "steps"))
		text := strings.Repeat(rapid.SampledFrom([]string{"x", "é", "\x01"}).Draw(t, "letter"), rapid.IntRange(0, 3000).Draw(t, "length"))
		for i := range steps {
			steps[i] = Step{Tool: "bash", Output: text}
		}
		steps[len(steps)-1].Message = "my last words"
		refused := false
		score, err := gradeRubric(t.Context(), &Attempt{Steps: steps, Judge: func(_ context.Context, prompt string) (string, error) {
			if len(prompt) > room {
				refused = true
				return "", ErrTooLong
			}
			if !strings.Contains(prompt, "the task") || !strings.Contains(prompt, "my last words") || refused != strings.Contains(prompt, "left out") {
				t.Fatalf("the judge was shown %q", prompt)
			}
			return `{"reward": 0}`, nil
		}}, "the rubric", "the task")
		if err != nil || refused != strings.Contains(score.Output, "shortened") {
			t.Fatalf("got %+v, %v", score, err)
		}
	})
}

func TestATaskThatIsItselfTooLongForTheJudgeIsAnError(t *testing.T) {
	judge := func(context.Context, string) (string, error) { return "", ErrTooLong }
	if _, err := gradeRubric(t.Context(), &Attempt{Steps: []Step{{Message: "hello"}}, Judge: judge}, "rubric", "task"); !errors.Is(err, ErrTooLong) {
		t.Errorf("got %v", err)
	}
}
