package episodes_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/policy"
)

func promptTask() *datasets.Task {
	return &datasets.Task{ID: "p", Prompt: "Say the word.", Row: []byte(`{"prompt": "Say the word.", "word": "héllo"}`)}
}

func (l lab) ownGrader() {
	graded := func(want, body, reply string) episodes.Row {
		j := l.job(promptTask(), replying(reply))
		j.Settings.Grader, j.Settings.Timeout = "def grade(task, completion):\n    "+body, stretched(time.Second)
		return l.ends(want, j).Episode
	}
	const same = `print("looking"); return completion == task["word"]`
	if row := graded("pass done", same, "héllo"); row.Grading != "grader" || row.GraderOutput != "looking\n" {
		l.Errorf("got %+v", row)
	}
	graded("fail done", same, "bye")
	if row := graded("fail done", `return {"a": 1, "b": 0.5}`, ""); *row.Reward != 0.75 || row.Scores["b"] != 0.5 {
		l.Errorf("got %+v", row)
	}
	l.contains(graded("error error", `return task["nothing"]`, "x").Error, "KeyError")
	l.contains(graded("error error", `return float("nan")`, "x").Error, "finite")
	l.contains(graded("error error", `pass`, "x").Error, "finite")
	graded("fail timeout", `exec(completion); return 0`, "while True: pass")
	graded("error error", `while True: pass`, "x")
}

func (l lab) judge(script func(modeltest.Request) modeltest.Reply) episodes.Judge {
	_, server := l.model(script)
	judge, err := policy.NewJudge("anthropic:j", policy.Options{BaseURL: server.URL, NoKey: true, RetryTime: -1})
	must(l, err)
	return judge
}

func TestAJudgeGradesByTheRubric(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j := l.job(l.task(taskFiles{"task.toml": "[metadata.reprise]\nrubric = \"It multiplies.\""}), running("echo $((6*7))"))
	_, err := episodes.Check(j.Task, j.Settings, false)
	l.contains(fmt.Sprint(err), "--judge")
	j.Judge = l.judge(func(r modeltest.Request) modeltest.Reply {
		l.contains(r.Last(), "It multiplies.", j.Task.Prompt, "6*7", "42")
		if r.Number == 0 {
			return modeltest.Reply{Text: `It wrote {"reward": 1}, so let me think.`}
		}
		return modeltest.Reply{Text: "Partly.\n```json\n{\"reward\": 0.25}\n```"}
	})
	if row := l.ends("fail done", j).Episode; *row.Reward != 0.25 || row.Grading != "rubric" {
		t.Errorf("got %+v", row)
	}

	j = l.job(promptTask(), replying("héllo"))
	j.Settings.Rubric = "It is polite."
	says := func(reply modeltest.Reply) episodes.Job {
		j.Judge = l.judge(func(modeltest.Request) modeltest.Reply { return reply })
		return j
	}
	l.ends("pass done", says(modeltest.Reply{Text: `{"reward": 1}`}))
	l.ends("error error", says(modeltest.Reply{Text: `{"reward": 10}`}))
	l.ends("error error", says(modeltest.Reply{Status: 500}))
	if _, err := l.engine.Run(t.Context(), says(modeltest.Reply{Status: 401})); !errors.Is(err, policy.ErrFatal) {
		t.Errorf("a judge's wrong key gave %v", err)
	}
}

// failing is a policy whose every turn is an error.
type failing struct{ err error }

func (f failing) Start(context.Context, policy.Brief) (policy.Actor, error) { return f, nil }
func (f failing) Next(context.Context, []policy.Turn) (policy.Turn, error) {
	return policy.Turn{}, f.err
}
func (f failing) Close() error { return nil }

func TestOnlyAPolicysOwnFaultIsAZero(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	task := &datasets.Task{ID: "q", Prompt: "1+1?", Answer: &datasets.Answer{Value: "2"}}
	l.ends("pass done", l.job(task, replying("2")))
	l.ends("fail policy_failed", l.job(task, failing{policy.ErrGaveUp}))
	l.ends("fail context_limit", l.job(task, failing{policy.ErrContextLimit}))
	l.ends("error error", l.job(task, failing{errors.New("no route")}))
	if _, err := l.engine.Run(t.Context(), l.job(task, failing{policy.ErrFatal})); !errors.Is(err, policy.ErrFatal) {
		t.Errorf("got %v", err)
	}
}
