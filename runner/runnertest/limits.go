package runnertest

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/reprise/reprise/runner"
)

func (s suite) limits(t *testing.T) {
	neighbour := s.start(t)
	neighbour.says(`kept=yes`, "")
	const hog = `x = [b"x" * (16 << 20) for _ in range(512)]`
	for _, test := range []struct {
		name, script, python string
		want                 runner.BrokenError
	}{
		{name: "memory in a step", script: "python3 -c '" + hog + "'", want: "out_of_memory"},
		{name: "memory in a fork", python: hog, want: "out_of_memory"},
		{name: "processes", script: `for i in {1..300}; do sleep 600 & done; wait`, want: "process_limit"},
		{name: "disk", script: `for i in {1..64}; do head -c 4M /dev/zero >/tmp/$i; done`, want: "disk_full"},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := s.start(t)
			var result runner.Result
			var err error
			if test.python != "" {
				result, err = b.Python(t.Context(), runner.Program{Input: []byte(test.python), Timeout: b.timeout})
			} else {
				result, err = b.policy.Shell(t.Context(), test.script, nil, b.timeout)
			}
			if !errors.Is(err, test.want) || result.TimedOut {
				t.Errorf("got %v (timed out: %v; output %.300q), want %v", err, result.TimedOut, result.Stdout.Text(), test.want)
			}
		})
	}
	neighbour.says(`echo $kept`, "yes")
	s.start(t).says(`echo sound`, "sound")
}

// fairClock runs many more busy programs than there are cores, each needing a part of its limit.
func (s suite) fairClock(t *testing.T) {
	count, rounds, margin := min(16*runtime.NumCPU(), 64), "4000000", time.Duration(6)
	if s.Slow {
		count, rounds, margin = 5, "1000000", 4
	} else if s.Heavy {
		count, margin = count*3/8, 5
	}
	const spin = `
count = 0
for _ in range(int(input())):
    count += 1`
	limit := s.calibrate(t, spin, rounds) * margin
	var boxes []box
	for range count {
		boxes = append(boxes, s.start(t))
	}
	var all sync.WaitGroup
	for _, b := range boxes {
		all.Go(func() {
			result, err := b.Python(t.Context(), runner.Program{Input: []byte(spin), Stdin: []byte(rounds), Timeout: limit})
			if err != nil || result.TimedOut || result.ExitCode != 0 {
				t.Errorf("error %v, timed out %v, exit code %d, charged %v of %v", err, result.TimedOut, result.ExitCode, result.Charged, limit)
			}
		})
	}
	all.Wait()
}

// calibrate returns how long a program takes by itself.
func (s suite) calibrate(t *testing.T, program, input string) time.Duration {
	result, err := s.start(t).Python(t.Context(), runner.Program{Input: []byte(program), Stdin: []byte(input), Timeout: s.timeout()})
	must(t, err)
	return max(result.Charged, 300*time.Millisecond)
}

// shortProcesses runs a series of programs, each too short for any sample to see whole, beside busy loops.
func (s suite) shortProcesses(t *testing.T) {
	if s.Slow {
		t.Skip("an emulated host takes minutes over this")
	}
	const script = `import os; os.system("for i in $(seq %s); do /bin/true; done" % input())`
	count, margin := "1500", time.Duration(3)
	if s.Heavy {
		count, margin = "15", 4
	}
	limit, b := margin*s.calibrate(t, script, count), s.start(t)
	for range min(12*runtime.NumCPU(), 96) {
		// Many hosts share their CPUs by session, so each loop has its own.
		loop := exec.CommandContext(t.Context(), "sh", "-c", "while :; do :; done")
		loop.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
		must(t, loop.Start())
		t.Cleanup(func() { _ = loop.Wait() })
	}
	result, err := b.Python(t.Context(), runner.Program{Input: []byte(script), Stdin: []byte(count), Timeout: limit})
	must(t, err)
	equal(t, fmt.Sprint("timed out, charged ", result.Charged, " of ", limit), result.TimedOut, false)
}

// forking runs programs that need ten times their limit, and spread that over many processes.
func (s suite) forking(t *testing.T) {
	if s.Slow {
		t.Skip("its limit of one second is too short for an emulated host")
	}
	const spin = `
import os, signal, time
def spin(seconds):
    if not os.fork():
        while time.process_time() < seconds: pass
        os._exit(0)
`
	programs := map[string]string{
		"one after another":     "for _ in range(1000): spin(0.01); os.wait()",
		"a crowd, then a sleep": "for _ in range(30): spin(0.02)\nfor _ in range(30): os.wait()\ntime.sleep(10)",
		"sleeps between crowds": "for _ in range(10):\n    time.sleep(0.5)\n    for _ in range(30): spin(0.003)\n    for _ in range(30): os.wait()",
	}
	if !s.OneUser { // Only a cgroup counts the time of these.
		programs["never waited for"] = "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\nfor _ in range(1000):\n    r, w = os.pipe(); spin(0.01); os.close(w); os.read(r, 1); os.close(r)"
	}
	for name, program := range programs {
		result, err := s.start(t).Python(t.Context(), runner.Program{Input: []byte(spin + program), Timeout: time.Second})
		must(t, err)
		equal(t, name+": timed out", result.TimedOut, true)
	}
}
