package plan

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/blob"
)

func TestALoadedPlanOfLargeInputsPairsEachTaskWithItsSamplesAfterAllFilesAreGone(t *testing.T) {
	const tasks = 600
	var questions, replies strings.Builder
	filler, want := strings.Repeat("Think. ", 1500), []string{}
	for i := range tasks {
		fmt.Fprintf(&questions, `{"question": "%s%d?", "answer": %[2]d}`+"\n", filler, i)
		for attempt := range i / 5 % 3 {
			fmt.Fprintf(&replies, `{"task_id": %d, "completion": "%s%[1]d-%[3]d"}`+"\n", i, filler, attempt)
			if i%10 != 7 {
				want = append(want, fmt.Sprintf("%d %[1]d %[1]d-%d", i, attempt))
			}
		}
	}
	workspace(t, map[string]string{"large.jsonl": questions.String(), "replies.jsonl": replies.String()})
	p := build(t, Request{Source: "large.jsonl", Policies: []string{"samples:replies.jsonl"}, Partial: true, Exclude: []string{"*7"}})
	store, err := blob.Open(t.Context(), "run")
	must(t, err)
	must(t, p.Upload(t.Context(), store))
	loaded, err := Load(t.Context(), store, p.Spec, "cache")
	must(t, err)
	must(t, loaded.NewPolicies(false))
	for _, name := range []string{"large.jsonl", "replies.jsonl", "cache", "run"} {
		must(t, os.RemoveAll(name))
	}
	if p.Episodes != len(want) || loaded.Episodes != len(want) {
		t.Fatalf("got %d and %d episodes, want %d", p.Episodes, loaded.Episodes, len(want))
	}
	for i := len(want) - 1; i >= 0; i-- {
		job := jobOf(t, loaded, i)
		actor, err := job.Policy.Start(t.Context(), policy.Brief{Task: job.Task, Attempt: job.Row.Attempt})
		must(t, err)
		turn, err := actor.Next(t.Context(), nil)
		must(t, err)
		if got := fmt.Sprint(job.Row.TaskID, " ", job.Task.Answer.Value, " ", strings.TrimPrefix(turn.Message, filler)); got != want[i] {
			t.Fatalf("episode %d is %q, want %q", i, got, want[i])
		}
	}
}
