package episodes_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/testenv"
)

// withDownloads returns a job of a run of its own, which shares no calibration with another.
func (l lab) withDownloads(task *datasets.Task, p policy.Policy, dir string, grants ...string) episodes.Job {
	j := l.job(task, p)
	j.Row.RunID, j.Settings.Downloads = l.TempDir(), dir
	j.Settings.Allow, j.Settings.AllowBuild, j.Settings.AllowVerifier = grants, grants, grants
	return j
}

func TestDownloadsAreRecordedOnceAndThenNeedNoNetwork(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "curl")
	l, dir, site := newLab(t), t.TempDir(), newSite(t, false).withPackages(newRepository(t))
	get := func(query string) string { return "curl -fsS " + site.URL + "/hello?" + query }
	task := l.task(taskFiles{
		"task.toml":         fmt.Sprintf("[metadata.reprise]\nsetup = [%q]", get("build"+unique)+" --noproxy '' >/built"),
		"solution/solve.sh": get("solution") + " >done",
		"tests/test.sh":     rewardIf("git clone -q " + site.URL + "/origin.git /tmp/clone && " + get("verifier") + " | cmp - /built && cmp done /built"),
	})
	record := l.ends("error error", l.withDownloads(task, policy.Oracle(), dir))
	l.contains(record.Episode.Error, site.address, "--allow-build", "--downloads")

	// A policy's steps add nothing, and nor does the verifier of its work.
	l.ends("pass done", l.withDownloads(task, running(get("policy")+" >done"), dir, site.address))
	record = l.ends("error error", l.withDownloads(task, running("cp /built done"), dir))
	l.contains(record.Episode.Error, "grant --allow-verifier "+site.address, "reprise validate --downloads "+dir, "403")

	l.ends("pass done", l.withDownloads(task, policy.Oracle(), dir, site.address))
	site.Close()
	record = l.ends("pass done", l.withDownloads(task, running(get("solution")+" | tee done", get("verifier"), get("build"+unique), get("policy")), dir))
	for i, want := range []string{"hello", "403", "403", "403"} {
		l.contains(record.Steps[i].Output, want)
	}
	if !hasEvent(record, "egress", site.address, "replayed") || hasEvent(record, "egress", site.address, "allowed") {
		t.Errorf("the events are %+v", record.Events)
	}
	l.ends("fail done", l.withDownloads(task, running("true"), dir))

	bodies, _ := filepath.Glob(filepath.Join(dir, "bodies/*/*"))
	for _, name := range bodies {
		must(t, os.WriteFile(name, []byte("rotten"), 0o644))
	}
	_, err := l.engine.Run(t.Context(), l.withDownloads(task, running("cp /built done"), dir))
	l.contains(fmt.Sprint(err), "is damaged")
}

func TestAnOutageOfWhatTheVerifierNeedsIsNoFailureOfThePolicy(t *testing.T) {
	t.Parallel()
	l, site := newLab(t), newSite(t, false)
	var failures atomic.Int32
	site.mux.HandleFunc("/tool", func(w http.ResponseWriter, _ *http.Request) {
		if failures.Add(-1) >= 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, "tool")
	})
	site.mux.HandleFunc("/broken", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	task := l.task(taskFiles{"tests/test.sh": rewardIf(fetching(site.URL+"/tool") + " | grep -qx tool && sh done")})
	j := l.withDownloads(task, running("touch done"), "", site.address)
	for _, count := range []int32{100, 1} { // The calibration meets the first outage too, and is not kept.
		failures.Store(count)
		l.contains(l.ends("error error", j).Episode.Error, site.address, "status 503")
	}
	j.Policy = running("cat >done <<'EOF'\n" + fetching(site.URL+"/broken") + "; exit 1\nEOF")
	l.contains(l.ends("fail done", j).Episode.GraderOutput, "500")
}

func TestThePolicysHostsFileLeadsTheVerifierOnlyToTheTasksOwnServers(t *testing.T) {
	t.Parallel()
	l, site := newLab(t), newSite(t, false)
	serve := func(text, names string) string {
		return fmt.Sprintf("mkdir /tmp/www; echo %s >/tmp/www/hello; echo 127.0.0.1 %s >>/etc/hosts\n", text, names) +
			fmt.Sprintf("python3 -m http.server -d /tmp/www %d >/dev/null 2>&1 &\n", site.port()) +
			fmt.Sprintf("until (: </dev/tcp/127.0.0.1/%d) 2>/dev/null; do sleep 0.05; done", site.port())
	}
	url := func(host string) string {
		return "http://" + net.JoinHostPort(host, fmt.Sprint(site.port())) + "/hello"
	}
	task := l.task(taskFiles{
		"solution/solve.sh": "#!/bin/bash\n" + serve("right", "app.test"),
		// It passes without the tool, but not with another's.
		"tests/test.sh": rewardIf(fetching(url("tool.test")) + " | grep forged || " + fetching(url("app.test")) + " | grep right"),
	})
	j := l.withDownloads(task, running(serve("forged", "app.test tool.test")), "")
	if record := l.ends("fail violation", j); !hasEvent(record, "violation", "/etc/hosts", "") {
		t.Errorf("the events are %+v", record.Events)
	}
	if output := l.ends("fail done", j).Episode.GraderOutput; strings.Contains(output, "forged") {
		t.Errorf("once the task is calibrated, the verifier still got %q", output)
	}
	j = l.withDownloads(task, running(serve("right", "app.test")), "")
	if record := l.ends("pass done", j); hasEvent(record, "egress", net.JoinHostPort("app.test", fmt.Sprint(site.port())), "denied") {
		t.Errorf("the events are %+v", record.Events)
	}
	// A name that is granted is the task's own too, if it is so for the reference. This port is not, so nothing is looked up.
	j = l.withDownloads(task, j.Policy, "")
	j.Settings.AllowVerifier = []string{"app.test:1"}
	l.ends("pass done", j)
}

func TestABuildStepIsReusedOnlyIfTheSetHasWhatItAskedFor(t *testing.T) {
	t.Parallel()
	l, dir, site := newLab(t), t.TempDir(), newSite(t, false)
	setup := "export no_proxy= NO_PROXY=; " + fetching(site.URL+"/hello?"+unique) + " >/built; cat /proc/sys/kernel/random/uuid >/id"
	task := l.task(taskFiles{"task.toml": fmt.Sprintf("[metadata.reprise]\nsetup = [%q]", setup)})
	build := func(want, dir string, grants ...string) (id string) {
		l.engine = newEngine(t)
		record := l.ends("pass done", l.withDownloads(task, running("cat /built; touch done", "cat /id"), dir, grants...))
		l.outputs(record, want)
		return record.Steps[1].Output
	}
	build("hello", "", site.address)
	if first, second := build(forbidden, dir), build(forbidden, dir); first != second {
		t.Error("a step that was denied something ran again, though nothing had changed")
	}
	if build("hello", dir, site.address) != build("hello", dir) {
		t.Error("a step ran again without the grant under which it was recorded")
	}
}
