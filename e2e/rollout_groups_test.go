package e2e

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
)

func TestAnErrorIsStreamedBeforeAStragglerAndOutlastsARestart(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	held := make(chan struct{})
	release := sync.OnceFunc(func() { close(held) })
	var mended atomic.Bool
	model := u.model(func(r modeltest.Request) modeltest.Reply {
		if strings.Contains(r.Last(), "Slow?") {
			<-held
		} else if strings.Contains(r.Last(), "Broken?") && !mended.Load() {
			return modeltest.Reply{Status: 500}
		}
		return modeltest.Reply{Text: "4"}
	})
	u.Cleanup(release)
	arguments := "--retry-time 0 --base-url " + model.URL
	s := u.serve(arguments)
	id := s.rollout("POST /v1/rollouts", `{"n": 2, "policy": "openai:m", "tasks": [{"id": "slow", "question": "Slow?", "answer": "4"},
		{"id": "broken", "question": "Broken?", "answer": "4"}, {"id": "sound", "question": "Sound?", "answer": "4"}]}`).ID
	first, _ := s.stream(id, 0, func(count int) {
		if count == 4 {
			s.kill()
		}
	})
	mended.Store(true)
	release()
	s = u.serve(arguments)
	all, clean := s.stream(id, 0, nil)
	if !clean || len(first) != 4 || len(all) != 6 {
		t.Fatalf("%d episodes came before the restart, and %d after it", len(first), len(all))
	}
	for i, line := range all {
		if i < 4 && line.EpisodeID != first[i].EpisodeID || (line.TaskID == "slow") != (i >= 4) ||
			(line.Verdict == episodes.Error) != (line.TaskID == "broken") || line.GroupSize != 2 {
			t.Errorf("line %d is %+v", i, line)
		}
	}
	s.stop()
	for _, run := range []string{"served", "served/rollouts/" + id} {
		if counts, err := u.store(run).Progress(u.Context()); err != nil || counts.Pass != 4 || counts.Error != 2 {
			t.Errorf("%s has %+v, %v", run, counts, err)
		}
	}
}

func TestAnOraclesStragglerHoldsBackNoneOfItsBatch(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	var rows []string
	for i := range 6 {
		solution := "    return 1"
		if i == 0 {
			solution = "    import time; time.sleep(3600)"
		}
		rows = append(rows, fmt.Sprintf(`{"id": %d, "prompt": "def f():\n", "entry_point": "f", "canonical_solution": %q, "test": "def check(f):\n    assert f() == 1"}`, i, solution))
	}
	s := u.serve("--timeout 1h")
	id := s.rollout("POST /v1/rollouts", `{"policy": "oracle", "tasks": [`+strings.Join(rows, ",")+`]}`).ID
	lines, clean := s.stream(id, 0, func(count int) {
		if count == 5 {
			s.rollout("DELETE /v1/rollouts/"+id, "")
		}
	})
	if !clean || len(lines) != 5 {
		t.Errorf("streamed %+v", lines)
	}
	s.stop()
	u.allPass("served", 5)
}
