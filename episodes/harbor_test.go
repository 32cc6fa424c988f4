package episodes_test

import (
	"sync/atomic"
	"testing"

	"github.com/reprise/reprise/episodes"
)

func (l lab) harborFiles() {
	files := taskFiles{
		"task.toml":                      "[environment]\ndocker_image = 'host'\nworkdir = '/app'\n" + setup("mkdir -p /tests; echo image | tee /tests/kept /tests/both"),
		"environment/data.txt":           "one\n",
		"environment/docker-compose.yml": "two\n",
		"environment/.dockerignore":      "*\n",
		"tests/both":                     "task\n",
		"tests/test.sh":                  rewardIf(`test -e done -a "$(cat /tests/kept /tests/both | tr -d '\n')" = imagetask -a ! -e /tests/planted`),
	}
	record := l.play("pass done", l.task(files), "cat data.txt docker-compose.yml", "touch done /tests/planted; echo policy >/tests/kept")
	l.outputs(record, "one\ntwo")

	files["environment/data.txt"] = "other\n"
	changed := l.play("fail done", l.task(files), "cat /app/data.txt")
	if l.outputs(changed, "other"); changed.Episode.Environment == record.Episode.Environment {
		l.Error("the environment's digest does not cover its files")
	}
}

func TestHarborsUnwrittenRules(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	task := l.task(taskFiles{
		"task.toml": "artifacts = ['/tmp/state']\n[environment.env]\nKEPT = 'a:${HOME}'\n" + separateMode +
			"[[verifier.collect]]\ncommand = 'exit 3'\n[[verifier.collect]]\ncommand = 'cp done /tmp/state'",
		"solution/solve.sh": `echo "$DEBIAN_FRONTEND $KEPT" >done`,
		// It has no #! line, and reads its own output.
		"tests/test.sh": "cat /tmp/state; [[ 1 ]] && grep -cF 'noninteractive a:${HOME}' /logs/verifier/test-stdout.txt >/logs/verifier/reward.txt",
	})
	record := l.ends("pass done", l.job(task, l.oracle()))
	if l.contains(record.Episode.GraderOutput, "noninteractive"); !hasEvent(record, "lifecycle", "collect_failed", "") {
		l.Errorf("no event tells of the command that failed: %+v", record.Events)
	}

	l.play("pass done", l.task(taskFiles{
		"task.toml":           "artifacts = [{source = 'out', exclude = ['*.log', 'cache']}, {source = 'none', exclude = ['x']}]\n" + separateMode,
		"tests/.harborignore": "old*", "tests/old_test": "",
		"tests/test.sh": rewardIf(`test "$(echo $(find out /tests -type f))" = "out/d/kept /tests/test.sh"`),
	}), "mkdir -p out/d/cache; touch out/d/{kept,a.log,cache/x}")

	task = l.task(taskFiles{"task.toml": "[environment]\nskills_dir = '/skills'"})
	l.contains(task.Prompt, "Make a file", "/skills", "SKILL.md")
}

func TestATaskThatIsSilentAboutTheNetworkIsNotFailedForIt(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	_, fetch := l.origin(new(atomic.Int32))
	const direct = "{ echo 'git: Temporary failure in name resolution'; false; }"
	for _, files := range []taskFiles{
		{"tests/test.sh": rewardIf(fetch)},
		{"tests/test.sh": rewardIf(fetch), "solution/solve.sh": absent},
		{"tests/test.sh": rewardIf(direct)},
	} {
		task := l.task(files)
		if warnings, err := episodes.Check(task, episodes.Settings{}, false); len(warnings) > 0 || err != nil {
			l.Errorf("got the warnings %q and the error %v", warnings, err)
		}
		l.contains(l.play("error error", task, "touch done").Episode.Error, "network", "--allow-verifier")
	}
	// A policy cannot plead the network, and a task that forbids it is graded without.
	l.play("fail done", l.task(nil), direct, fetch)
	l.play("fail done", l.task(taskFiles{"task.toml": "[environment]\nallow_internet = false", "tests/test.sh": rewardIf(fetch), "solution/solve.sh": absent}))
}
