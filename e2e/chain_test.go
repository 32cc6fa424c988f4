package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

func TestABranchsCheckpointsOutliveThePruningOfItsParent(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	parent, word := u.recordParent("run", "--checkpoints steps")
	u.write("branch.jsonl", `{"task_id": "t", "actions": ["cp word copy", "echo later"]}`)
	u.run(0, "branch run --step 1 --policy samples:branch.jsonl --out next", parent.EpisodeID)
	branch := u.onlyRow("next")
	u.run(0, "prune run --only checkpoints --yes").says("in 3 files of 1 run")
	u.run(0, "prune run --only checkpoints --yes").says("To delete: nothing")
	u.run(0, "snapshot ls").says("kept for later checkpoints")

	u.write("check.jsonl", `{"task_id": "t", "actions": ["grep -qx `+word+` copy && touch ../done"]}`)
	u.run(0, "branch next --step 2 --policy samples:check.jsonl --out third", branch.EpisodeID)
	third := u.onlyPass("third")

	id, _, _ := strings.Cut(strings.TrimPrefix(u.steps("run", parent)[1].Snapshot, "sha256:"), "#")
	u.must(os.WriteFile(filepath.Join(testenv.Cache(t), "store/entries/checkpoint", id, "data/stray"), nil, 0o600))
	u.run(2, "branch next --step 3 --policy nop --out broken", branch.EpisodeID).says(id[:12] + ", which is damaged or missing")
	// The parent's first link was kept only for the damaged one, and has gone with it.
	u.run(2, "snapshot rm", parent.RunID).says("nothing in the cache")
	u.run(0, "snapshot rm", branch.RunID, third.RunID)
}
