package e2e

import (
	"os"
	"strings"
	"testing"
)

func TestBadInputIsRefusedBeforeAnythingIsCreated(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(2, 0)
	tasks, err := os.ReadFile(u.path("tasks.jsonl"))
	u.must(err)
	const sample = `{"task_id": "add/0", "completion": "    return x"}` + "\n"
	u.write("cut.jsonl", string(tasks[:len(tasks)-20]))
	u.write("twice.jsonl", string(tasks)+string(tasks))
	u.write("empty.jsonl", "")
	u.write("unknown.jsonl", sample+strings.Replace(sample, "add/0", "add/99", 1))
	u.write("typo.yaml", "datasets: tasks.jsonl\npolicies: oracle\nsettings:\n  timeot: 3s\n")
	for line, want := range map[string]string{
		"cut.jsonl --policy oracle":                  "cut.jsonl:2:",
		"twice.jsonl --policy oracle":                "twice.jsonl:3:",
		"empty.jsonl --policy oracle":                "empty.jsonl",
		"absent.jsonl --policy oracle":               "absent.jsonl",
		"tasks.jsonl --policy samples:unknown.jsonl": `unknown.jsonl:2: task "add/99"`,
		"tasks.jsonl --policy samples:empty.jsonl":   "empty.jsonl",
		"tasks.jsonl":                                       "no policy",
		"tasks.jsonl --policy orcale":                       "unknown policy",
		"tasks.jsonl --policy nop --policy nop":             "given twice",
		"tasks.jsonl --policy nop --attempts 0":             "--attempts",
		"tasks.jsonl --policy nop --attempts 99999999":      "the most in one run",
		"tasks.jsonl --policy nop --timeout soon":           "--timeout",
		"tasks.jsonl --policy nop --tasks sub/*":            "matches no task",
		"tasks.jsonl --policy nop --backend docker":         "--backend",
		"tasks.jsonl --policy nop --image ./absent.tar":     "absent.tar",
		"tasks.jsonl --policy nop --env UNSET_VARIABLE":     "not set",
		"tasks.jsonl --policy nop --k 0":                    "--k",
		"tasks.jsonl --policy nop --detach":                 "needs --temporal",
		"tasks.jsonl --policy nop --frobnicate":             "unknown flag",
		"tasks.jsonl tasks.jsonl --policy nop":              "wrong number of arguments",
		"tasks.jsonl --policy nop --base-url http://a:b@c/": "password",
		"tasks.jsonl --policy nop --allow a..b:x":           "a..b:x",
		"tasks.jsonl --policy nop --secret KEY=value":       "NAME@HOST",
		"typo.yaml": `typo.yaml:4: unknown key "timeot"`,
	} {
		u.run(2, "run --out run "+line).says(want)
		if _, err := os.Stat(u.path("run")); err == nil {
			t.Fatalf("%q created the run's folder", line)
		}
	}
	for _, line := range []string{"report .", "status absent", "cancel tasks.jsonl", "compare . .", "worker", "frobnicate"} {
		u.run(2, line)
	}
}

func TestAnotherRunOrFolderIsLeftAlone(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(2, 0)
	u.write("papers/thesis.tex", "mine")
	u.run(2, "run tasks.jsonl --policy oracle --out papers").says("not a run", "thesis.tex")
	if entries, _ := os.ReadDir(u.path("papers")); len(entries) != 1 {
		t.Errorf("the folder now holds %v", entries)
	}

	const command = "run tasks.jsonl --out run --policy "
	u.run(0, command+"oracle --attempts 2 --timeout 5s")
	u.run(2, command+"nop --attempts 2 --timeout 5s").says("--policy was oracle and is now nop")
	u.run(2, command+"oracle --attempts 2").says("--timeout was 5s and is now unset")
	u.run(2, command+"oracle --attempts 1 --timeout 5s").says("may only grow")
	u.run(2, command+"oracle --attempts 2 --timeout 5s --backend gvisor").says("--backend was container")
	u.run(0, command+"oracle --attempts 2 --timeout 5000ms --concurrency 7").says("already in run")
	u.writeTasks(3, 0)
	u.run(2, command+"oracle --attempts 2 --timeout 5s").says("the dataset was tasks.jsonl (sha256")
	u.allPass("run", 4)

	u.write("newer/run.json", `{"format_version": 99}`)
	u.run(2, "report newer").says("format version 99", "upgrade")
}

func TestAGraderThatDoesNotLoadIsRefused(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("tasks.jsonl", `{"prompt": "Say hello."}`)
	u.write("grader.py", "import no_such_module\n")
	u.run(2, "run tasks.jsonl --policy nop --grader grader.py --out run").says("--grader does not load", "line 1", "no_such_module")
}

func TestCompletionOffersValuesAndVersionIsAlsoAFlag(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.run(0, "__complete run tasks --backend", "").says("gvisor\n")
	u.run(0, "__complete export run --format", "").says("atif\n")
	u.run(2, "completion other").says("unknown command")
	u.run(0, "--version").says(u.run(0, "version").stdout.String())
}
