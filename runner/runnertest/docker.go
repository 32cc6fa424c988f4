package runnertest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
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
COPY build.py /
RUN python3 -S /build.py # This does what setcap does.
`

// buildsFiles makes folders to rename, a FIFO, and where the kernel has them a file capability and ACLs.
// setcap and setfacl set these very attributes. It names the backend, so that each builds its own layer.
const buildsFiles = `
import os, shutil, struct
# for %s
for top in "/app/policy", "/app/verifier":
    os.makedirs(top + "/deep/er", 0o750)
    open(top + "/deep/er/file", "w").write("kept\n")
    open(top + "/tool", "w").write("#!/bin/sh\ncat /tests/key\n")
    os.chmod(top + "/tool", 0o755)
    os.symlink("deep/er/file", top + "/link")
    os.utime(top + "/deep", (7, 7))
os.mkfifo("/app/fifo")
os.makedirs("/etc/sudoers.d", exist_ok=True)
os.mkdir("/app/shared")
open("/app/private", "w").write("for nobody")
os.chmod("/app/private", 0o600)
shutil.copy(shutil.which("grep"), "/app/capable")
def give(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError:
        pass
acl = struct.pack("<I" + 5 * "HHi", 2, 1, 6, -1, 2, 4, 65534, 4, 0, -1, 16, 4, -1, 32, 0, -1)
give("/app/private", "system.posix_acl_access", acl)
give("/app/shared", "system.posix_acl_default", acl)
give("/app/capable", "security.capability", struct.pack("<5I", 0x2000001, 1 << 13, 0, 0, 0))
give("/app/capable", "user.note", b"noted")
`

// asUnderDocker checks what images take for granted. Its parts share one sandbox, as each is cheap.
func (s suite) asUnderDocker(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"Dockerfile": dockerLike, "build.py": fmt.Sprintf(buildsFiles, s.Runner.Backend()), "stale": "192.0.2.1 stale\n"} {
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
		{"CPUs", s.cpuCount},
		{"FilesOfTheBuild", s.builtFiles},
		{"RenamedFolders", s.renamedFolders},
		{"Checkpoint", s.editsSurvive},
		{"PIDFiles", s.pidFiles},
		{"Programs32Bit", s.programs32Bit},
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
	b.says(`echo $HOSTNAME $(</etc/hostname) $(uname -n); grep -c nameserver /etc/resolv.conf; grep -Eo 'stale|built|set-up' /etc/hosts`, "sandbox sandbox sandbox\n0\nset-up")
	b.says(`grep -rc 'env_keep.*_proxy' /etc/sudoers.d/proxy-variables; stat -c %a /etc/sudoers.d/proxy-variables`, "1\n440")
	b.says(`echo 127.0.0.1 edited >>/etc/hosts; `+inPython(`
import socket
for name in "localhost", socket.gethostname(), "edited":
    print(socket.getaddrinfo(name, 80, socket.AF_INET, flags=socket.AI_ADDRCONFIG)[0][4][0])`), "127.0.0.1\n127.0.0.1\n127.0.0.1")
	equal(b.t, "changes", b.written(), "[{/etc/hosts changed}]")
}

func (s suite) editsSurvive(b box) {
	clone := s.restore(b.t, b.checkpoint())
	clone.says(`grep -Eo 'set-up|edited' /etc/hosts`, "set-up\nedited")
	clone.says(`cd /app; echo */ $(cat moved/link)`, "moved/ shared/ verifier/ kept")
	if !s.UserKernel {
		clone.says(inPython(`import os; print(os.getxattr("moved/tool", "user.note"), len(os.getxattr("moved/tool", "security.capability")))`), "b'mine' 20")
	}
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

// verifies runs a script as the verifier, and checks its output.
func (b box) verifies(script, want string) {
	b.t.Helper()
	verifier, err := b.Verifier(b.t.Context())
	must(b.t, err)
	equal(b.t, script, run(b.t.Context(), b.t, verifier, script), want)
}

func (s suite) cpuCount(b box) {
	want := fmt.Sprint(s.environment().Limits.CPUs)
	b.says(`nproc`, want)
	b.verifies(`nproc`, want)
	b.verifies(`getconf _NPROCESSORS_ONLN`, want)
	if s.Runner.Backend() == "container" { // The sandbox is not bound to the CPU that it is told of.
		own, err := os.ReadFile("/proc/self/status")
		must(b.t, err)
		b.says(`grep Cpus_allowed_list /proc/self/status`, string(regexp.MustCompile(`Cpus_allowed_list.*`).Find(own)))
	}
}

func (s suite) builtFiles(b box) {
	b.says(`cd /app; echo through >fifo & cat fifo`, "through")
	if s.UserKernel && os.Geteuid() != 0 { // The tree on the host has no capabilities then, and gVisor would ignore them.
		return
	}
	// gVisor pads the values of an image's files.
	b.says(inPython(`import os; print(os.getxattr("capable", "user.note")[:5], os.getxattr("capable", "security.capability")[:20].hex())`),
		"b'noted' 0100000200200000000000000000000000000000")
	if !s.OneUser && !s.UserKernel {
		b.says(`echo inherited >shared/new; stat -c %a shared/new`, "640")
		result, err := b.policy.Exec(b.t.Context(), runner.Command{
			Argv: runner.Script(`cat /app/private; /app/capable CapEff /proc/self/status`), User: "nobody", Timeout: b.timeout,
		})
		must(b.t, err)
		equal(b.t, "as nobody", result.Stdout.Text(), "for nobodyCapEff:\t0000000000002000\n")
	}
}

// renames is rename(2) alone, as git mv makes it. mv would fall back on copying.
const renames = `python3 -Sc 'import os, sys; os.rename(*sys.argv[1:])' `

func (s suite) renamedFolders(b box) {
	b.written()
	b.says(`cd /app; `+renames+`policy moved; `+renames+`moved policy`, "")
	equal(b.t, "changes after moving there and back", b.written(), "[]")
	b.says(`exec 7>>policy/deep/er/open; `+renames+`policy/ ../app/moved; echo still >&7; exec 7>&-; cat moved/link moved/deep/er/open; stat -c %a moved/deep/er`,
		"kept\nstill\n750")
	if !s.UserKernel {
		b.says(`stat -c %Y moved/deep`, "7")
	}
	equal(b.t, "changes", b.written(), "[{/app/moved created} {/app/moved/deep created} {/app/moved/deep/er created} {/app/moved/deep/er/file created} "+
		"{/app/moved/deep/er/open created} {/app/moved/link created} {/app/moved/tool created} {/app/policy deleted} "+
		"{/app/policy/deep deleted} {/app/policy/deep/er deleted}]")
	b.step(inPython(`import os; os.setxattr("moved/tool", "user.note", b"mine"); os.setxattr("moved/tool", "security.capability", os.getxattr("capable", "security.capability"))`))
	// A program of the image's is still trusted where the verifier has put it, and not where the policy has.
	b.verifies(`echo key >/tests/key; cd /app; `+renames+`verifier other; other/tool; moved/tool 2>/dev/null; `+renames+`other verifier`, "key")
}

func (s suite) pidFiles(b box) {
	b.says(`cd /app; sleep 600 & sleep 600 & echo $! >server.pid; sleep 600 & (exit) & echo $! >ended.pid; wait $!`, "")
	b.verifies(`cd /app; p=$(cat server.pid); kill -0 $p && ps -o args= -p $p; kill -0 $(<ended.pid) 2>/dev/null || echo ended; kill $p`, "sleep 600\nended")
	b.says(`{ wait $(<server.pid); echo $?; } 2>/dev/null`, "143")
}
