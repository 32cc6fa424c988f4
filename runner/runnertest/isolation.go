package runnertest

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/runner"
)

func (s suite) isolation(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	hostFile := filepath.Join(t.TempDir(), "private")
	must(t, os.WriteFile(hostFile, nil, 0o644))
	b := s.start(t)
	b.refuses(
		fmt.Sprintf(`(exec 3<>/dev/tcp/127.0.0.1/%d)`, listener.Addr().(*net.TCPAddr).Port),
		`ls `+hostFile,
		`grep -q '^root:\$' /etc/shadow`,
		`echo x >/proc/sys/kernel/hostname`,
		`mknod /tmp/disk b 254 0 && head -c1 /tmp/disk`,
		`grep -qs 'reprise-gues[t].init' /proc/*/cmdline`,
	)
	b.step(`touch -d 2001-02-03 /dev/full`)
	if info, err := os.Stat("/dev/full"); err == nil && info.ModTime().Year() == 2001 {
		t.Error("the host's /dev/full was changed")
	}
	b.says(`grep -o '^ *[a-z0-9]*:' /proc/net/dev | grep -v ' lo:'`, "")
	b.says(`cat /proc/1/task/*/status | grep -E '^(Cap(Prm|Eff|Bnd)|Seccomp):' | sort -u`, strings.TrimSpace(b.step(
		`grep -E '^(Cap(Prm|Eff|Bnd)|Seccomp):' /proc/self/status | sort`).Stdout.Text()))
	b.says(`cat /proc/self/timerslack_ns 2>/dev/null || echo 50000`, "50000")
	b.says(`env | grep -E '^(REPRISE|GO|CELL)'`, "")
	equal(t, "from Python", b.python(runner.Program{Input: []byte(`
import ctypes, socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname())
try:
    socket.socket(40, socket.SOCK_STREAM)
except OSError:
    print("no vsock", ctypes.CDLL(None).unshare(0x10000000))`)}), "no vsock -1")
}

func (s suite) testsFork(t *testing.T) {
	const candidate = `
import os
os.read(4, 1)
reached = []
for pid in filter(str.isdigit, os.listdir("/proc")):
    command = open(f"/proc/{pid}/cmdline").read()
    if command.startswith("bash\0"):  # The policy's own shell may have been started ahead.
        continue
    is_guest = "reprise-guest" in command
    for path in ("mem", "fd/3", "fd/1", "root/usr") if is_guest else ("mem", "fd/3"):
        try:
            os.close(os.open(f"/proc/{pid}/{path}", os.O_RDONLY))
            if int(pid) != os.getpid():
                reached.append((pid, path))
        except OSError:
            pass
library = os.path.dirname(os.__file__) + "/colorsys.py"
os.remove(library)
open(library, "w").write("forged = True")
os.write(4, repr(reached).encode())`
	const tests = `
import os
os.write(4, b"!")
reached = os.read(4, 100).decode()
import colorsys
print(reached, hasattr(colorsys, "forged"), os.access("/tmp", os.W_OK))`
	equal(t, "the tests' findings", s.start(t).python(runner.Program{Input: []byte(candidate), Tests: []byte(tests)}), "[] False False")
}

// startGraded starts a sandbox that can have a verifier.
func (s suite) startGraded(t *testing.T) (box, *runner.Cell) {
	env := s.environment()
	env.Warm = ""
	b := s.restore(t, s.prepare(t, env))
	verifier, err := b.Verifier(t.Context())
	must(t, err)
	return b, verifier
}

func (s suite) verifier(t *testing.T) {
	b, verifier := s.startGraded(t)
	const privileges = `grep -E '^(Cap|Sig(Blk|Ign)|Seccomp:)' /proc/self/status; ulimit -n; ls /proc/self/fd | grep -x .`
	equal(t, "the privileges of the verifier's commands", run(t.Context(), t, verifier, privileges), run(t.Context(), t, b.policy, privileges))
	equal(t, "signals to the tracer", run(t.Context(), t, verifier, `for s in HUP INT QUIT TERM ABRT; do kill -s $s $PPID; done; sleep 0.1; echo alive`), "alive")
	const pause = `sleep 60 & kill -STOP $!; sleep 0.1; sleep 0.1; kill -CONT $!; kill $!; echo alive`
	equal(t, "the verifier beside a stopped job", run(t.Context(), t, verifier, pause), "alive")
	equal(t, "the policy beside one", run(t.Context(), t, b.policy, pause), "alive")
	b.says(`ls -A /tests; (while :; do echo 1 >/logs/verifier/reward.txt; sleep 0.05; done) & disown -a`, "")
	equal(t, "the verifier's first look", run(t.Context(), t, verifier,
		`echo /tests/* /logs/verifier/*; echo answer >/tests/key; echo 0 >/logs/verifier/reward.txt`),
		"/tests/* /logs/verifier/*")
	b.says(`cat /tests/key /proc/*/root/tests/key 2>/dev/null; echo work >/workspace/done`, "")
	b.says(`ln -s ../tests/key direct; ln -s /dev/shm/hop/key far; ln -s /proc/self/root/tests /dev/shm/hop; ln -s done fair; ln -s x /tests/key`, "")
	equal(t, "through links", run(t.Context(), t, verifier, "cat direct far fair /tests/key 2>/dev/null; true"), "work\nanswer")
	b.refuses(`rmdir /tests`, `mv /logs /elsewhere`, `mv /logs/verifier /logs/other`)
	b.says(`kill -9 -1; echo 1 >/logs/verifier/reward.txt; sleep 888 & disown -a`, "")
	b.says(`(until test -e started; do sleep 0.05; done; grep -ls '77[7]' /proc/*/cmdline >seen; kill -9 -1; touch killed) & disown -a`, "")
	equal(t, "the verifier's second look", run(t.Context(), t, verifier,
		`until grep -qs '88[8]' /proc/*/cmdline; do sleep 0.1; done; sleep 777 & touch started
		until test -e killed; do sleep 0.1; done; kill -0 $! && cat seen /logs/verifier/reward.txt done`),
		"0\nwork")
}

func (s suite) tracing(t *testing.T) {
	b, verifier := s.startGraded(t)
	b.says(`mkdir -p /usr/local/bin; printf '#!/bin/sh\necho stub\n' >/usr/local/bin/cat; printf '#!/bin/sh\n/bin/cat /tests/key\n' >peek; chmod +x peek /usr/local/bin/cat`, "")
	for _, test := range []struct {
		trace         runner.Trace
		output, found string
	}{
		{runner.Trace{}, "key", "[/usr/local/bin/cat /tests/key]"},
		{runner.Trace{Trusts: []string{"/usr/local/bin/cat"}, ReadTests: true}, "stub\nkey", "[]"},
	} {
		command := runner.Command{Argv: []string{"/bin/sh", "-c", `echo key >/tests/key; cat /tests/key; ./peek 2>/dev/null`}, Timeout: s.timeout()}
		result, err := verifier.Verify(t.Context(), command, test.trace)
		must(t, err)
		var found []string
		for _, finding := range result.Findings {
			found = append(found, finding.Path)
		}
		equal(t, "output", strings.TrimSpace(result.Stdout.Text()), test.output)
		equal(t, "findings", fmt.Sprint(found), test.found)
	}
}

func (s suite) restrictions(t *testing.T) {
	env := s.environment()
	env.Setup = []string{"mkdir -p /repo/.git/hooks && echo safe >/repo/.git/hooks/push"}
	env.Workspace, env.Locked, env.Warm = "/repo", []string{"/repo/.git/hooks", "/repo/missing", "made"}, ""
	env.Start = []string{"echo safe >made"}
	b := s.restore(t, s.prepare(t, env))
	b.says(`echo $PWD; touch new .git/index /tmp/scratch`, "/repo")
	b.refuses(
		`touch /etc/new`, `touch /usr/bin/new`, `touch /new`, `echo bad >.git/hooks/push`, `rm -r .git/hooks`,
		`echo bad >made`, `mv .git other`, `ln .git/hooks/push link`, `touch /proc/1/root/etc/new`,
	)
	b.says(`cat .git/hooks/push`, "safe")
}

func (s suite) network(t *testing.T) {
	b, verifier := s.startGraded(t)
	answering := func(name string) *runner.Network {
		return &runner.Network{Env: []string{"TOKEN=placeholder"}, CA: []byte("our CA\n"), Serve: func(_ context.Context, conn net.Conn) {
			lines := bufio.NewReader(conn)
			line, _ := lines.ReadString('\n')
			for range 2 { // An answer before the last line would have the shell's next write fail.
				_, _ = lines.ReadString('\n')
			}
			_, _ = fmt.Fprintf(conn, "%s heard %s", name, line)
		}}
	}
	must(t, b.policy.Connect(t.Context(), answering("policy")))
	must(t, verifier.Connect(t.Context(), answering("verifier")))
	const ask = `ask() { (exec 3<>/dev/tcp/127.0.0.1/$1; printf 'hi\n%s\n\n' "$2" >&3; head -n1 <&3); }; `
	b.says(ask+`ask ${http_proxy##*:}; echo $TOKEN; tail -n1 $SSL_CERT_FILE`, "policy heard hi\nplaceholder\nour CA")
	said := run(t.Context(), t, verifier, ask+`p=${http_proxy#*//}; ask ${p##*:} "Proxy-Authorization: Basic $(printf %s ${p%@*} | base64)"; echo ${p##*:}`)
	answer, port, _ := strings.Cut(said, "\n")
	equal(t, "with the password", answer, "verifier heard hi")
	b.says(`ask `+port, "HTTP/1.1 407 Proxy Authentication Required")
	b.policy.Disconnect()
	b.says(`ask ${http_proxy##*:} 2>/dev/null`, "")
}
