package firecracker_test

import (
	"os"
	"regexp"
	"syscall"
	"testing"

	"github.com/reprise/reprise/internal/hostlimit"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/firecracker"
	"github.com/reprise/reprise/runner/runnertest"
)

// openBesideTheCache ignores the folder, since jails must be on the cache's file system.
func openBesideTheCache(t testing.TB, _ string) *runner.Runner {
	r, _ := open(t, firecracker.Config{})
	return r
}

func TestInAPod(t *testing.T) { runnertest.InAPod(t, openBesideTheCache, testenv.Image(t)) }

func TestInACpuset(t *testing.T) { runnertest.InACpuset(t, openBesideTheCache, testenv.Image(t)) }

func TestMonitorHasFewDescriptorsAndStaysInOurCgroup(t *testing.T) {
	needKVM(t)
	var limit syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	limit.Cur = limit.Max // Children inherit a limit that was set like this.
	check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	eachWay(t, func(t *testing.T, config firecracker.Config) {
		r, backend := open(t, config)
		restore(t, prepare(t, r, small(t)))
		read := func(path string) string {
			text, err := os.ReadFile(path)
			check(t, err)
			return string(text)
		}
		if size := regexp.MustCompile(`FDSize:\s+(\d+)`).FindStringSubmatch(read(backend.process + "/status"))[1]; size != "2048" {
			t.Errorf("the monitor's table holds %s descriptors, under our limit of %d", size, limit.Cur)
		}
		if ours, its := read("/proc/self/cgroup"), read(backend.process+"/cgroup"); its != ours && !hostlimit.This.Memory().Limited {
			t.Errorf("the monitor is in %s, and we are in %s", its, ours)
		}
	})
}
