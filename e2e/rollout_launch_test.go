package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/blob/blobtest"
	"github.com/reprise/reprise/internal/testenv"
)

func TestARolloutTakesItsImageToAWorkerThatLacksTheFile(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("touch", rewardIfDone, "touch done")
	u.must(exec.Command("tar", "-C", testenv.Image(t), "-cf", u.path("image.tar"), ".").Run())
	server := " --temporal " + u.temporal("default")
	s := u.serve("tasks --image ./image.tar" + server)
	id := s.rollout("POST /v1/rollouts", `{"task_ids": ["touch"], "n": 2, "policy": "oracle"}`).ID
	s.until("the rollout is launched", func() bool {
		_, err := os.Stat(u.path("served/rollouts/" + id + "/launches/000001.json"))
		return err == nil
	})
	u.must(os.Remove(u.path("image.tar")))
	u.start("worker" + server)
	s.stream(id, 0, nil)
	s.stop()
	u.allPass("served", 2)
	u.audits("served/rollouts/"+id, "run.launch", "run.finish")
}

func TestARolloutInABucketIsSeenAndCancelledFromAnotherHost(t *testing.T) {
	u, bucket := newUser(t), blobtest.Start(t)
	// The store is away for a moment as the rollout starts.
	front, looks, failedReads := bucket.Front(0), new(atomic.Int32), new(atomic.Int32)
	var failing atomic.Pointer[string]
	failing.Store(new(".parquet"))
	front.Busy = func(r *http.Request) bool {
		isRead := r.Method != http.MethodPut && strings.Contains(r.URL.Path, "/rollouts/") && strings.HasSuffix(r.URL.Path, *failing.Load())
		return isRead && failedReads.Add(-1) >= 0 || strings.Contains(r.URL.RawQuery, "environments") && looks.Add(1) <= 3
	}
	u.env = append(append(u.env, bucket.Env()...), "AWS_ENDPOINT_URL="+front.URL)
	asked := make(chan struct{}, 1)
	model := u.model(func(modeltest.Request) modeltest.Reply {
		asked <- struct{}{}
		return modeltest.Reply{Stall: true}
	})
	s := u.serve("--allow-model-server " + model.URL + " --out " + bucket.Location("served"))
	id := s.rollout("POST /v1/rollouts", `{"tasks": [{"question": "2 + 2?", "answer": "4"}], "policy": "openai:m", "base_url": "`+model.URL+`"}`).ID
	s.until("the model is asked", func() bool { return len(asked) > 0 })

	// A cache of its own keeps a command from seeing the service's locks.
	run, elsewhere := bucket.Location("served/rollouts/"+id), " --cache "+t.TempDir()
	if got := u.status("cancel"+elsewhere, run); got.State != "stopped" {
		t.Errorf("after cancel: %+v", got)
	}
	s.until("the rollout is cancelled", func() bool { return s.rollout("GET /v1/rollouts/"+id, "").State == "cancelled" })

	// It is away again while a client reads a stream.
	id = s.rollout("POST /v1/rollouts", `{"tasks": [{"question": "2 + 2?", "answer": "4"}], "policy": "oracle"}`).ID
	s.stream(id, 0, nil)
	failedReads.Store(7)
	if lines, clean := s.stream(id, 0, nil); !clean || len(lines) != 1 || failedReads.Load() >= 0 {
		t.Errorf("the stream has %d lines, with %d faults to go", len(lines), failedReads.Load())
	}
	failing.Store(new("rollout.json"))
	failedReads.Store(3)
	s.open(http.StatusServiceUnavailable, "GET /v1/rollouts/"+id, "") // A client tries that again.
	s.stop()
	s.says("a rollout waits for the store")
}

func TestAStoppedServiceLeavesARolloutsTablesWritten(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	model := u.model(func(r modeltest.Request) modeltest.Reply { return modeltest.Reply{Text: "4", Stall: r.Number > 0} })
	s := u.serve("--allow-model-server " + model.URL)
	id := s.rollout("POST /v1/rollouts", `{"tasks": [{"question": "2 + 2?", "answer": "4"}], "n": 2, "policy": "openai:m", "base_url": "`+model.URL+`"}`).ID
	s.untilCommitted("served/rollouts/"+id, 1)
	s.stop()
	u.allPass("served/rollouts/"+id, 1)
	u.audits("served/rollouts/"+id, "run.launch", "run.stop")
}
