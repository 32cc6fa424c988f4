package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
)

// writeMixedTasks writes a task whose verifier outlasts its own limit, one that is unsupported, and one that is broken.
func (u *user) writeMixedTasks() {
	for name, config := range map[string]string{"slow": "[verifier]\ntimeout_sec = 0.01", "gpu": "[environment]\ngpus = 1", "broken": "not toml"} {
		u.writeAgentTask(name, "sleep 0.1; grep -qx a done || rm -f done; "+rewardIfDone, "echo a >done; echo kept >/logs/artifacts/a")
		u.write("tasks/"+name+"/task.toml", config)
	}
}

// passedAndKept checks that so many of a run's episodes have passed, and that each has left its files.
func (u *user) passedAndKept(run string, count int) {
	u.Helper()
	dir, passed := u.TempDir(), 0
	u.run(0, "artifacts "+run+" --out "+dir)
	for row, err := range u.store(run).Episodes(u.Context()) {
		if u.must(err); row.Verdict != episodes.Pass {
			continue
		}
		passed++
		for name, want := range map[string]string{"artifacts/logs/artifacts/a": "kept\n", "verifier/reward.txt": "1\n", "workspace.diff": "+++ b/done\n"} {
			if got, err := os.ReadFile(filepath.Join(dir, row.EpisodeID, name)); err != nil || !strings.Contains(string(got), want) {
				u.Errorf("%s of %s is %q: %v", name, run, got, err)
			}
		}
	}
	if passed != count {
		u.Errorf("%s has %d episodes that pass, want %d", run, passed, count)
	}
}

func TestEveryCommandLeavesOutTasksStretchesTheVerifierAndKeepsFiles(t *testing.T) {
	t.Parallel()
	const choice, patient = " --exclude broken --skip-unsupported", " --verifier-timeout 5m"
	u := newUser(t)
	u.writeMixedTasks()
	u.run(2, "run tasks --policy oracle --exclude broken").says(`task "gpu" needs a GPU`, "--skip-unsupported")
	u.run(1, "run tasks --policy oracle --checkpoints steps --out hasty"+choice).says(`task "gpu" needs a GPU`, "timed out")
	u.run(0, "regrade hasty --out regraded"+patient)
	u.passedAndKept("regraded", 1)

	u.write("more.jsonl", `{"task_id": "slow", "actions": ["true"]}`)
	parent := u.rows("hasty")[attempt{policy: "oracle", task: "slow"}].EpisodeID
	u.run(0, "branch hasty "+parent+" --step 0 --policy samples:more.jsonl --out branched --timeout-multiplier 1000")
	u.passedAndKept("branched", 1)

	u.run(0, "validate tasks --attempts 1 --out validated"+choice+patient).says("1 of 1 tasks are sound")
	u.passedAndKept("validated", 1)

	s := u.serve("tasks" + choice + patient)
	s.open(http.StatusNotFound, "POST /v1/episodes", `{"task_id": "gpu"}`)
	episode := s.openEpisode("slow")
	s.step(episode, 0, "echo a >done; echo a client has kept >/logs/artifacts/a")
	s.grade(episode, true)
	id := s.rollout("POST /v1/rollouts", `{"task_ids": ["slow"], "policy": "oracle"}`).ID
	s.stream(id, 0, func(int) {})
	s.stop()
	u.passedAndKept("served", 2)
	u.passedAndKept("served/rollouts/"+id, 1)
}
