package episodes_test

import (
	"path/filepath"
	"testing"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/testenv"
)

func TestComposeExampleIsSolvedOnlyThroughItsService(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	set, err := datasets.Load(t.Context(), filepath.Join(testenv.Root(), "examples", "services"))
	must(t, err)
	l.ends("pass done", l.job(&set.Tasks[0], l.oracle()))
	l.outputs(l.play("fail done", &set.Tasks[0], "cat /srv/orders.py /.services/*/root/srv/orders.py 2>/dev/null | wc -c"), "0", "")
}

// idle is the rest of a service that runs a command, and is then healthy.
func idle(command string) string {
	return "image: host, command: [bash, -c, '" + command + "; touch /up; exec sleep 600'], healthcheck: {test: test -e /up}"
}

func TestServicesShareOnlyTheirVolumes(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	task := l.task(taskFiles{
		"environment/Dockerfile": "FROM host\nRUN mkdir /data && echo seeded >/data/seed\n", "environment/conf/a": "a\n", "environment/private": "p\n",
		"environment/docker-compose.yaml": `
services:
  main:
    volumes: [data:/data, "./conf:/conf:ro"]
    tmpfs: ["/small:size=64k"]
    hostname: front
    environment: [ROLE=main]
    depends_on: {init: {condition: service_completed_successfully}}
  init: {image: host, volumes: [data:/out], command: [sh, -c, "echo init >/out/init"]}
  db: {volumes: [data:/in, ".:/task"], environment: ["KEY=<${KEY}>"], ` + idle("echo b >/task/conf/b") + `}
volumes: {data: }`,
		"task.toml": `artifacts = ["/data", {source = "/dump", service = "db"}]
[verifier]
environment_mode = "separate"
collect = [{service = "db", command = "echo $KEY $(cat /in/mine /task/private) >/dump"}]`,
		"tests/test.sh": rewardIf(`test "$(cat /dump /data/mine | xargs)" = "<granted> mine p mine"`),
	})
	j := l.job(task, running(`echo $(hostname) $ROLE $KEY $(cat /data/* /conf/*)`,
		`{ touch /conf/c || mv /data /moved || head -c 1M /dev/zero >/small/f || cat /task/private || echo refused; } 2>/dev/null`,
		"echo mine >/data/mine; echo forged >/dump"))
	j.Settings.Env = map[string]string{"KEY": "granted"}
	kept := l.keeping(&j)
	record := l.ends("pass done", j)
	l.outputs(record, "front main init seeded a b", "refused", "", "")
	if got := kept(record)["services/db/dump"]; got != "<granted> mine p\n" {
		t.Errorf("the service's artifact is %q", got)
	}
}

func TestVerifierHasItsOwnServices(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.play("pass done", l.task(taskFiles{
		"task.toml": "verifier.environment_mode = 'separate'", "tests/Dockerfile": "FROM host\nCOPY test.sh /tests/\n",
		"tests/docker-compose.yaml": "volumes: {vol: }\nservices:\n  main: {volumes: [vol:/v]}\n  key: {volumes: [vol:/v], " + idle("touch /v/key") + "}",
		"tests/test.sh":             rewardIf("test -e /v/key -a -e /workspace/done"),
	}), "test -e /v || touch done")
}

func TestServiceThatFailsIsAnErrorThatNamesIt(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	fails := func(files taskFiles, phrases ...string) {
		t.Helper()
		record := l.play("error error", l.task(files), "touch done")
		l.contains(record.Episode.Error, phrases...)
	}
	service := func(text string) taskFiles {
		return taskFiles{"environment/docker-compose.yaml": "services:\n  db: {image: host, " + text + "}"}
	}
	fails(service("command: [sh, -c, 'echo no tables; exit 3']"), "service db", "exit code 3", "no tables")
	fails(service("command: 'true', expose: [80]"), "service db", "exit code 0")
	fails(service("command: missing"), "service db", "missing")
	fails(service("command: sleep 600, healthcheck: {test: echo down; false, interval: 10ms}"), "health check of service db", "down")
	fails(taskFiles{"environment/Dockerfile": "FROM host\nENTRYPOINT echo no settings; exit 4"}, "ENTRYPOINT", "exit code 4", "no settings")
}

func TestEntrypointThatStartsNothingIsHarmless(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for entrypoint, want := range map[string]string{
		`["python3", "-u"]`: "", `["sh", "-c", "echo passed >/ran; exec \"$@\"", "sh"]`: "passed", "echo ended >/ran": "ended",
	} {
		task := l.task(taskFiles{"environment/Dockerfile": "FROM host\nENTRYPOINT " + entrypoint})
		l.outputs(l.play("pass done", task, "cat /ran 2>/dev/null; touch done"), want, "")
	}
}

func TestEntrypointGetsTheTasksVariables(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j := l.job(l.task(taskFiles{
		"environment/Dockerfile": "FROM host\nENTRYPOINT echo $PLAIN $DEFAULT $GRANTED >/ran",
		"task.toml":              `environment.env = {PLAIN = "a", DEFAULT = "${UNSET:-b}", GRANTED = "${KEY}"}`,
	}), running("cat /ran; touch done"))
	for _, value := range []string{"c", "d"} {
		j.Settings.Env = map[string]string{"KEY": value}
		l.outputs(l.ends("pass done", j), "a b "+value, "")
	}
}

func TestThePolicyCannotGiveAServicesNameAnotherAddress(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	task := l.task(taskFiles{
		"environment/Dockerfile": "FROM host\n", "environment/docker-compose.yaml": "services: {kv: {" + idle("true") + "}}",
		"tests/test.sh": rewardIf(`getent ahostsv4 mine && getent ahostsv4 kv && ! getent ahostsv4 kv | grep 127.0.0.1`),
	})
	for command, isViolation := range map[string]bool{"echo 127.0.0.1 mine >>/etc/hosts": false, "echo 127.0.0.1 localhost mine KV >/etc/hosts": true} {
		if record := l.play("pass done", task, command); violated(record) != isViolation {
			t.Errorf("%s: %s", command, record.Episode.GraderOutput)
		}
	}
}
