package guest

import (
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

//go:embed interpreter.py
var interpreterSource string

// interpreter is a warm Python process in a pristine root, which forks on request.
type interpreter struct {
	requests *net.UnixConn
	// pid is 0 for one that is outside the sandbox. On gVisor it is that of a parent, which exits.
	pid int
}

// warmConfig is what an interpreter needs to start.
type warmConfig struct {
	Boot wire.Boot
	// Proc, on gVisor, is where to mount a /proc that shows only its forks; empty for nowhere.
	Proc string
}

// startInterpreter returns once the warm source is loaded. The channel tells of its exit.
func startInterpreter(config warmConfig, children *reaper) (*interpreter, <-chan syscall.WaitStatus, error) {
	requests, theirs, err := wire.SocketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, nil, err
	}
	// The source is its standard input: Python keeps several wide copies of an argument, which every fork pays for.
	console, err := openStreams([]byte(config.Boot.Warm), 2000, false)
	if err != nil {
		return nil, nil, err
	}
	config.Boot.Warm = ""
	pid, exited, err := children.start(self, roleArgs(roleWarm, config), &syscall.ProcAttr{
		Env:   selfEnv,
		Files: descriptors(console.fds[0], console.fds[1], console.fds[2], int(theirs.Fd())),
		Sys:   &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS},
	})
	console.release()
	_ = theirs.Close()
	if err != nil {
		return nil, nil, fmt.Errorf("starting the warm interpreter: %w", err)
	}
	if _, err := wire.ReceivePacket(requests, &struct{}{}); err != nil {
		status := <-exited
		said := console.response(exitCode(status)).Stdout
		if signal := status.Signal(); signal == unix.SIGTERM || signal == unix.SIGKILL || signal == unix.SIGHUP {
			return nil, nil, fmt.Errorf("%w as it started: %s", errInterpreterGone, signal)
		}
		return nil, nil, fmt.Errorf("the image's python3 did not start (it must be 3.8 or later, with ctypes): %s",
			strings.TrimSpace(string(said.Head)+string(said.Tail)))
	}
	return &interpreter{requests: requests, pid: pid}, exited, nil
}

// execInterpreter becomes the warm interpreter.
func execInterpreter(config warmConfig) (err error) {
	boot, capabilities := config.Boot, uint64(taskCapabilities|1<<unix.CAP_SYS_ADMIN)
	var confinement plan
	if boot.Kernel == wire.KernelGVisor {
		if err := confinement.isolateForks(config.Proc); err != nil {
			return err
		}
	}
	if _, err = enterRoot(boot, true); err != nil {
		return err
	}
	python, err := findProgram("python3", boot.Env)
	if err != nil {
		return err
	}
	// Forks give up CAP_SYS_ADMIN, and this keeps an exec from bringing it back.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	// On Linux, a program that raises this limit gets a deeper stack. gVisor fixes the size at the exec.
	if boot.Kernel == wire.KernelGVisor {
		if err := unix.Setrlimit(unix.RLIMIT_STACK, &unix.Rlimit{Cur: 128 << 20, Max: unix.RLIM_INFINITY}); err != nil {
			return os.NewSyscallError("setrlimit", err)
		}
	}
	confinement.lowerLimit(unix.RLIMIT_RSS, pythonMark<<10)
	confinement.lowerLimit(unix.RLIMIT_NOFILE, wire.MaxOpenFiles)
	confinement.confine(boot, false)
	confinement.limit(capabilities)
	env := append(slices.Clone(boot.Env), "HOSTNAME="+hostname, "PYTHONHASHSEED=0", "PYTHONUTF8=1", "PYTHONDONTWRITEBYTECODE=1", "OMP_NUM_THREADS=1")
	argv := []string{python, "-c", interpreterSource, strconv.Itoa(taskCapabilities)}
	// On another kernel the copy would add to each snapshot. With OwnUser the watchdog would count it for each fork.
	if boot.Kernel == wire.KernelHost && !boot.OwnUser {
		argv = append(argv, "huge")
	}
	if boot.Kernel == wire.KernelGVisor {
		return confinement.execInChild(argv, env)
	}
	if err := confinement.follow(); err != nil {
		return err
	}
	setSlack(usualSlack)
	return os.NewSyscallError("exec "+python, unix.Exec(python, argv, env))
}

// findProgram looks a name up in the PATH of env.
func findProgram(name string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	path := "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			path = value
		}
	}
	for dir := range strings.SplitSeq(path, ":") {
		if info, err := os.Stat(dir + "/" + name); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return dir + "/" + name, nil
		}
	}
	return "", errors.New(name + " is not on the image's PATH")
}
