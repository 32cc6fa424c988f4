package runnertest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/runner"
)

func (s suite) shellSteps(t *testing.T) {
	b := s.start(t)
	b.says(`sleep 600 & echo hi`, "hi")
	b.says(`kill -0 $! && echo alive`, "alive")
	b.says(`read x; echo $?`, "1")
	b.says(`printf '\xff\x00ok'`, "\uFFFD\uFFFDok")
	b.says(`echo $PWD $GREETING; echo "it's" >&2`, "/workspace hello\nit's")
	b.says(`cd /tmp; export A=1; f() { echo fn; }`, "")
	b.says(`pwd; echo $A; f`, "/tmp\n1\nfn")
	equal(t, "exit code of a syntax error", b.step(`if then "`).ExitCode, 2)
	equal(t, "exit code of exit", b.step(`export B='x y'; cd /usr; exit 7`).ExitCode, 7)
	b.says(`echo $PWD $A $B`, "/usr 1 x y")
	equal(t, "exit code under set -e", b.step(`set -e; false; echo unreached`).ExitCode, 1)
	b.says(`exec >/dev/null`, "")
	b.says("cat <<EOF\nstill heard\nEOF", "still heard")
	b.step(`kill -9 -1; kill -9 $$`)
	b.says(`kill 1; echo $A`, "1")
}

func (s suite) stepTimeout(t *testing.T) {
	b := s.start(t)
	b.says(`cd /tmp; sleep 600 & export EARLIER=$!`, "")
	for _, script := range []string{`echo a; setsid sleep 999 & sleep 999`, `echo a; while :; do :; done`} {
		result, err := b.policy.Shell(t.Context(), script, nil, s.scale(time.Second))
		must(t, err)
		equal(t, "timed out", result.TimedOut, true)
		equal(t, "output", result.Stdout.Text(), "a\n")
	}
	b.says(`kill -0 $EARLIER && pwd; while grep -qs '99[9]' /proc/[0-9]*/cmdline; do sleep 0.1; done`, "/tmp")
}

func (s suite) clipping(t *testing.T) {
	size := int64(1 << 30)
	if s.Slow {
		size = 8 << 20
	} else if s.Heavy {
		size = 64 << 20
	}
	out := s.start(t).step(fmt.Sprintf(`echo first; head -c %d /dev/zero; echo last`, size)).Stdout
	text := out.Text()
	equal(t, "bytes", out.Bytes, size+11)
	equal(t, "truncated", out.Truncated(), true)
	equal(t, "head and tail are kept, and little else", strings.HasPrefix(text, "first\n") && strings.HasSuffix(text, "last\n") && len(text) < 200<<10, true)
}

func (s suite) exec(t *testing.T) {
	b := s.start(t)
	result, err := b.policy.Exec(t.Context(), runner.Command{
		Argv: []string{"sh", "-c", `cat; echo $PWD $X >&2; sleep 600 & exit 3`}, Stdin: []byte("in"), Env: []string{"X=y"}, Dir: "/new/dir", Split: true,
	})
	must(t, err)
	equal(t, "result", fmt.Sprintln(result.ExitCode, result.Stdout.Text(), result.Stderr.Text()), "3 in /new/dir y\n\n")

	result, err = b.policy.Exec(t.Context(), runner.Command{Argv: []string{"no-such-program"}})
	must(t, err)
	equal(t, "exit code of a missing program", result.ExitCode, 127)

	result, err = b.policy.Exec(t.Context(), runner.Command{Argv: []string{"sh", "-c", "id -u; touch /etc/x 2>/dev/null"}, User: "1234", Dir: "/"})
	if s.OneUser {
		equal(t, "another user is refused by name", err != nil && strings.Contains(err.Error(), `"1234"`), true)
		return
	}
	must(t, err)
	equal(t, "as another user", fmt.Sprint(result.Stdout.Text(), result.ExitCode), "1234\n1")
}

func (s suite) python(t *testing.T) {
	b := s.start(t)
	const first = `
import os, sys, time
sys.marked = True
open("/tmp/shared", "w").write(sys.stdin.read())
if os.fork() == 0:
    os.setsid()
    time.sleep(600)
print(hash("fixed"), os.urandom(8).hex())`
	one := strings.Fields(b.python(runner.Program{Input: []byte(first), Stdin: []byte("data")}))
	two := strings.Fields(s.start(t).python(runner.Program{Input: []byte(first)}))
	equal(t, "hashes are the same", one[0], two[0])
	equal(t, "random bytes differ", one[1] != two[1], true)
	b.says(`cat /tmp/shared`, "data")
	equal(t, "a later fork", b.python(runner.Program{Input: []byte(`
import ctypes, os, sys
mounted = ctypes.CDLL(None).mount(b"x", b"/tmp", b"tmpfs", 0, None)
admin = int(open("/proc/self/status").read().split("CapPrm:")[1].split()[0], 16) >> 21 & 1
print(hasattr(sys, "marked"), mounted, admin, sorted(map(int, os.listdir("/proc/self/fd")))[-1] <= 5)`)}), "False -1 0 True")

	result, err := b.Python(t.Context(), runner.Program{Input: []byte("print('a', flush=True)\nwhile True: pass"), Timeout: s.scale(300 * time.Millisecond)})
	must(t, err)
	equal(t, "a fork that never ends", fmt.Sprint(result.TimedOut, " ", result.Stdout.Text()), "true a\n")
}

func (s suite) cancel(t *testing.T) {
	b := s.start(t)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := b.policy.Shell(ctx, "sleep 600", nil, time.Hour); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the context's error", err)
	}
	b.says(`echo sound`, "sound")
}
