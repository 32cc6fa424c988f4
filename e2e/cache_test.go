package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

// deleteCacheOnce is a line for a policy's script. In the third episode it deletes the cache, which
// may fail in part if the run writes to a folder as it goes.
const deleteCacheOnce = `echo >>episodes; if [ $(wc -l <episodes) -ge 3 ] && mkdir deleted; then rm -rf cache; fi 2>/dev/null
`

// onEachBackendWithItsOwnCache runs a test in which a policy deletes the folder "cache", and checks
// that it did, and that a new one was made.
func onEachBackendWithItsOwnCache(t *testing.T, test func(*user)) {
	for _, backend := range []string{"container", "gvisor"} {
		t.Run(backend, func(t *testing.T) {
			if backend == "gvisor" {
				testenv.Tool(t, "runsc")
			}
			u := newUser(t)
			u.env = append(u.env, "REPRISE_CACHE="+u.path("cache"), "REPRISE_BACKEND="+backend)
			test(u)
			_, err := os.Stat(u.path("deleted"))
			u.must(err)
			if info, err := os.Stat(u.path("cache")); err != nil || info.Mode().Perm() != 0o700 {
				u.Errorf("the new cache is not private: %v, %v", info, err)
			}
		})
	}
}

func TestFunctionTasksOutliveTheDeletionOfTheCache(t *testing.T) {
	onEachBackendWithItsOwnCache(t, func(u *user) {
		u.writeTasks(1, 0)
		u.write("agent.sh", "read -r _\n"+deleteCacheOnce+`echo '{"type": "answer", "message": "def add(x): return x"}'`)
		u.run(0, "run tasks.jsonl --attempts 8 --concurrency 2 --out run --image "+testenv.Image(u), "--policy", "exec:sh agent.sh")
		u.allPass("run", 8)
	})
}

func TestAgentTasksOutliveTheDeletionOfTheCache(t *testing.T) {
	onEachBackendWithItsOwnCache(t, func(u *user) {
		for i := range 2 {
			name := fmt.Sprint("t", i)
			u.writeAgentTask(name, "test -e /built || rm done; "+rewardIfDone, "")
			u.write("tasks/"+name+"/environment/Dockerfile", fmt.Sprintf("FROM host\nRUN echo %d >/built\nWORKDIR /app\n", i))
		}
		const step = `echo '{"type": "action", "tool": "bash", "arguments": {"command": "%s"}}'; read -r _` + "\n"
		u.write("agent.sh", "read -r _\n"+fmt.Sprintf(step, "touch early")+deleteCacheOnce+fmt.Sprintf(step, "mv early done")+`echo '{"type": "answer"}'`)
		u.run(0, "run tasks --attempts 4 --concurrency 2 --memory 256MiB --out run", "--policy", "exec:sh agent.sh")
		u.allPass("run", 8)
	})
}
