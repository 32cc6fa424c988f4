package runner

import (
	"fmt"
	"os/exec"
	"testing"
	"time"
)

// stalling is a machine with one sleeping process. Each sample of it waits for a value from resume,
// as if this process were kept off the CPU meanwhile.
type stalling struct {
	Machine
	pid    int
	resume chan struct{}
}

func (m stalling) Processes() []string {
	<-m.resume
	return []string{fmt.Sprint("/proc/", m.pid)}
}

func TestTimeForWhichTheHarnessStoodStillIsNotCharged(t *testing.T) {
	sleeper := exec.CommandContext(t.Context(), "sleep", "600")
	if err := sleeper.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = sleeper.Wait() })

	const limit = time.Second
	machine, expired := stalling{pid: sleeper.Process.Pid, resume: make(chan struct{})}, make(chan struct{})
	watch := startStopwatch(machine, limit, func() { close(expired) }, func() {})
	defer watch.stop()
	defer close(machine.resume)
	samples := func(n int) (timedOut bool) {
		for range n {
			select {
			case machine.resume <- struct{}{}:
			case <-expired:
				return true
			}
		}
		return false
	}
	samples(2)
	time.Sleep(2 * limit)
	if samples(4) {
		t.Fatal("the request timed out during a stall of the harness")
	}
	if !samples(10 * minSamples) {
		t.Fatal("the request never timed out after the stall")
	}
}
