package runnertest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise/reprise/runner"
)

// dockerLike is an image whose build relies on what Docker gives it.
const dockerLike = `FROM replaced
COPY stale /etc/hosts
RUN python3 -c 'import socket; socket.getaddrinfo("localhost", 80); socket.getaddrinfo(socket.gethostname(), 80)' \
 && test "$HOSTNAME" = "$(cat /etc/hostname)" && echo "127.0.0.1 built" >>/etc/hosts && echo "nameserver 192.0.2.1" >>/etc/resolv.conf
`

// asUnderDocker checks what images take for granted. Its parts share one sandbox, as each is cheap.
func (s suite) asUnderDocker(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"Dockerfile": dockerLike, "stale": "192.0.2.1 stale\n"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	env := s.environment()
	if env.Dockerfile, env.Warm = dir, ""; env.Image == "" {
		env.Image = "host"
	}
	env.Setup = []string{"echo 127.0.0.1 set-up >>/etc/hosts"}
	b := s.restore(t, s.prepare(t, env))
	for _, part := range []struct {
		name string
		run  func(box)
	}{
		{"Names", s.names},
		{"KernelFiles", s.kernelFiles},
		{"Privileges", s.privileges},
		{"Logins", s.logins},
		{"Checkpoint", s.editsSurvive},
	} {
		t.Run(part.name, func(t *testing.T) {
			b := b
			b.t = t
			part.run(b)
		})
	}
}

// inPython is the script that runs a Python program.
func inPython(source string) string { return "python3 -S - <<'END'\n" + source + "\nEND" }

// written lists what has changed since the last call, or since the image.
func (b box) written() string {
	b.t.Helper()
	changes, _, err := b.Changes(b.t.Context(), 100)
	must(b.t, err)
	return fmt.Sprint(changes)
}

func (s suite) names(b box) {
	if written := b.written(); strings.Contains(written, "/etc") || strings.Contains(written, "/sys") {
		b.t.Errorf("an untouched sandbox has written %s", written)
	}
	b.says(`echo $HOSTNAME $(</etc/hostname) $(uname -n); grep -c nameserver /etc/resolv.conf; grep -Eo 'stale|built|set-up' /etc/hosts`, "sandbox sandbox sandbox\n1\nset-up")
	b.says(`echo 127.0.0.1 edited >>/etc/hosts; `+inPython(`
import socket
for name in "localhost", socket.gethostname(), "edited":
    print(socket.getaddrinfo(name, 80, socket.AF_INET, flags=socket.AI_ADDRCONFIG)[0][4][0])`), "127.0.0.1\n127.0.0.1\n127.0.0.1")
	equal(b.t, "changes", b.written(), "[{/etc/hosts changed}]")
}

func (s suite) editsSurvive(b box) {
	clone := s.restore(b.t, b.checkpoint())
	clone.says(`grep -Eo 'set-up|edited' /etc/hosts`, "set-up\nedited")
	must(b.t, clone.Close())
}

func (s suite) kernelFiles(b box) {
	b.says(`(echo 7 >/proc/self/oom_score_adj; cat /proc/self/oom_score_adj); grep -c '^0' /sys/devices/system/cpu/online`, "7\n1")
	b.says(`cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes 2>/dev/null; cd - >/dev/null`, fmt.Sprint(s.environment().Limits.Memory))
	b.says(`cat /proc/timer_list /proc/keys /proc/kcore /sys/firmware/* 2>/dev/null | head -c 9; ls /sys/firmware`, "")
	b.says(inPython(`
import ctypes, os
print(ctypes.CDLL("librt.so.1" if os.path.exists("/lib/x86_64-linux-gnu/librt.so.1") else None).mq_open(b"/q", os.O_CREAT | os.O_RDWR, 0o600, None) > 0)
print(os.listdir("/dev/mqueue"))`), "True\n['q']")
	// This asks whether each file could be written, and so changes nothing even if one could.
	b.says(inPython(`
import glob, os
names = [name for top in ("/proc/sys", "/proc/irq", "/proc/bus", "/proc/fs", "/sys", "/sys/fs/cgroup") for below in ("", "/*", "/*/*") for name in glob.glob(top + below)]
print(len(names) > 20, [name for name in names + glob.glob("/proc/sysrq-trigger") if not os.statvfs(name).f_flag & os.ST_RDONLY])`), "True []")
	b.says(`test $(ulimit -Sn) = $(ulimit -Hn) && echo $(($(ulimit -n) >= `+fmt.Sprint(s.openFiles())+`))`, "1")
}

// openFiles is the least limit that a sandbox may have. On the host's kernel it cannot pass this process's.
func (s suite) openFiles() uint64 {
	var own syscall.Rlimit
	if s.Runner.Backend() != "container" || syscall.Getrlimit(syscall.RLIMIT_NOFILE, &own) != nil {
		return 1 << 20
	}
	return min(own.Max, 1<<20)
}

// pings sends an echo request from a socket of each kind in argv, and listens on port 80.
const pings = `
import socket, sys
for kind in sys.argv[1:]:
    s = socket.socket(socket.AF_INET, getattr(socket, kind), socket.IPPROTO_ICMP)
    s.sendto(b"\x08\0\xf7\xff\0\0\0\0", ("127.0.0.1", 0))
    while s.recv(99)[-8] != 0:
        pass
    print("pong")
socket.create_server(("", 80))`

func (s suite) privileges(b box) {
	b.says(`grep CapEff /proc/self/status`, "CapEff:\t00000000a80425fb") // Docker's set.
	for user, kinds := range map[string][]string{"root": {"SOCK_DGRAM", "SOCK_RAW"}, "nobody": {"SOCK_DGRAM"}} {
		if user == "root" || !s.OneUser {
			result, err := b.policy.Exec(b.t.Context(), runner.Command{Argv: append([]string{"python3", "-Sc", pings}, kinds...), User: user, Timeout: b.timeout})
			must(b.t, err)
			equal(b.t, "pings of "+user, result.Stdout.Text(), strings.Repeat("pong\n", len(kinds)))
		}
	}
	b.says(inPython(`
from socket import *
def works(*arguments, option=None):
    try:
        s = socket(*arguments)
        if option:
            s.setsockopt(*option, 1)
    except OSError:
        return 0
    return 1
print(works(AF_PACKET, SOCK_RAW, 768), works(AF_INET, 10, 768), works(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_TCP), works(AF_INET6, SOCK_RAW, IPPROTO_TCP),
    works(AF_INET, SOCK_RAW, IPPROTO_RAW), works(AF_INET, SOCK_RAW, 1, option=(0, IP_HDRINCL)), works(AF_INET6, SOCK_RAW, 58, option=(41, 36)),
    works(AF_INET, SOCK_RAW, 1, option=(0, IP_TTL)))`), "0 0 0 0 0 0 0 1")
	if !s.UserKernel { // Its devices are its own.
		b.says(`for d in /tmp /dev /dev/shm /dev/shm/.reprise /dev/mqueue; do mknod $d/device c 1 5 && head -c1 $d/device; rm -f $d/device; done 2>/dev/null | wc -c`, "0")
	}
}

// logins runs the real programs where the image has them, and otherwise does what their pam_loginuid does.
func (s suite) logins(b box) {
	if !s.UserKernel {
		b.says(`(exec 3<>/proc/self/loginuid) && echo open`, "open")
	}
	if b.step(`test -x /usr/sbin/sshd -a -d /etc/ssh`).ExitCode == 0 && !s.OneUser {
		b.says(`mkdir -p /run/sshd ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519; cp ~/.ssh/id_ed25519.pub ~/.ssh/authorized_keys
			/usr/sbin/sshd; ssh -qo StrictHostKeyChecking=no -o ConnectionAttempts=20 localhost echo in; kill $(</run/sshd.pid)`, "in")
	}
	if b.step(`test -x /usr/sbin/cron -a -d /etc/cron.d`).ExitCode == 0 {
		b.says(`echo '@reboot root echo ran >/tmp/job' >/etc/cron.d/job; cron; until test -s /tmp/job; do sleep 0.1; done; cat /tmp/job; kill $(</run/crond.pid)`, "ran")
	}
}
