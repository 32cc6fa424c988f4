package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/reprise/reprise/benchmarks/internal/bench"
)

const (
	startTimeout = 3 * time.Minute
	// tick is the unit of the times in /proc.
	tick = 10 * time.Millisecond
)

type usage struct {
	cpu     time.Duration
	peakMiB float64
}

type process struct{ cmd *exec.Cmd }

// start runs a program with its log in dir, and waits until it prints a phrase.
func start(ctx context.Context, dir, phrase, program string, args ...string) *process {
	log := bench.Must(os.CreateTemp(dir, "log-"))
	defer func() { _ = log.Close() }()
	p := &process{exec.Command(program, args...)}
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.Env = log, log, append(os.Environ(), "TEMPORAL_VERSION_CHECK_DISABLED=1")
	bench.Check(p.cmd.Start())
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		text, _ := os.ReadFile(log.Name())
		if bytes.Contains(text, []byte(phrase)) {
			return p
		}
		if ctx.Err() != nil || time.Since(began) > startTimeout || p.exited() {
			p.stop()
			bench.Failf("%s did not start:\n%s", program, text)
		}
	}
}

func (p *process) stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	_ = p.cmd.Wait()
}

// exited reports whether the process has ended, without waiting for it.
func (p *process) exited() bool {
	proc, _ := procfs.NewProc(p.cmd.Process.Pid) // Stat fails too, if this does.
	stat, err := proc.Stat()
	return err != nil || stat.State == "Z"
}

// usage returns the peak memory of the process alone, and the CPU time of it and its descendants.
// It misses descendants that ended without being waited for, so it can only overstate Temporal's share.
func (p *process) usage() (u usage) {
	children, times := map[int][]int{}, map[int]time.Duration{}
	procs, _ := procfs.AllProcs()
	for _, proc := range procs {
		stat, _ := proc.Stat() // One that has just ended counts for nothing.
		children[stat.PPID] = append(children[stat.PPID], proc.PID)
		times[proc.PID] = time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick
		if proc.PID == p.cmd.Process.Pid {
			status, _ := proc.NewStatus()
			u.peakMiB = float64(status.VmHWM) / (1 << 20)
		}
	}
	for family := []int{p.cmd.Process.Pid}; len(family) > 0; family = append(family[1:], children[family[0]]...) {
		u.cpu += times[family[0]]
	}
	return u
}

func ended(state *os.ProcessState) usage {
	used := state.SysUsage().(*syscall.Rusage)
	return usage{cpuTime(used), float64(used.Maxrss) / 1024}
}

func cpuTime(used *syscall.Rusage) time.Duration {
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}

func freePort() string {
	listener := bench.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}
