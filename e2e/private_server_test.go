package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

func TestAUserWithNoNameAndNoHomeStartsAPrivateServerAndAWorker(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can take a uid that has no name")
	}
	t.Parallel()
	const uid = 54329
	u := newUser(t)
	u.spawn("cp", u.binary, "reprise").exits(0)
	u.spawn("cp", testenv.Guest(t), "reprise-guest").exits(0)
	u.must(os.Chmod(filepath.Dir(u.dir), 0o755))
	u.must(os.Chown(u.dir, uid, uid))
	u.binary, u.credential = u.path("reprise"), &syscall.Credential{Uid: uid, Gid: uid}
	u.env = []string{"PATH=/usr/bin:/bin", "HOME=/", "TMPDIR=" + u.dir, "REPRISE_BACKEND=container"}

	u.run(2, "temporal .").says("new or empty")
	server := u.start("temporal job --advertise 127.0.0.1")
	var address []byte
	server.until("it is ready", func() bool {
		address, _ = os.ReadFile(u.path("job/address"))
		return len(address) > 0
	})
	public := " --temporal " + string(address) + " --temporal-ca job/key.pem"
	u.run(1, "worker"+public).says("cannot reach Temporal")
	worker := u.start("worker" + public + " --temporal-cert job/key.pem --temporal-key job/key.pem")
	worker.until("it has joined", func() bool { return strings.Contains(worker.stderr.String(), "waiting for work") })
	u.must(server.cmd.Process.Signal(syscall.SIGTERM))
	server.exits(0)
	if left, _ := os.ReadDir(u.path("job")); len(left) > 0 {
		t.Errorf("the server has left %v", left)
	}
}
