package guest

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

const (
	// daemonOutput is how much of a daemon's output is kept.
	daemonOutput = 2000
	// A daemon is restarted after a delay that doubles each time, as in Docker.
	firstRestartDelay, lastRestartDelay = 100 * time.Millisecond, time.Minute
)

// daemon is the first process of a container, which a cell starts and watches. A cell has at most one.
type daemon struct {
	config *wire.Daemon
	output *capture

	mu sync.Mutex
	// state has those fields of an Activity that last from one request to the next.
	state wire.Activity
}

// startDaemon carries out a Start with a Daemon. Its descriptors stay open for as long as the cell, for restarts.
func (c *cell) startDaemon(command *wire.Command, serial int) error {
	streams, err := openStreams(nil, daemonOutput, false)
	if err != nil {
		return err
	}
	if command.Daemon.OpenStdin {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return os.NewSyscallError("pipe", err)
		}
		closeFDs(streams.fds[0])
		streams.fds[0] = ends[0]
	}
	p, err := c.start(command, serial, streams.fds[:])
	if err != nil {
		return err
	}
	d := &daemon{config: command.Daemon, output: streams.stdout}
	d.state.PassesOn = passesOn(command)
	c.daemon.Store(d)
	go func() {
		for delay := firstRestartDelay; err == nil && d.exited(exitCode(<-p.exited)); delay = min(2*delay, lastRestartDelay) {
			time.Sleep(delay)
			p, err = c.start(command, serial, streams.fds[:])
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.state.Ended = true
	}()
	return nil
}

// exited records the end of the daemon's process, and reports whether to start it again.
func (d *daemon) exited(code int) bool {
	if d.config.Alone {
		_ = unix.Kill(-1, unix.SIGKILL) // The cell has a process namespace of its own.
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.state.KeptAlive && !d.config.Alone {
		return false
	}
	d.state.ExitCode = code
	if code != 0 {
		d.state.Failures++
	}
	return d.config.Restart == "always" || d.config.Restart == "on-failure" && code != 0
}

// passesOn reports whether one of a command's first words is a script, or names one, that uses all of its arguments.
func passesOn(command *wire.Command) bool {
	allArguments := regexp.MustCompile(`\$\{?[@*]`)
	return len(command.Daemon.KeepAlive) > 0 && slices.ContainsFunc(command.Argv[:min(len(command.Argv), 4)], func(word string) bool {
		name, err := findProgram(word, command.Env)
		if err != nil {
			name = word
		}
		if !path.IsAbs(name) {
			name = path.Join(command.Dir, name)
		}
		text, _ := io.ReadAll(readTable(name)) // It is in memory.
		return allArguments.MatchString(word) || bytes.IndexByte(text, 0) < 0 && allArguments.Match(text)
	})
}

// activity answers an Activity.
func (c *cell) activity() (*wire.Activity, error) {
	d := c.daemon.Load()
	if d == nil {
		return nil, errors.New("the cell has no daemon")
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	output := d.output.take(daemonOutput)
	d.state.Output = slices.Concat(d.state.Output, output.Head, output.Tail)
	d.state.Output = d.state.Output[max(0, len(d.state.Output)-daemonOutput):]
	now := d.state
	var keepAlives []int
	for pid := range listPIDs() {
		text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
		argv := strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
		switch live, running := threadStates(pid); {
		case pid == os.Getpid():
		case d.isKeepAlive(argv):
			keepAlives = append(keepAlives, pid)
		case !live: // It has ended since the listing, or is a zombie that nobody waits for.
		default:
			now.Processes, now.Running = now.Processes+1, now.Running || running
			if isShortSleep(argv) {
				now.Sleep = max(now.Sleep, pid)
			}
		}
	}
	d.state.KeptAlive = d.state.KeptAlive || len(keepAlives) > 0
	// A process that detaches itself can slip through one listing.
	if now.KeptAlive && now.Processes == 0 && len(listPIDs()) == len(keepAlives)+1 {
		for _, pid := range keepAlives {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	now.Ports = listeningPorts(openSockets())
	return &now, nil
}

// isKeepAlive reports whether a command line is the KeepAlive, or what its shell makes of it.
func (d *daemon) isKeepAlive(argv []string) bool {
	keepAlive := d.config.KeepAlive
	return len(keepAlive) > 0 && (slices.Equal(argv, keepAlive) || slices.Equal(argv, strings.Fields(keepAlive[len(keepAlive)-1])))
}

func isShortSleep(argv []string) bool {
	if len(argv) != 2 || path.Base(argv[0]) != "sleep" {
		return false
	}
	seconds, err := strconv.ParseFloat(strings.TrimSuffix(argv[1], "s"), 64)
	return err == nil && seconds < 60
}

// threadStates reports whether a process has a thread that has not exited, and one that is running or waits for the disk.
func threadStates(pid int) (live, running bool) {
	dir := "/proc/" + strconv.Itoa(pid) + "/task/"
	threads, _ := os.ReadDir(dir)
	for _, thread := range threads {
		text, _ := os.ReadFile(dir + thread.Name() + "/stat")
		state := bytes.TrimLeft(text[bytes.LastIndexByte(text, ')')+1:], " ")
		if len(state) > 0 && (state[0] == 'R' || state[0] == 'D') {
			return true, true
		}
		live = live || len(state) > 0 && state[0] != 'Z' && state[0] != 'X'
	}
	return live, false
}

// openSockets returns the links of the descriptors of the cell's processes, or nil if some are closed to it.
func openSockets() map[string]bool {
	links := map[string]bool{}
	for pid := range listPIDs() {
		if pid == os.Getpid() {
			continue
		}
		dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
		descriptors, err := os.ReadDir(dir)
		for _, descriptor := range descriptors {
			link, unread := os.Readlink(dir + descriptor.Name())
			links[link], err = true, errors.Join(err, unread)
		}
		if errors.Is(err, fs.ErrPermission) {
			return nil
		}
	}
	return links
}

// listeningPorts counts only the given sockets, unless that is nil. gVisor lists those of every network namespace.
func listeningPorts(sockets map[string]bool) (ports []int) {
	const listening = "0A"
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table) // A kernel may lack IPv6.
		for line := range strings.Lines(string(text)) {
			if fields := strings.Fields(line); len(fields) > 9 && fields[3] == listening && (sockets == nil || sockets["socket:["+fields[9]+"]"]) {
				_, digits, _ := strings.Cut(fields[1], ":")
				port, _ := strconv.ParseUint(digits, 16, 16)
				ports = append(ports, int(port))
			}
		}
	}
	return ports
}
