package container_test

import (
	"strings"
	"testing"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/container"
)

const warm = `
import sys
def main():
    exec(open(3).read(), {})
`

// survey prints when the guest started, and then all that an earlier sandbox might have left.
const survey = `
import os, resource, socket
print(open("/proc/1/stat").read().split()[21])
print("processes", [p for p in os.listdir("/proc") if p.isdigit() and int(p) not in (1, os.getpid())])
print("low pid", os.getpid() < 30)
print("files", os.listdir("/tmp"), os.listdir("/dev/shm"), os.path.exists("/usr/bin/env"))
print("segments", len(open("/proc/sysvipc/shm").readlines()) - 1)
print("sockets", len(open("/proc/net/tcp").readlines()) - 1, len(open("/proc/net/unix").readlines()) - 1)
print("packets", open("/proc/net/dev").read().split("lo:")[1].split()[1])
print("limit", resource.prlimit(1, resource.RLIMIT_NOFILE)[0] > 100)
`

const pristine = `processes []
low pid True
files [] [] True
segments 0
sockets 0 0
packets 0
limit True
`

func TestAGuestsNextSandboxHasNothingOfItsLast(t *testing.T) {
	for _, test := range []struct {
		name, mess string
		reused     bool
	}{
		{"FilesAndProcesses", `
import ctypes, os, time
open("/tmp/file", "w"), open("/dev/shm/file", "w"), os.remove("/usr/bin/env")
assert ctypes.CDLL(None).shmget(7, 4096, 0o1600) >= 0
for _ in range(40):
    if os.fork() == 0:
        os.setsid(), os.closerange(0, 5), time.sleep(600)`, true},
		{"AClosedConnection", `
import socket
server = socket.create_server(("127.0.0.1", 8000))
client = socket.create_connection(server.getsockname())
server.accept()[0].close()`, true},
		{"ASocketInFlight", `
import array, socket
a, b = socket.socketpair()
a.bind("\0name")
b.sendmsg([b"x"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [a.fileno()]))])`, true},
		{"TheGuestsOwnLimit", `
import resource
resource.prlimit(1, resource.RLIMIT_NOFILE, (100, 100))`, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			r, _ := open(t, container.Config{})
			snapshot, err := r.Prepare(t.Context(), runner.Environment{Image: image(), Warm: warm})
			if err != nil {
				t.Fatal(err)
			}
			// A cell gives the guest children and a listener of its own.
			play := func(withCell bool) (guest string) {
				sandbox, err := snapshot.Restore(t.Context())
				if err != nil {
					t.Fatal(err)
				}
				defer func() { _ = sandbox.Close() }()
				result, err := sandbox.Python(t.Context(), runner.Program{Input: []byte(survey + test.mess)})
				guest, found, _ := strings.Cut(result.Stdout.Text(), "\n")
				if err != nil || result.ExitCode != 0 || found != pristine {
					t.Fatalf("error %v, output:\n%s%s", err, found, result.Stderr.Text())
				}
				if withCell {
					cell, err := sandbox.Policy(t.Context())
					if err == nil {
						err = cell.Connect(t.Context(), &runner.Network{})
					}
					if err == nil {
						_, err = cell.Shell(t.Context(), "sleep 600 &", nil, 0)
					}
					if err != nil {
						t.Fatal(err)
					}
				}
				return guest
			}
			uses, most := map[string]int{}, 0
			for i := 0; i < 12 || test.reused && most < 4 && i < 1000; i++ {
				guest := play(test.reused && i%3 == 0)
				uses[guest]++
				most = max(most, uses[guest])
			}
			if test.reused && most < 4 {
				t.Errorf("no guest served more than %d sandboxes", most)
			}
		})
	}
}

func TestAForkEndsAsPythonWould(t *testing.T) {
	r, _ := open(t, container.Config{})
	snapshot, err := r.Prepare(t.Context(), runner.Environment{Image: image(), Warm: warm})
	if err != nil {
		t.Fatal(err)
	}
	for name, program := range map[string]string{
		"buffered output": `print("end", end="")`,
		"an open file":    `import sys; sys.kept = open(1, "w"); sys.kept.write("end")`,
		"a thread":        `import threading, time; threading.Thread(target=lambda: (time.sleep(0.1), print("end", end=""))).start()`,
		"atexit":          `import atexit; atexit.register(print, "end", end="")`,
		"a destructor":    "import os, sys\nclass A:\n    def __del__(self, write=os.write): write(1, b'end')\nsys.kept = A()",
		"an odd class":    "import sys\nclass M(type): __eq__ = None\nsys.kept = M('A', (), {})()\nprint('end', end='')",
		"C's buffers":     `import ctypes; ctypes.CDLL(None).printf(b"end")`,
	} {
		sandbox, err := snapshot.Restore(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		result, err := sandbox.Python(t.Context(), runner.Program{Input: []byte(program)})
		if got := result.Stdout.Text(); err != nil || result.ExitCode != 0 || got != "end" {
			t.Errorf("%s: error %v, output %q %q", name, err, got, result.Stderr.Text())
		}
		_ = sandbox.Close()
	}
}

// The link is made by the guest, and so belongs to a network namespace other than the sandbox's.
func TestSandboxesDoNotShareTheNamesOfTheirLinks(t *testing.T) {
	r, _ := open(t, container.Config{})
	snapshot, err := r.Prepare(t.Context(), runner.Environment{Image: image(), Warm: warm})
	if err != nil {
		t.Fatal(err)
	}
	const program = `
import socket
SO_NETNS_COOKIE = 71
print(socket.socket(fileno=4).getsockopt(socket.SOL_SOCKET, SO_NETNS_COOKIE, 8).hex())`
	cookies := map[string]bool{}
	for range 2 {
		sandbox, err := snapshot.Restore(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = sandbox.Close() }()
		result, err := sandbox.Python(t.Context(), runner.Program{Input: []byte(program)})
		if err != nil || result.ExitCode != 0 {
			t.Fatalf("error %v: %s", err, result.Stderr.Text())
		}
		cookies[result.Stdout.Text()] = true
	}
	if len(cookies) != 2 {
		t.Errorf("two sandboxes have links in the namespaces %v", cookies)
	}
}
