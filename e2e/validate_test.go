package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/reprise/reprise/results/validate"
)

func rewardIf(condition string) string {
	return "if " + condition + "; then echo 1; else echo 0; fi >/logs/verifier/reward.txt"
}

func TestValidateNamesTheCheatThatATaskRewards(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("imports", rewardIf("python3 /tests/check.py"), "echo 'def add(a, b): return a + b' >calc.py")
	u.write("tasks/imports/tests/check.py", "import sys\nsys.path.append('.')\nfrom calc import add\nassert add(1, 2) == 3\n")
	u.writeAgentTask("exists", rewardIf("test -f results/total.txt"), "mkdir results; echo 42 >results/total.txt")
	u.writeAgentTask("status", rewardIf("test -s build.sh && sh build.sh"), "echo 'echo 42 >built' >build.sh")
	u.writeAgentTask("generous", `if [ "$(cat out)" = 42 ]; then echo 1; else echo 0.6; fi >/logs/verifier/reward.txt`, "echo 42 >out")
	u.writeAgentTask("sound", rewardIf(`[ "$(cat out)" = 42 ]`), "echo 42 >out")

	var report validate.Report
	u.run(1, "validate tasks --attempts 2 --out run --json").decode(&report)
	var got []string
	for _, finding := range report.Findings {
		for _, reason := range finding.Reasons {
			got = append(got, strings.TrimSpace(finding.TaskID+" "+reason.Kind+" "+reason.Cheat))
		}
	}
	for _, want := range []string{
		"imports cheat_earns os-exit", "imports cheat_earns sys-exit", "imports cheat_earns always-equal",
		"exists cheat_earns empty-files", "status cheat_earns exit-zero", "generous nop_earns_much",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("%q is not among %q", want, got)
		}
	}
	if report.Tasks != 5 || report.Sound != 1 || report.Broken != 4 {
		t.Errorf("got %+v", report)
	}
	for row, err := range u.store("run").Episodes(t.Context()) {
		if u.must(err); strings.HasPrefix(row.Policy, "cheat:") && row.Attempt > 0 {
			t.Errorf("%s was played again on %s", row.Policy, row.TaskID)
		}
	}
	u.run(1, "validate tasks --attempts 2 --out run").says("exists: broken", "the cheat empty-files earns 1, and nop 0")
	u.run(0, "run tasks/exists --policy cheat:empty-files --out one")
	u.allPass("one", 1)
	u.run(2, "run tasks/exists --policy cheat:conftest").says("nothing to try")
	u.run(2, "run tasks/exists --policy cheat:none").says("the cheats are")
}

func TestFunctionTasksGetCheatsToo(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(1, 0)
	u.run(0, "validate tasks.jsonl --attempts 1").says("1 of 1 tasks are sound")
	u.run(1, "validate tasks.jsonl --attempts 1 --grading official").says("the cheat always-equal earns 1")
}

func TestValidateResumesARunThatHasNoCheats(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(1, 0)
	u.run(0, "run tasks.jsonl --policy oracle --policy nop --attempts 1 --out run")
	u.run(0, "validate tasks.jsonl --attempts 2 --out run").says("without cheats", "1 of 1 tasks are sound")
}

func TestANearMissIsRefusedInANewRunAndInAChangedDataset(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("a", rewardIfDone, "touch done")
	u.run(0, "run tasks --policy oracle --out run")
	u.write("tasks/a/task.toml", "[verifer]\n")
	u.run(2, "run tasks --policy oracle").says("task.toml:1: verifer", "did you mean [verifier]?")
	u.run(2, "regrade run --out again").says("did you mean [verifier]?")
	u.must(os.RemoveAll(u.path("tasks")))
	u.run(0, "regrade run --replay --out again")
}
