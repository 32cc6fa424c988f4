package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/results/validate"
)

func TestValidateNamesEachBadTask(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	origin := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(origin.Close)
	host := strings.TrimPrefix(origin.URL, "http://")
	u.writeAgentTask("sound", rewardIfDone, "touch done")
	u.writeAgentTask("unsolved", rewardIfDone, "")
	u.writeAgentTask("wrong", rewardIfDone, "echo stuck; exit 3")
	u.writeAgentTask("free", "echo 1 >/logs/verifier/reward.txt", "true")
	u.writeAgentTask("silent", "exit 1", "true")
	u.writeAgentTask("random", "echo 0.$RANDOM$RANDOM >/logs/verifier/reward.txt", "true")
	u.writeAgentTask("download", fmt.Sprintf(
		"no_proxy= NO_PROXY= python3 -c 'import urllib.request as u; u.urlopen(%q)' || rm -f done\n%s", origin.URL, rewardIfDone), "touch done")
	u.must(os.Mkdir(u.path("tmp"), 0o755))
	u.env = append(u.env, "TMPDIR="+u.path("tmp"))

	var report validate.Report
	u.run(1, "validate tasks --attempts 2 --json").decode(&report)
	got := map[string]string{}
	for _, finding := range report.Findings {
		got[finding.TaskID] = fmt.Sprint(finding.Status, " ", finding.Reasons[0].Kind, " ", finding.Denied)
	}
	if want := map[string]string{
		"unsolved": "broken no_solution []", "wrong": "broken oracle_fails []", "free": "broken nop_passes []",
		"silent": "broken error []", "random": "flaky repeats_disagree []", "download": "broken error [{" + host + " verifier}]",
	}; !maps.Equal(got, want) || report.Sound != 1 {
		t.Errorf("got %+v", report)
	}
	u.run(1, "validate tasks --attempts 1 --tasks download,wrong").
		says("download: broken", "the verifier was denied "+host+"; --allow-verifier", "solve.sh exited with code 3", "| stuck")
	if left, _ := filepath.Glob(u.path("tmp/reprise-validate-*")); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
	u.run(0, "validate tasks/download --attempts 1 --out run --allow-verifier", host).says("1 of 1 tasks are sound")
	if rows := u.rows("run"); len(rows) <= 2 { // Beside the oracle and nop, it has the cheats that apply.
		t.Errorf("the run has %d rows", len(rows))
	}
	u.run(0, "validate", example("sweep.yaml"), "--dry-run").says("oracle")
}

func TestTheExampleTasksAreSound(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "git")
	newUser(t).run(0, "validate --attempts 2", example("tasks")).says("9 of 9 tasks are sound")
}

func TestTheBrowserExampleIsSoundOnTheHostsChromium(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/usr/bin/chromium"); err != nil {
		testenv.Missing(t, "Chromium is not installed: %v", err)
	}
	newUser(t).run(0, "validate --attempts 1 --image host", example("browser")).says("1 of 1 tasks are sound")
}

func TestTheExampleSweepAndGrader(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.run(0, "run --out sweep --tasks locked-linter,recover-commit,tidy-files", example("sweep.yaml"))
	u.run(0, "run --out grader", example("grader/prompts.jsonl"), "--grader", example("grader/grade.py"),
		"--policy", "samples:"+example("grader/samples.jsonl"))
	got := map[string]float64{}
	for _, run := range []string{"sweep", "grader"} {
		for key, row := range u.rows(run) {
			if key.policy != "oracle" && key.variant != "max_steps=1" {
				got[fmt.Sprint(key.task, " ", key.number)] = *row.Reward
			}
		}
	}
	if want := map[string]float64{
		"locked-linter 0": 1, "locked-linter 1": 0, "recover-commit 0": 1, "tidy-files 0": 0, "ticket 0": 1, "point 0": 0.5, "city 0": 0,
	}; !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestHarborLoadsTheExampleTasks(t *testing.T) {
	t.Parallel()
	// The command's first line names the interpreter that has the package.
	command, err := os.ReadFile(testenv.Tool(t, "harbor"))
	u := newUser(t)
	u.must(err)
	first, _, _ := strings.Cut(strings.TrimPrefix(string(command), "#!"), "\n")
	configs, err := filepath.Glob(example("*/*/task.toml"))
	u.must(err)
	const load = "import os, sys; from harbor.models.task.task import Task; print(len([Task(os.path.dirname(p)) for p in sys.argv[1:]]), 'loaded')"
	u.env = append(u.env, "HOME="+u.dir, "HARBOR_TELEMETRY=0")
	u.spawn(first, append([]string{"-c", load}, configs...)...).exits(0).says("12 loaded")
}
