package runnertest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/internal/cgroups"
)

// confinedVariable is set for a test binary that a test has started under a limit.
const confinedVariable = "REPRISE_TEST_CONFINED"

// runAgain runs a top-level test in a new process, below a shell that stays, as a container's init does.
// It gets a limit on the size of files, as a job may: 4 or 8 GiB, by the shell's unit.
func runAgain(t *testing.T, group *cgroups.Group, value string) error {
	argv := group.Command([]string{"/bin/sh", "-c", `ulimit -f 8388608; "$@"; exit $?`, "sh", os.Args[0], "-test.v", "-test.run=^" + t.Name() + "$"})
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), confinedVariable+"="+value)
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		return fmt.Errorf("under the limit: %v\n%s", err, out)
	}
	return nil
}

// InAPod tests that sandboxes stay within a limit on their owner's memory, and that one which reaches
// it neither takes the owner along nor is blamed. It must be a top-level test's only content.
func InAPod(t *testing.T, open Open, image string) {
	const podMemory = 256 << 20
	confined := os.Getenv(confinedVariable) != ""
	s := suite{Config{Runner: open(t, t.TempDir()), Image: image, Slow: true}}
	env := runner.Environment{Image: image, Interactive: true, Limits: runner.Limits{Memory: podMemory + 64<<20, Disk: 16 << 20}}
	large := s.prepare(t, env)
	env.Limits.Memory = 32 << 20
	small := s.prepare(t, env)
	if confined {
		hog := fmt.Sprintf(`python3 -S -c 'x = [b"x" * (1 << 20) for _ in range(%d)]'`, podMemory>>20)
		for _, test := range []struct {
			snapshot *runner.Snapshot
			want     error
		}{{large, runner.ErrKilled}, {small, runner.BrokenError("out_of_memory")}} {
			b := s.restore(t, test.snapshot)
			if _, err := b.policy.Shell(t.Context(), hog, nil, b.timeout); !errors.Is(err, test.want) {
				t.Errorf("got %v, want %v", err, test.want)
			}
			must(t, b.Close())
		}
		return
	}
	tree, err := cgroups.Open()
	if err != nil {
		t.Skip(err)
	}
	defer func() { must(t, tree.Close()) }()
	pod, err := tree.Get(cgroups.Limits{Memory: podMemory})
	must(t, err)
	defer tree.Put(pod)
	if tree.Version == 2 { // Kubernetes has one OOM kill end the whole container.
		must(t, os.WriteFile(pod.Paths[0]+"/memory.oom.group", []byte("1"), 0))
	}
	must(t, runAgain(t, pod, "pod"))
}

// InACpuset tests that a start which was built with too few CPUs is not used where there are enough, and that
// a checkpoint from there still opens. No other limit of the builder's may show in it. It is for a
// runner.CPUFreezer, and must be a top-level test's only content.
func InACpuset(t *testing.T, open Open, image string) {
	s := suite{Config{Runner: open(t, t.TempDir()), Image: image, Slow: true}}
	env := runner.Environment{Image: image, Interactive: true, Limits: runner.Limits{Memory: 32 << 20, Disk: 16 << 20, CPUs: 2}}
	if s.Runner.Backend() == "gvisor" { // A virtual machine's disk is a file of that size on the host.
		env.Limits.Disk = 10 << 30
	}
	if name := os.Getenv(confinedVariable); name != "" {
		b := s.restore(t, s.prepare(t, env))
		b.says(`nproc; kept=yes`, "1")
		b.says(`ulimit -f`, fmt.Sprint(env.Limits.Disk>>10+1024))
		_, err := b.Keep(t.Context(), "test", name)
		must(t, err)
		return
	}
	if runtime.NumCPU() < 2 {
		t.Skip("this host has one CPU")
	}
	name, done := rand.Text(), make(chan error)
	go func() {
		runtime.LockOSThread() // The thread ends with this goroutine, and its affinity with it.
		var allowed, one unix.CPUSet
		err := unix.SchedGetaffinity(0, &allowed)
		for cpu := 0; err == nil && one.Count() == 0; cpu++ {
			if allowed.IsSet(cpu) {
				one.Set(cpu)
			}
		}
		if err = errors.Join(err, unix.SchedSetaffinity(0, &one)); err == nil {
			err = runAgain(t, nil, name)
		}
		done <- err
	}()
	must(t, <-done)
	start := s.prepare(t, env)
	checkpoint, err := start.Kept(t.Context(), name)
	must(t, err)
	t.Cleanup(func() { must(t, checkpoint.Discard()) })
	s.restore(t, start).says(`nproc`, "2")
	s.restore(t, checkpoint).says(`echo $kept`, "yes")
}
