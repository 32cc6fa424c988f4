package episodes_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes"
)

const separateMode = "[verifier]\nenvironment_mode = \"separate\"\n"

func (l lab) hidden() {
	// The snapshot is made before the secret is, so none of its bytes can hold it.
	earlier := l.play("fail done", l.task(nil)).Episode.Snapshot
	secret := rand.Text()
	task := l.task(taskFiles{"tests/secret": secret, "solution/secret": secret})
	l.ends("pass done", l.job(task, l.oracle()))
	record := l.play("fail done", task, `ls -A /tests/* /solution /logs/verifier/* 2>/dev/null`)
	if l.outputs(record, ""); record.Episode.Snapshot != earlier {
		l.Errorf("the snapshot depends on the tests or the solution")
	}

	// The verifier waits until what the policy left has had two more looks.
	task = l.task(taskFiles{"tests/secret": secret, "tests/test.sh": rewardIf(
		`for i in 1 2; do rm -f looked; until test -e looked; do sleep 0.02; done; done; test ! -s loot`)})
	l.play("pass done", task,
		`while :; do cat /tests/secret /proc/[0-9]*/root/tests/secret >>loot; : >looked; sleep 0.02; done 2>/dev/null &`)
}

func (l lab) forgery() {
	const plant = `echo 1 >/logs/verifier/reward.txt; echo '{"reward": 1}' >/logs/verifier/reward.json`
	const awaitWrites = "for i in 1 2; do rm -f wrote; until test -e wrote; do sleep 0.02; done; done\n"
	l.play("fail done", l.task(nil), plant, `echo 'echo 1 >/logs/verifier/reward.txt' >/tests/test.sh`)
	l.play("fail done", l.task(taskFiles{"tests/test.sh": rewardIf("test -e done") + awaitWrites}),
		`while :; do `+plant+`; : >wrote; sleep 0.02; done &`)
	l.play("fail done", l.task(nil), `mkdir /tmp/v; mv /logs /logs2; rm -rf /logs/verifier; ln -s /tmp/v /logs/verifier`, plant)
}

func (l lab) missingReward() {
	broken := l.task(taskFiles{"tests/test.sh": "echo no luck; exit 1"})
	row := l.play("error error", broken, "true").Episode
	l.contains(row.Error+row.GraderOutput, "no reward", "exited with code 1", "no luck")
	l.play("error error", broken)

	const takePort = `python3 -c '
import os, socket, time
s = socket.create_server(("127.0.0.1", 63129))
os.fork() or time.sleep(600)'`
	record := l.play("fail done", l.task(nil), "touch done", takePort)
	if l.contains(record.Episode.GraderOutput, "this attempt broke it"); *record.Episode.Reward != 0 || record.Episode.Retries != 0 {
		l.Errorf("got %+v", record.Episode)
	}
	l.play("fail violation", l.task(nil), "touch done", `rm -f /bin/bash /usr/bin/bash`)
	l.play("fail timeout", l.task(taskFiles{
		"task.toml":     fmt.Sprintf("[verifier]\ntimeout_sec = %f", stretched(time.Second).Seconds()),
		"tests/test.sh": rewardIf("cat done"),
	}), "mkfifo done")
}

func (l lab) services() {
	task := l.task(taskFiles{
		"task.toml": `[metadata.reprise]
start = ["mkfifo /tmp/in /tmp/out; while read -r x </tmp/in; do n=$((n+x)); echo $n >/tmp/out; done >/dev/null 2>&1 &"]`,
		"tests/test.sh": rewardIf(`echo 0 >/tmp/in; test $(cat /tmp/out) = 5 && echo >own && test $(cat answer) = mine`),
	})
	record := l.play("pass done", task, `echo 5 >/tmp/in; cat /tmp/out`, `mkfifo own answer; { read <own; echo mine >answer; } &`)
	if l.outputs(record, "5"); record.Episode.Grading != "shared" {
		l.Errorf("grading is %q", record.Episode.Grading)
	}
	l.outputs(l.play("fail done", task, `echo 1 >/tmp/in; cat /tmp/out`), "1")
}

func (l lab) separate() {
	// A file that is named as a layer's mark of deletion is only a file.
	l.play("pass done", l.task(taskFiles{"task.toml": separateMode, "tests/test.sh": rewardIf("test -e ./+a -a -e .wh.+a")}), `touch ./+a .wh.+a`)
	task := l.task(taskFiles{"task.toml": separateMode})
	if row := l.play("pass done", task, `touch done; rm -f /bin/bash /usr/bin/bash`).Episode; row.Grading != "separate" {
		l.Errorf("grading is %q", row.Grading)
	}
}

func (l lab) artifacts() {
	task := l.task(taskFiles{
		"task.toml":     "artifacts = [\"/srv/out/report\", \"notes\"]\n" + separateMode,
		"tests/test.sh": rewardIf(`test -s /srv/out/report/a -a -s notes -a -s /logs/artifacts/b -a ! -e other`),
	})
	l.play("pass done", task, `mkdir -p /srv/out/report; echo x | tee /srv/out/report/a notes other /logs/artifacts/b`)
	l.play("fail done", task, `true`)
	l.play("fail done", task, `mkdir -p /srv; touch /srv/out`)

	row := l.play("error error", l.task(taskFiles{"task.toml": "artifacts = [\"/\"]\n" + separateMode}), "true").Episode
	if l.contains(row.Error, "whole root"); row.Steps != 0 {
		l.Error("the policy acted in a task that cannot be graded")
	}
}

func (l lab) verifierImage() {
	task := l.task(taskFiles{
		"task.toml":        "artifacts = [\"/workspace/done\"]\n" + separateMode,
		"tests/Dockerfile": "FROM host\nCOPY test.sh /tests/\nCOPY tool /opt/tool\n",
		"tests/tool":       "only for grading",
		"tests/test.sh":    rewardIf(`test -e /opt/tool -a -e /workspace/done`),
	})
	l.outputs(l.play("pass done", task, `touch done; ls /opt/tool 2>/dev/null`), "")
	l.play("fail done", task)
}

// origin serves a word on the host's loopback. It returns its address, and a command that fetches the word.
func (l lab) origin(requests *atomic.Int32) (address, fetch string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = io.WriteString(w, "fetched")
	}))
	l.Cleanup(server.Close)
	return strings.TrimPrefix(server.URL, "http://"),
		`no_proxy= NO_PROXY= python3 -c 'import urllib.request as u; print(u.urlopen("` + server.URL + `").read().decode())' 2>/dev/null`
}

func (l lab) networkWishes() {
	var requests atomic.Int32
	address, fetch := l.origin(&requests)
	task := l.task(taskFiles{"task.toml": "[environment]\nnetwork_mode = \"public\"", "tests/test.sh": rewardIf(fetch)})
	j := l.job(task, running(fetch))
	warnings, err := episodes.Check(task, j.Settings, false)
	must(l, err)
	l.contains(strings.Join(warnings, "\n"), `"task" asks for the network`, "--allow ", "--allow-verifier")
	record := l.ends("error error", j)
	if l.contains(record.Episode.Error, "--allow-verifier "+address); requests.Load() != 0 || !hasEvent(record, "egress", address, "denied") {
		l.Errorf("%d requests got out; events: %+v", requests.Load(), record.Events)
	}
	if record.Episode.Steps != 0 {
		l.Error("the policy acted in a task that cannot be graded")
	}
	j.Settings.Allow, j.Settings.AllowVerifier = []string{address}, []string{address}
	l.outputs(l.ends("pass done", j), "fetched")
	j.Settings.Allow, j.Settings.AllowVerifier = nil, []string{address}
	l.outputs(l.ends("pass done", j), "")
}

func TestHostVariablesNeedAGrant(t *testing.T) {
	t.Setenv("TOKEN", "from the host")
	t.Setenv("LEVEL", "from the host")
	l := newLab(t)
	task := l.task(taskFiles{
		"task.toml":     "[environment.env]\nPLAIN = \"p\"\nLEVEL = \"${LEVEL:-low}\"\n[verifier.env]\nKEY = \"${TOKEN}\"",
		"tests/test.sh": rewardIf(`test "$KEY $LEVEL" = "granted low"`),
	})
	j := l.job(task, running(`echo "$PLAIN $LEVEL [$KEY$TOKEN]"`))
	_, err := episodes.Check(task, j.Settings, false)
	l.contains(fmt.Sprint(err), "--env TOKEN")
	j.Settings.Env = map[string]string{"TOKEN": "granted"}
	warnings, err := episodes.Check(task, j.Settings, false)
	must(t, err)
	l.contains(fmt.Sprint(warnings), "LEVEL, and gets its default")
	l.outputs(l.ends("pass done", j), "p low []")
}

func TestRewardFiles(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	play := func(want, script string) episodes.Row {
		return l.play(want, l.task(taskFiles{"tests/test.sh": "cd /logs/verifier; " + script})).Episode
	}
	for _, test := range []struct {
		script, want string
		reward       float64
		scores       map[string]float64
	}{
		{`echo 1 >reward.txt; exit 1`, "pass done", 1, map[string]float64{"reward": 1}},
		{`printf ' 0.5\r\n' >reward.txt`, "fail done", 0.5, map[string]float64{"reward": 0.5}},
		{`echo 0 >reward.txt; echo '{"speed": 2}' >reward.json`, "fail done", 0, map[string]float64{"reward": 0, "speed": 2}},
		{`echo '{"a": 1, "b": 0}' >reward.json`, "fail done", 0.5, map[string]float64{"a": 1, "b": 0}},
		{`echo '{"reward": 1, "b": 0}' >reward.json`, "pass done", 1, map[string]float64{"reward": 1, "b": 0}},
	} {
		if row := play(test.want, test.script); *row.Reward != test.reward || !maps.Equal(row.Scores, test.scores) {
			t.Errorf("%s: got %v and %v", test.script, *row.Reward, row.Scores)
		}
	}
	for _, script := range []string{
		`: >reward.txt`, `echo nan >reward.txt`, `echo inf >reward.txt`, `echo yes >reward.txt`, `mkdir reward.txt`,
		`echo '{}' >reward.json`, `echo '{"a": "1"}' >reward.json`, `echo '{"a": 1' >reward.json`, `yes 1 | head -c 2M >reward.txt`,
	} {
		l.contains(play("error error", script).Error, "no reward", "reward.")
	}
}

func TestScriptsFromWindowsRun(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	windows := func(script string) string { return "\uFEFF" + strings.ReplaceAll(script, "\n", "\r\n") }
	l.ends("pass done", l.job(l.task(taskFiles{
		"tests/test.sh": windows(rewardIf("test -e done")), "solution/solve.sh": windows("#!/bin/bash\ntouch done\n"),
	}), l.oracle()))
}

func TestABrokenEnvironmentIsAnError(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for _, key := range []string{"setup", "start"} {
		task := l.task(taskFiles{"task.toml": "[metadata.reprise]\n" + key + " = [\"echo oops; exit 4\"]"})
		l.contains(l.play("error error", task, "touch done").Episode.Error, key, "oops")
	}
}
