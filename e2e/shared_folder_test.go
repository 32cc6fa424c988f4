package e2e

import (
	"os"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

func TestARunInASharedFolderIsSeenAndCancelledFromAnotherHost(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(100, 0.5)
	u.must(os.Mkdir(u.path("shared"), 0o755))
	here, there := testenv.Mount(t, u.path("shared"))+"/run", testenv.Mount(t, u.path("shared"))+"/run"
	const run = "run tasks.jsonl --policy oracle --concurrency 1 --out"
	first := u.start(run, here)
	first.until("it is launched", func() bool {
		_, err := os.Stat(there + "/temporal/address")
		return err == nil
	})
	u.run(2, run, there).says("in use")
	if s := u.status("status", there); s.State != "running" {
		t.Errorf("from the other host: %+v", s)
	}
	if s := u.status("cancel", there); s.State != "stopped" {
		t.Errorf("after cancel: %+v", s)
	}
	first.exits(1).says("cancelled")
}
