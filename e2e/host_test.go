package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/testenv"
)

// newUserInUsr returns a user who works in /usr/src/app, in a mount namespace where /usr is an
// overlay, and that namespace's /usr as the test sees it. The machine's own /usr is not touched.
func newUserInUsr(t *testing.T) (u *user, usr string) {
	if os.Geteuid() != 0 {
		t.Skip("mounting over /usr takes root")
	}
	u = newUser(t)
	const overlay = "mkdir upper work && mount -t overlay -o lowerdir=/usr,upperdir=upper,workdir=work overlay /usr && " +
		"mkdir -p /usr/src/app && echo ready && exec sleep 3600"
	holder := u.spawn(testenv.Tool(t, "unshare"), "--mount", "sh", "-c", overlay)
	holder.until("/usr is mounted", func() bool { return holder.stdout.String() != "" })
	pid := holder.cmd.Process.Pid
	u.write("reprise", fmt.Sprintf("#!/bin/sh\ncd / && exec nsenter --mount --target %d env --chdir=\"${FROM:-/usr/src/app}\" %s \"$@\"\n", pid, u.binary))
	u.must(os.Chmod(u.path("reprise"), 0o755))
	usr = fmt.Sprintf("/proc/%d/root/usr", pid)
	return &user{T: t, dir: usr + "/src/app", binary: u.path("reprise"), env: u.env}, usr
}

func TestTheHostImageHidesPrivateFilesAndTheRunsFolders(t *testing.T) {
	u, usr := newUserInUsr(t)
	u.writeAgentTask("t", rewardIfDone, "touch done")
	u.write(".env", "secret")
	u.write("../../local/etc/closed.env", "secret")
	u.must(os.Chmod(usr+"/local/etc/closed.env", 0o600))
	u.write("../../local/etc/open.conf", "public")
	u.write("look.jsonl", `{"task_id": "t", "actions": ["sh /usr/src/app/tasks/t/solution/solve.sh; `+
		`cat /usr/src/app/.env /usr/local/etc/closed.env /usr/local/etc/open.conf /usr/local/runs/*/run.json; ls -A /usr/src/app"]}`)
	for _, c := range []struct{ backend, from string }{{"container", "/usr/src/app"}, {"container", "/"}, {"gvisor", "/usr/src/app"}} {
		if c.backend == "gvisor" {
			testenv.Tool(t, "runsc")
		}
		out := "local/runs/" + c.backend + filepath.Base(c.from)
		u.env = append(u.env, "FROM="+c.from)
		u.run(0, "run /usr/src/app/tasks --policy samples:/usr/src/app/look.jsonl --memory 256MiB --out /usr/"+out+" --backend "+c.backend)
		for _, row := range u.rows("../../" + out) {
			seen := u.steps("../../"+out, row)[0].Output
			if row.Verdict != episodes.Fail || !strings.Contains(seen, "public") || strings.Count(seen, "No such file") != 5 {
				t.Errorf("%+v: %s after seeing:\n%s", c, row.Verdict, seen)
			}
		}
	}
}

func TestTheHostImageHidesEverySplitOfADatasetAndWhatItsLinksLeadTo(t *testing.T) {
	u, usr := newUserInUsr(t)
	const hub = "/usr/share/sums"
	u.write("../../share/blobs/9f", `{"prompt": "p"}`)
	u.write("../../share/sums/train/0.jsonl", `{"prompt": "q"}`)
	u.write("../../share/sums/test/0.jsonl", `{"prompt": "r"}`)
	u.must(os.Symlink("../../blobs/9f", usr+"/share/sums/test/1.jsonl"))
	u.write("look.py", "import glob\ndef grade(task, completion):\n    return not glob.glob('"+hub+"/*') + glob.glob('/usr/share/blobs/*')\n")
	u.run(0, "run "+hub+" --split test --policy nop --grader look.py --out run")
	u.allPass("run", 2)
}

func TestAChangedHostImageIsNoticed(t *testing.T) {
	u, _ := newUserInUsr(t)
	const deep = "../../local/lib/reprise-test/deep/er/word"
	u.write(deep, "yes")
	u.writeAgentTask("t", "grep -qx yes /usr/local/lib/reprise-test/deep/er/word && touch done; "+rewardIfDone, "")
	u.write("agent.sh", `read -r _; while [ -e hold ]; do touch asked; sleep 0.1; done; echo '{"type": "answer"}'`)
	resume := func(attempts int) *process {
		return u.start(fmt.Sprint("run tasks --out run --attempts ", attempts), "--policy", "exec:sh agent.sh")
	}
	resume(1).exits(0)
	u.write(deep, "yen")
	resume(2).exits(2).says("its image differs", "reprise-test/deep/er/word")
	u.write(deep, "yes")
	resume(2).exits(0)

	u.write("hold", "")
	running := resume(3)
	running.until("the policy is asked", func() bool { _, err := os.Stat(u.path("asked")); return err == nil })
	u.write(deep, "yen")
	u.must(os.Remove(u.path("hold")))
	running.exits(1).says("have changed", "reprise-test/deep/er/word")
	u.allPass("run", 2)

	// A service goes on, with another snapshot.
	s := u.serve("tasks")
	before := s.score(`{"task_id": "t", "actions": []}`)[0]
	u.write(deep, "yes")
	after := s.score(`{"task_id": "t", "actions": []}`)[0]
	s.stop()
	rows := map[string]episodes.Row{}
	for row, err := range u.store("served").Episodes(t.Context()) {
		u.must(err)
		rows[row.Snapshot] = row
	}
	if before.Verdict != episodes.Fail || after.Verdict != episodes.Pass || len(rows) != 2 {
		t.Errorf("%s and then %s, from %d snapshots", before.Verdict, after.Verdict, len(rows))
	}
}

func TestTheHostImageHidesAnEnvironmentsFiles(t *testing.T) {
	t.Parallel()
	u, _ := newUserInUsr(t)
	u.write("rows.jsonl", `{"prompt": "Look.", "reference_actions": ["cat /usr/share/tools/* /usr/share/graders/* /usr/share/open/*"]}`)
	u.write("../../share/open/word", "open\n")
	u.write("../../share/tools/t.py", "def hush(): pass\n")
	u.write("../../share/graders/g.py", "def grade(task, completion, messages):\n    return 'open' in messages[-1]['content'] and 'def' not in messages[-1]['content']\n")
	u.write("rows.yaml", "datasets: [{path: rows.jsonl, grader: /usr/share/graders/g.py}]\n")
	u.run(0, "run rows.yaml --toolset bash --toolset /usr/share/tools/t.py --policy oracle --out run")
	u.allPass("run", 1)
}
