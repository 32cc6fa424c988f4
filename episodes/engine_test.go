package episodes_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/launch/backends"
)

// newEngine runs on the backend that REPRISE_TEST_BACKEND names, by default container.
func newEngine(t testing.TB) *episodes.Engine {
	t.Helper()
	must(t, os.Setenv("REPRISE_GUEST", testenv.Guest(t))) // It is the same in every test, and Setenv would keep them from running side by side.
	name := os.Getenv("REPRISE_TEST_BACKEND")
	if name == "" {
		name = "container"
	}
	r, err := backends.Open(t.Context(), backends.Config{Name: name, Cache: testenv.Cache(t)})
	must(t, err)
	t.Cleanup(func() { must(t, r.Close()) })
	return episodes.NewEngine(r)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// turns is a policy that takes the given turns, and then gives an empty reply.
type turns []policy.Turn

func (p turns) Start(context.Context, policy.Brief) (policy.Actor, error) { return p, nil }
func (p turns) Close() error                                              { return nil }

func (p turns) Next(_ context.Context, past []policy.Turn) (policy.Turn, error) {
	if len(past) >= len(p) {
		return policy.Turn{}, nil
	}
	turn := p[len(past)]
	turn.Calls = append([]policy.Call(nil), turn.Calls...)
	return turn, nil
}

func replying(text string) turns { return turns{{Message: text}} }

func running(commands ...string) (p turns) {
	for _, command := range commands {
		arguments, _ := json.Marshal(map[string]string{"command": command})
		p = append(p, policy.Turn{Calls: []policy.Call{{Tool: policy.Bash, Arguments: string(arguments)}}})
	}
	return p
}

func job(task *datasets.Task, p policy.Policy) episodes.Job {
	return episodes.Job{
		Row: episodes.Row{EpisodeID: "e", TaskID: task.ID, Seed: 1}, Task: task, Policy: p, SandboxGroup: "test",
		Settings: episodes.Settings{Image: os.Getenv("REPRISE_TEST_IMAGE")},
	}
}

func run(t testing.TB, engine *episodes.Engine, job episodes.Job) episodes.Record {
	t.Helper()
	record, err := engine.Run(t.Context(), job)
	must(t, err)
	return record
}

// expect checks "verdict stop_reason", and that the reward goes with the verdict.
func expect(t testing.TB, record episodes.Record, want string) {
	t.Helper()
	row := record.Episode
	if got := row.Verdict + " " + row.StopReason; got != want || (row.Reward == nil) != (row.Verdict == episodes.Error) {
		t.Errorf("got %s with reward %v, want %s\nerror: %s\ngrader: %s", got, row.Reward, want, row.Error, row.GraderOutput)
	}
}

// BenchmarkHumanEval runs the reference solutions, three at a time, with nothing recorded.
func BenchmarkHumanEval(b *testing.B) {
	engine := newEngine(b)
	set, err := datasets.Load(b.Context(), testenv.Shared(b, "data/humaneval/HumanEval.jsonl.gz"))
	must(b, err)
	_, err = engine.Prepare(b.Context(), &set.Tasks[0], episodes.Settings{})
	must(b, err)
	var group errgroup.Group
	group.SetLimit(3)
	b.ResetTimer()
	for i := range b.N {
		task := &set.Tasks[i%len(set.Tasks)]
		group.Go(func() error {
			record, err := engine.Run(b.Context(), job(task, replying(task.Reference)))
			if err == nil && record.Episode.Verdict != episodes.Pass {
				err = fmt.Errorf("%s: %+v", task.ID, record.Episode)
			}
			return err
		})
	}
	must(b, group.Wait())
}
