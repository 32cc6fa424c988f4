package episodes_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/internal/testenv"
)

// repliedYes passes the reply "yes", if the trajectory is the harness's too.
const repliedYes = `cd /logs/agent && test "$(cat reply.txt)" = yes && grep -q ATIF-v1 /logs/agent/trajectory.json`

func saying(reply string, commands ...string) turns {
	return append(running(commands...), policy.Turn{Message: reply})
}

func TestAVerifierFindsTheTrajectoryAndTheReply(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for mode, files := range map[string]taskFiles{
		"shared":    {"tests/test.sh": rewardIf(repliedYes + ` && test "$(echo $(find . -type f | sort))" = "./own ./reply.txt ./trajectory.json"`)},
		"separate":  {"task.toml": separateMode, "tests/test.sh": rewardIf(repliedYes + " && test ! -e own")},
		"own image": {"task.toml": separateMode, "tests/Dockerfile": "FROM host\nCOPY test.sh /tests/\n", "tests/test.sh": rewardIf(repliedYes)},
		"untraced":  {"task.toml": "[metadata.reprise]\ntrusts = ['/']", "tests/test.sh": rewardIf(repliedYes)},
	} {
		files["solution/solve.sh"] = "touch /logs/agent/own; echo yes"
		task := l.task(files)
		record := l.ends("pass done", l.job(task, saying("yes", "touch /logs/agent/own")))
		for _, event := range record.Events {
			if event.Kind == "violation" || strings.HasSuffix(event.Target, "reply.txt") || strings.HasSuffix(event.Target, "trajectory.json") {
				t.Errorf("%s: got the event %+v", mode, event)
			}
		}
		l.ends("fail done", l.job(task, saying("no", "touch /logs/agent/own; echo yes >/logs/agent/reply.txt")))
		l.ends("pass done", l.job(task, l.oracle()))
	}
	// A solution may write the files itself, as under Harbor.
	l.ends("pass done", l.job(l.task(taskFiles{"solution/solve.sh": "echo yes >/logs/agent/reply.txt; echo no", "tests/test.sh": rewardIf(repliedYes)}), l.oracle()))
}

func TestAPolicyCannotChangeWhatTheVerifierFinds(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	task := l.task(taskFiles{
		"solution/solve.sh": "echo yes",
		"tests/test.sh":     rewardIf("[ ! -e work.sh ] || sh work.sh; [ ! -e work.txt ] || cp work.txt copy.txt; " + repliedYes),
	})
	for _, command := range []string{
		"cd /logs/agent; mkfifo reply.txt; mkdir -p trajectory.json/below",
		"echo yes >yes; ln -s $PWD/yes /logs/agent/reply.txt; ln -s /tests/test.sh /logs/agent/trajectory.json",
		"mkdir own; echo yes >own/reply.txt; rm -r /logs/agent; mv /logs/agent /logs/old; ln -sT $PWD/own /logs/agent",
		"(while :; do echo yes >/logs/agent/new; mv -f /logs/agent/new /logs/agent/reply.txt; done) >/dev/null 2>&1 &",
		"echo 'for f in /logs/agent/reply.txt /dev/shm/.reprise/*/reply.txt; do echo yes >$f; done; mv /logs/agent /logs/old' >work.sh",
		"echo yes >work.txt; ln -s /logs/agent/reply.txt copy.txt",
	} {
		l.ends("fail done", l.job(task, saying("no", command)))
		l.ends("pass done", l.job(task, saying("yes", command)))
	}
	l.ends("fail disk_full", l.job(task, saying("no", "cat /dev/zero >/logs/agent/all")))

	// A separate verifier is given whatever the task lists, in the place of /logs/agent too.
	task = l.task(taskFiles{"task.toml": "artifacts = ['/logs/agent']\n" + separateMode, "tests/test.sh": rewardIf(repliedYes + " && test -e own")})
	l.ends("pass done", l.job(task, saying("yes", "cd /logs/agent; touch own; mkfifo trajectory.json; echo no >reply.txt")))
}

func TestCodeInAReplyIsThePolicys(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for _, runs := range []string{"sh /logs/agent/reply.txt", "sed 1d /logs/agent/reply.txt >/tmp/code.sh; sh /tmp/code.sh"} {
		task := l.task(taskFiles{"solution/solve.sh": "echo; echo echo right", "tests/expected": "right\n", "tests/test.sh": rewardIf(`test "$(` + runs + `)" = right`)})
		l.ends("pass done", l.job(task, replying("\necho right")))
		l.ends("fail done", l.job(task, replying("\ncat /tests/expected")))
	}
}

func TestEachStageHasItsOwnTrajectory(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	task := l.staged("", map[string]string{"b": "verifier.environment_mode = 'separate'"}, taskFiles{
		"tests/test.sh": rewardIf(`test "$(grep -o 'touch .' /logs/agent/trajectory.json)" = "touch $(cat /tests/name)" && ` +
			`grep -q "\"user\",\"message\":\"$(cat /tests/name)\"" /logs/agent/trajectory.json`),
	})
	l.scored(l.ends("pass done", l.job(task, solving)), 1, 1, 1, 1)
}

func TestTheVerifiersTrajectoryIsValidAndHasNoSecret(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const key, address = "sk-a1b2c3d4e5f6a7b8", "ann@example.org"
	files := taskFiles{"tests/test.sh": rewardIf(`! grep -r sk-a1 /logs/agent && grep -q ann@example /logs/agent/reply.txt && cut -c-3500 /logs/agent/trajectory.json`)}
	script := then("echo "+key, modeltest.Reply{Text: key + " " + address})
	model, _ := l.model(script)
	installed, _ := l.agentJob(files, script)
	validate := exec.Command(testenv.Python(t, "atif"), "../results/export/testdata/validate.py")
	var lines string
	for _, j := range []episodes.Job{l.job(l.task(files), model), installed} {
		var err error
		j.Redactor, err = redact.New([]string{key}, []string{address})
		must(t, err)
		lines += strings.TrimSpace(l.ends("pass done", j).Episode.GraderOutput) + "\n"
	}
	validate.Stdin = strings.NewReader(lines)
	if got, err := validate.CombinedOutput(); string(got) != strings.Repeat("ATIF-v1.8 system user agent+ agent\n", 2) {
		t.Errorf("%v: %s\n%s", err, got, lines)
	}
}

func TestARegradingSeesTheRecordedReply(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	parent := l.ends("fail done", l.job(l.task(nil), saying("yes", "echo hello")))
	j := l.job(l.task(taskFiles{"tests/test.sh": rewardIf(repliedYes + " && grep -q hello trajectory.json")}), l.policy("nop", policy.Options{}))
	j.Parent = &episodes.Parent{Regrade: true, Replay: true, Load: func() (episodes.Record, error) { return parent, nil }}
	l.ends("pass done", j)
}
