package runnertest

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/reprise/reprise/runner"
)

// survey prints all that an earlier sandbox might have left where a program can see it. It changes
// nothing that keeps a machine from being used again.
const survey = `
import ctypes, mmap, os, resource, socket
libc = ctypes.CDLL(None)
def outcome(call, *arguments):
    try:
        return call(*arguments)
    except OSError as error:
        return error.errno
print("sleepers", sum(b"sleep" in open(f"/proc/{pid}/comm", "rb").read() for pid in os.listdir("/proc") if pid.isdigit()))
print("files", os.listdir("/tmp"), outcome(os.listdir, "/dev/mqueue"), os.path.exists("/dev/shm/left"), os.path.exists("/usr/bin/tac"))
print("hosts", open("/etc/hosts").read().count("left"))
print("System V", libc.shmget(7, 0, 0), libc.semget(7, 0, 0), libc.msgget(7, 0))
print("terminal", os.ttyname(os.openpty()[1]), os.stat("/dev/pts/ptmx").st_mode, "device", os.stat("/dev/null").st_mode)
print("shared", sorted(os.listdir("/dev")), [(s.st_mode, s.st_uid, s.st_mtime == 7) for s in map(os.lstat, ("/dev", "/dev/fd", "/sys", "/sys/kernel"))])
print("name", outcome(socket.socket(socket.AF_UNIX).bind, "\0left"), "port", outcome(socket.socket().bind, ("127.0.0.1", 8000)))
print("packets", open("/proc/net/dev").read().split("lo:")[1].split()[1])
print("firewall", outcome(lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, 1).setsockopt(0, 64, bytes(96))))
for pid in 0, 1:
    print("settings", outcome(resource.prlimit, pid, resource.RLIMIT_NOFILE), os.getpriority(os.PRIO_PROCESS, pid))
print("memory", mmap.mmap(-1, 8 << 20, mmap.MAP_PRIVATE).find(b"left"))
`

// litter leaves what the end of any sandbox removes.
const litter = `
import ctypes, os, subprocess
libc = ctypes.CDLL(None)
open("/tmp/left", "w"), open("/dev/shm/left", "w"), os.remove("/usr/bin/tac"), open("/etc/hosts", "a").write("192.0.2.1 left\n")
assert min(libc.shmget(7, 4096, 0o1600), libc.semget(7, 1, 0o1600), libc.msgget(7, 0o1600)) >= 0
libc.mq_open(b"/left", os.O_CREAT, 0o600, None)
os.openpty(), os.chmod("/dev/pts/ptmx", 0o600)
os.readlink("/dev/fd"), os.listdir("/dev"), open("/dev/null", "w").write("left")
for name in "/sys", "/sys/kernel":
    libc.chmod(name.encode(), 0o700), libc.lchown(name.encode(), 7, 7), libc.lutimes(name.encode(), (ctypes.c_long * 4)(7, 0, 7, 0))
filled = b"left" * (2 << 20)
subprocess.Popen(["sleep", "600"], start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
`

// maxTries is how often a test tries to have a machine kept. A starved host can make any guest too slow for that.
const maxTries = 5

// A place is where a sandbox runs Python.
type place int

const (
	inFork place = iota
	inTests
	inShell
	inVerifier
)

// messes are what a sandbox does before the next one looks around. lasting says that no guest could undo it,
// on a backend that allows it at all.
var messes = []struct {
	name    string
	place   place
	program string
	lasting bool
}{
	{"Litter", inFork, litter, false},
	{"SegmentOfTheTests", inTests, `import ctypes; assert ctypes.CDLL(None).shmget(7, 4096, 0o1600) >= 0`, false},
	{"ClosedConnection", inFork, `import socket
server = socket.create_server(("127.0.0.1", 8000))
client = socket.create_connection(server.getsockname())
server.accept()[0].close()`, true},
	{"SocketInFlight", inFork, `import array, socket
a, b = socket.socketpair()
a.bind("\0left")
b.sendmsg([b"x"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [a.fileno()]))])`, true},
	{"Device", inFork, `import os; os.chmod("/dev/null", 0o600)`, true},
	{"ModeOfDev", inFork, `import os; os.chmod("/dev", 0o700)`, true},
	{"LimitOfInit", inFork, `import resource; resource.prlimit(1, resource.RLIMIT_NOFILE, (100, 100))`, true},
	{"DeathOfInit", inFork, `import os; os.kill(1, 9)`, true},
	{"BrokenLimit", inFork, `open("/tmp/left", "wb").write(bytes(40 << 20))`, true},
	{"LitterOfTheShell", inShell, litter, false},
	{"Crash", inShell, `import os, time; [os.kill(1, signal) for signal in (11, 7, 4, 31)]; time.sleep(30)`, true},
	{"OwnerOfALink", inShell, `import os; os.lchown("/dev/fd", 7, 7)`, true},
	{"LitterOfTheVerifier", inVerifier, litter, false},
	{"NicenessOfTheGuest", inVerifier, `import os; os.setpriority(os.PRIO_PROCESS, 1, 5)`, true},
}

// leftovers has sandboxes of one group make each mess in turn, and compares what the next one finds with the first's survey.
func (s suite) leftovers(t *testing.T) {
	group := rand.Text()
	first := map[place]string{}
	for i, mess := range messes {
		if s.Slow && i > 0 {
			break
		}
		t.Run(mess.name, func(t *testing.T) {
			env := s.environment()
			if mess.place >= inShell {
				env.Warm = ""
			}
			snapshot, lookout := s.prepare(t, env), mess.place
			if lookout == inTests { // They have no /proc.
				lookout = inFork
			}
			for tries := 1; ; tries++ {
				b := s.restoreIn(t, snapshot, group)
				if first[lookout] == "" {
					first[lookout] = b.mustRun(lookout, survey)
				}
				if mess.lasting {
					_, _ = b.run(mess.place, mess.program) // A backend may refuse it, or end the sandbox for it.
				} else {
					b.mustRun(mess.place, mess.program)
				}
				kept := s.closeAndKeep(b)
				next := s.restoreIn(t, snapshot, group)
				equal(t, "the next sandbox's survey", next.mustRun(lookout, survey), first[lookout])
				must(t, next.Close())
				if s.Machines == nil || kept || mess.lasting || tries == maxTries {
					equal(t, "the machine is kept", kept, s.Machines != nil && !mess.lasting)
					break
				}
			}
		})
	}
}

// run runs Python in a place, and fails if it does not end well.
func (b box) run(where place, program string) (output string, err error) {
	ctx, python := b.t.Context(), runner.Program{Input: []byte(program), Timeout: b.timeout}
	var result runner.Result
	switch where {
	case inFork:
		result, err = b.Python(ctx, python)
	case inTests:
		python.Input, python.Tests = []byte("pass"), python.Input
		result, err = b.Python(ctx, python)
	case inShell:
		result, err = b.policy.Shell(ctx, "python3 -S <<'END'\n"+program+"\nEND", nil, b.timeout)
	case inVerifier:
		var verifier *runner.Cell
		if verifier, err = b.Verifier(ctx); err == nil {
			result, err = verifier.Exec(ctx, runner.Command{Argv: []string{"python3", "-S", "-c", program}, Timeout: b.timeout})
		}
	}
	if output = result.Stdout.Text() + result.Stderr.Text(); err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("exit code %d: %s", result.ExitCode, output)
	}
	return output, err
}

func (b box) mustRun(where place, program string) string {
	b.t.Helper()
	output, err := b.run(where, program)
	must(b.t, err)
	return output
}

// closeAndKeep closes the sandbox, and reports whether its machine lives on.
func (s suite) closeAndKeep(b box) bool {
	b.t.Helper()
	if s.Machines == nil {
		must(b.t, b.Close())
		return false
	}
	before := s.Machines()
	must(b.t, b.Close())
	return s.Machines() >= before
}

// reusedCheckpoint takes a checkpoint of a sandbox that is not its machine's first.
func (s suite) reusedCheckpoint(t *testing.T) {
	if s.Machines == nil {
		t.Skip("this backend freezes no machine that it has used before")
	}
	snapshot, group := s.prepare(t, s.environment()), rand.Text()
	for tries, kept := 0, false; !kept; tries++ {
		if tries == maxTries {
			t.Fatal("no machine was kept")
		}
		b := s.restoreIn(t, snapshot, group)
		b.mustRun(inFork, litter)
		kept = s.closeAndKeep(b)
	}
	parent := s.restoreIn(t, snapshot, group)
	parent.says(`echo parent >/tmp/state; kept=yes; sleep 600 &`, "")
	child := s.restoreIn(t, parent.checkpoint(), group)
	for _, b := range []box{parent, child} {
		b.says(`kill -0 $! && echo $kept /tmp/* $(</tmp/state); echo changed >/tmp/state`, "yes /tmp/state parent")
		equal(t, "from a fork", b.python(runner.Program{Input: []byte(`print(open("/tmp/state").read())`)}), "changed")
		equal(t, "the machine is kept", s.closeAndKeep(b), false)
	}
}
