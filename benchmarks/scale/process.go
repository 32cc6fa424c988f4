package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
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
func start(ctx context.Context, dir, phrase, program string, args ...string) (*process, error) {
	log, err := os.CreateTemp(dir, "log-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	p := &process{exec.Command(program, args...)}
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.Env = log, log, append(os.Environ(), "TEMPORAL_VERSION_CHECK_DISABLED=1")
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		text, _ := os.ReadFile(log.Name())
		if bytes.Contains(text, []byte(phrase)) {
			return p, nil
		}
		if stat := statFields(p.cmd.Process.Pid); ctx.Err() != nil || time.Since(began) > startTimeout || len(stat) == 0 || stat[0] == "Z" {
			p.stop()
			return nil, fmt.Errorf("%s did not start:\n%s", program, text)
		}
	}
}

func (p *process) stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	_ = p.cmd.Wait()
}

// statFields returns the fields of /proc/PID/stat from the state on.
func statFields(pid int) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
}

// usage returns the peak memory of the process alone, and the CPU time of it and its descendants.
// It misses descendants that ended without being waited for, so it can only overstate Temporal's share.
func (p *process) usage() (u usage) {
	children, times := map[int][]int{}, map[int]time.Duration{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if stat := statFields(pid); len(stat) > 14 {
			parent, _ := strconv.Atoi(stat[1])
			children[parent] = append(children[parent], pid)
			for _, field := range stat[11:15] {
				ticks, _ := strconv.Atoi(field)
				times[pid] += time.Duration(ticks) * tick
			}
		}
	}
	for family := []int{p.cmd.Process.Pid}; len(family) > 0; family = append(family[1:], children[family[0]]...) {
		u.cpu += times[family[0]]
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(rest, &u.peakMiB)
	u.peakMiB /= 1024
	return u
}

func ended(state *os.ProcessState) usage {
	used := state.SysUsage().(*syscall.Rusage)
	return usage{cpuTime(used), float64(used.Maxrss) / 1024}
}

func cpuTime(used *syscall.Rusage) time.Duration {
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}

// freePort returns "0" if there is none.
func freePort() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "0"
	}
	defer func() { _ = listener.Close() }()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}
