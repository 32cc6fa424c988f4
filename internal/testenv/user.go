package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// nobody is the id of the ordinary user.
const nobody = 65534

// AsOrdinaryUser runs this test binary's tests that match pattern again as a user who is not root.
// It skips if this process is not root, since all its tests then run that way already.
func AsOrdinaryUser(t *testing.T, pattern string) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("not root: the other tests run as an ordinary user")
	}
	// The user's cache is kept between runs, since its copy of the host's folders is slow to make.
	home := filepath.Join(os.TempDir(), "reprise-test-nobody")
	bin, err := os.MkdirTemp("", "reprise-test-bin")
	Must(t, err)
	defer func() { _ = os.RemoveAll(bin) }()
	Must(t, os.MkdirAll(home, 0o700))
	self, err := os.Executable()
	Must(t, err)
	Must(t, os.Lchown(home, nobody, nobody))
	Must(t, os.Chmod(bin, 0o755))
	test, guest := filepath.Join(bin, "test"), filepath.Join(bin, "reprise-guest")
	for to, from := range map[string]string{test: self, guest: Guest(t)} {
		program, err := os.ReadFile(from)
		Must(t, err)
		Must(t, os.WriteFile(to, program, 0o755))
	}
	cmd := exec.CommandContext(t.Context(), test, "-test.v", "-test.run="+pattern)
	cmd.Dir, cmd.SysProcAttr = home, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	cmd.Env = append(os.Environ(), "HOME="+home, "XDG_CACHE_HOME="+home, "REPRISE_GUEST="+guest, "TMPDIR=")
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Errorf("as an ordinary user: %v\n%s", err, out)
	}
}
