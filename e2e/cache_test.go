package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

func TestACacheThatIsDeletedInMidRunIsBuiltAgain(t *testing.T) {
	for _, backend := range []string{"container", "gvisor"} {
		start := func(t *testing.T) *user {
			if backend == "gvisor" {
				testenv.Tool(t, "runsc")
			}
			u := newUser(t)
			u.env = append(u.env, "REPRISE_CACHE="+u.path("cache"), "REPRISE_BACKEND="+backend)
			return u
		}
		t.Run(backend+"/function tasks", func(t *testing.T) {
			u := start(t)
			u.writeTasks(8, 0.3)
			u.runWhileDeletingTheCache("run tasks.jsonl --attempts 3 --image "+testenv.Image(t), 24)
		})
		t.Run(backend+"/agent tasks", func(t *testing.T) {
			u := start(t)
			for i := range 8 {
				name := fmt.Sprint("t", i)
				u.writeAgentTask(name, "test -e /built || rm done; "+rewardIfDone, "touch early; sleep 0.5; mv early done")
				u.write("tasks/"+name+"/environment/Dockerfile", fmt.Sprintf("FROM host\nRUN echo %d >/built\nWORKDIR /app\n", i%2))
			}
			u.runWhileDeletingTheCache("run tasks --attempts 2 --memory 256MiB", 16)
		})
	}
}

// runWhileDeletingTheCache runs the oracle on count episodes, and deletes the cache after the first.
func (u *user) runWhileDeletingTheCache(command string, count int) {
	p := u.start(command + " --policy oracle --concurrency 2 --out run")
	p.untilCommitted("run", 1)
	_ = exec.Command("rm", "-rf", u.path("cache")).Run() // It fails if the run writes to a folder as it goes.
	if done := u.committed("run"); done == count {
		u.Fatal("the run had ended before its cache was deleted")
	}
	p.exits(0)
	u.allPass("run", count)
	if info, err := os.Stat(u.path("cache")); err != nil || info.Mode().Perm() != 0o700 {
		u.Errorf("the new cache is not private: %v, %v", info, err)
	}
}
