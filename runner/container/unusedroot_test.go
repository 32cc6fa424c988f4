package container_test

import (
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/container"
)

// rootSurvey prints what tells one root from another, and then the state of this one. It changes nothing.
const rootSurvey = `
import ctypes, fcntl, os
libc = ctypes.CDLL(None)
print(os.stat("/proc/self/ns/mnt").st_ino, os.stat("/dev/pts").st_dev, os.stat("/etc/hosts").st_ctime_ns)
for name in "/ /usr /tmp /etc/hostname /dev/shm /dev/mqueue /dev/pts /dev/pts/ptmx".split():
    stat = os.stat(name)
    print(name, stat.st_mode, stat.st_uid, stat.st_gid, stat.st_size, stat.st_mtime == 1, stat.st_atime == 1, os.listxattr(name))
print(os.statvfs("/").f_ffree, os.statvfs("/dev/shm").f_ffree, [len(open("/proc/sysvipc/" + kind).readlines()) for kind in ("shm", "msg", "sem")])
`

// Each of these changes a root or its IPC namespace in a way of its own.
var rootChanges = []string{
	`open("/tmp/file", "w")`,
	`open("/file", "w"); os.remove("/file")`,
	`os.remove("/usr/bin/env")`,
	`os.chmod("/etc/hostname", 0o600)`,
	`os.close(os.open("/tmp", os.O_TMPFILE | os.O_RDWR))`,
	`os.chmod("/", 0o700)`,
	`os.utime("/usr", (1, 1))`,
	`os.setxattr("/", "user.left", b"")`,
	`fcntl.ioctl(os.open("/dev/shm", os.O_RDONLY), 0x40086602, (0x80).to_bytes(8, "little"))`, // chattr +A
	`open("/dev/shm/file", "w")`,
	`os.chmod("/dev/shm", 0o700)`,
	`open("/dev/mqueue/queue", "w")`,
	`os.utime("/dev/mqueue", (1, 1))`,
	`os.chmod("/dev/pts", 0o700)`,
	`os.chmod("/dev/pts/ptmx", 0o600)`,
	`assert libc.shmctl(libc.shmget(7, 4096, 0o1600), 0, None) == 0`,
	`assert libc.msgget(7, 0o1600) >= 0`,
	`assert libc.semget(7, 1, 0o1600) >= 0`,
}

func TestARootIsUsedAgainOnlyIfItIsAsItWasMade(t *testing.T) {
	t.Parallel()
	probe, err := unix.MemfdCreate("probe", unix.MFD_CLOEXEC)
	testenv.Must(t, err)
	defer func() { _ = unix.Close(probe) }()
	if unix.Fsetxattr(probe, "user.probe", nil, 0) != nil {
		testenv.Missing(t, "a disk in memory needs Linux 6.6")
	}
	r, _ := open(t, container.Config{})
	limits := runner.Limits{Memory: 256 << 20, Disk: 32 << 20}
	snapshot, err := r.Prepare(t.Context(), runner.Environment{Image: image(), Warm: warm, Limits: limits})
	testenv.Must(t, err)
	var first string
	uses, changedBy := map[string]int{}, map[string]string{}
	play := func(change string) (root string) {
		sandbox, err := snapshot.Restore(t.Context())
		testenv.Must(t, err)
		defer func() { _ = sandbox.Close() }()
		result, err := sandbox.Python(t.Context(), runner.Program{Input: []byte(rootSurvey + change)})
		if err != nil || result.ExitCode != 0 {
			t.Fatalf("%s: error %v: %s", change, err, result.Stderr.Text())
		}
		root, state, _ := strings.Cut(result.Stdout.Text(), "\n")
		if first == "" {
			first = state
		}
		if state != first || changedBy[root] != "" {
			t.Fatalf("after %q a sandbox has\n%swhere the first had\n%s", changedBy[root], state, first)
		}
		uses[root]++
		changedBy[root] = change
		return root
	}
	for tries := 0; uses[play("")] < 3; tries++ {
		if tries == 500 {
			t.Fatal("no root served three sandboxes")
		}
	}
	for _, change := range rootChanges {
		play(change + "; import time; time.sleep(0.02)") // Its next root is made in another tick of the clock.
	}
	// Each guest gets another turn, as spares are taken in order.
	for range 3*runtime.GOMAXPROCS(0) + 3 {
		play("")
	}
}
