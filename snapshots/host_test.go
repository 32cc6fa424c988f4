package snapshots

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/snapshots/hostfs"
)

func smallHost(t *testing.T) string {
	root := files{
		"bin": "->usr/bin", "usr/bin/tool": "tool", "usr/bin/old": "old", "usr/share/private": "secret", "sbin/init": "init",
		"var/lib/dpkg/status": "tool 1", "home/me/notes": "secret",
		"etc/os-release": "ID=test", "etc/ssl/certs/ca.pem": "ca", "etc/ssl/certs/closed.pem": "secret", "etc/ssl/private/k": "secret",
		"etc/shadow": "secret", "etc/passwd": "secret", "etc/pip.conf": "secret", "etc/machine-id": "secret", "etc/hostname": "secret",
		"etc/java-17/management/jmxremote.password": "secret", "etc/maven/settings.xml": "secret", "etc/resolv.conf": "secret",
	}.write(t, t.TempDir())
	check(t, os.Chmod(root+"/usr/share/private", 0o640))
	check(t, os.Chmod(root+"/etc/ssl/certs/closed.pem", 0o640))
	return root
}

func hostOn(t *testing.T, root string, hidden ...string) (*Store, *Image) {
	s := open(t, t.TempDir())
	s.hostRoot, s.scanner = root, hostfs.NewScanner(root, t.TempDir()+"/digests")
	s = s.WithHost(hostfs.View{Hidden: hidden, Since: time.Now(), Boot: hostfs.NewView().Boot})
	return s, got(s.Image(t.Context(), "host"))
}

func TestHostShowsSystemFoldersAndNoSecrets(t *testing.T) {
	root := smallHost(t)
	files{"usr/src/app/solve.sh": "secret"}.write(t, root)
	s, img := hostOn(t, root, "/usr/src/app", "/usr/runs")
	tree := got(s.Tree(t.Context(), img))
	expect(t, tree.Top, files{"bin": "->usr/bin", "usr": "", "etc/ssl/certs/ca.pem": "ca", "etc/hostname": "sandbox\n", "workspace": ""})
	if len(tree.Under) != 2 || !slices.Equal(tree.Under["usr"][1:], []string{root + "/usr"}) || len(tree.Under["sbin"]) != 1 {
		t.Fatalf("under: %v", tree.Under)
	}
	for _, name := range []string{"share/private", "src/app", "runs"} {
		if mode := got(os.Lstat(tree.Under["usr"][0] + "/" + name)).Mode(); mode&os.ModeCharDevice == 0 {
			t.Errorf("%s has no whiteout: %v", name, mode)
		}
	}
	if _, err := got(s.index(img)).Stat("usr/src/app/solve.sh"); err == nil {
		t.Error("COPY --from=host can read a hidden file")
	}
	disks := got(s.Disks(t.Context(), img))
	for _, disk := range []string{disks.Top, disks.Host} {
		if strings.Contains(string(got(os.ReadFile(disk))), "secret") {
			t.Errorf("%s holds a secret", disk)
		}
	}
}

func TestFingerprintTellsHostsApartByAllThatShows(t *testing.T) {
	_, first := hostOn(t, smallHost(t))
	for name, same := range map[string]bool{
		"etc/hostname": true, "home/me/more": true, "usr/bin/__pycache__/x": true, "usr/share/private": true,
		"etc/os-release": false, "usr/bin/tool": false, "usr/local/lib/python3.12/dist-packages/x/y": false,
	} {
		root := smallHost(t)
		check(t, os.MkdirAll(filepath.Dir(root+"/"+name), 0o755))
		check(t, os.WriteFile(root+"/"+name, []byte("loot"), 0o644)) // It is as long as "tool".
		_, img := hostOn(t, root)
		if (img.Recipe == first.Recipe) != same || (img.Digest == first.Digest) != same {
			t.Errorf("a change to %s: same is %t", name, !same)
		}
	}
}

func TestAHostThatChangesUnderAnImageIsNoticed(t *testing.T) {
	packaged := time.Unix(1_700_000_000, 0)
	for name, change := range map[string]func(usr string) error{
		"added":   func(usr string) error { return os.WriteFile(usr+"/bin/new", nil, 0o644) },
		"deleted": func(usr string) error { return os.Remove(usr + "/bin/old") },
		"closed":  func(usr string) error { return os.Chmod(usr+"/bin/old", 0o600) },
		"edited, with the same size and time": func(usr string) error {
			return errors.Join(os.WriteFile(usr+"/bin/tool", []byte("loot"), 0o644), os.Chtimes(usr+"/bin/tool", packaged, packaged))
		},
	} {
		root := smallHost(t)
		check(t, os.Chtimes(root+"/usr/bin/tool", packaged, packaged))
		s, img := hostOn(t, root)
		check(t, os.WriteFile(root+"/usr/share/private", []byte("a log's next line"), 0o640))
		check(t, s.CheckHost(t.Context(), img))
		for since := s.host.view.Since; !got(os.Stat(root + "/usr/share/private")).ModTime().After(since); { // The files' clock ticks coarsely.
			check(t, os.WriteFile(root+"/usr/share/private", []byte("and the next"), 0o640))
		}
		check(t, change(root+"/usr"))
		if err := s.CheckHost(t.Context(), img); !errors.Is(err, ErrHostChanged) || got(s.Image(t.Context(), "host")).Recipe == img.Recipe {
			t.Errorf("a file that was %s: %v, or the same recipe", name, err)
		}
	}
}

// inspect checks a disk, and returns what debugfs says to a request.
func inspect(t *testing.T, disk, request string) string {
	if out, err := exec.Command(testenv.Tool(t, "e2fsck"), "-fn", disk).CombinedOutput(); err != nil {
		t.Errorf("e2fsck: %v\n%s", err, out)
	}
	return strings.Join(strings.Fields(string(got(exec.Command(testenv.Tool(t, "debugfs"), "-R", request, disk).Output()))), " ")
}

func TestLayersAboveTheHost(t *testing.T) {
	s, host := hostOn(t, smallHost(t))
	parent := top(t, s, host)
	img := got(s.Extend(t.Context(), Step{Image: host, Argv: []string{"install"}},
		layerOf(files{"usr/bin/.wh.old": "", "bin/new": "new", "etc/hosts": "edited", ".wh.sbin": ""})))
	tree := got(s.Tree(t.Context(), img))
	expect(t, tree.Top, files{"usr/bin/new": "new", "etc/hosts": "edited", "sbin": absent})
	expect(t, parent, files{"etc/hosts": etcOwn["hosts"]})
	if !os.SameFile(got(os.Stat(parent+"/etc/group")), got(os.Stat(tree.Top+"/etc/group"))) {
		t.Error("an unchanged file was copied")
	}
	if st := got(os.Lstat(tree.Top + "/usr/bin/old")).Sys().(*syscall.Stat_t); st.Mode&syscall.S_IFMT != syscall.S_IFCHR || st.Rdev != 0 {
		t.Errorf("the deleted file is %+v", st)
	}
	disks := got(s.Disks(t.Context(), img))
	if len(tree.Under) != 1 || !slices.Equal(disks.Under, []string{"usr"}) || disks.Host != got(s.Disks(t.Context(), host)).Host {
		t.Errorf("%v, %v", tree, disks)
	}
	for _, c := range [][3]string{
		{disks.Top, "stat /usr/bin/new", "User: 7 Group: 8"}, {disks.Top, "stat /usr/bin/old", "character special"},
		{disks.Top, "stat /tmp", "Mode: 01777"}, {disks.Host, "cat /usr/bin/tool", "tool"},
	} {
		if answer := inspect(t, c[0], c[1]); !strings.Contains(answer, c[2]) {
			t.Errorf("%s: %s", c[1], answer)
		}
	}
}

func TestAHostOfAnotherUserGetsOurFoldersAboveIt(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("giving a folder away takes root")
	}
	root := smallHost(t)
	check(t, os.Chown(root+"/usr", 1234, 1234))
	s, img := hostOn(t, root)
	under := got(s.Tree(t.Context(), img)).Under["usr"]
	if len(under) != 3 || under[2] != root+"/usr" {
		t.Fatalf("under /usr: %v", under)
	}
	expect(t, under[1], files{"bin": "", "bin/tool": absent})
}

func TestAsAnOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests already run as one")
	}
	dir := got(os.MkdirTemp("", "ordinary"))
	defer func() { check(t, os.RemoveAll(dir)) }()
	check(t, os.Chown(dir, 65534, 65534))
	check(t, os.WriteFile(dir+"/test", got(os.ReadFile(os.Args[0])), 0o755))
	cmd := exec.Command(dir+"/test", "-test.run=LayersAbove|Rebuilt|Collection|Archives|CopyForms")
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/usr/sbin:/bin:/sbin", "TMPDIR=" + dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestPythonRunsInTheTestImage(t *testing.T) {
	s := open(t, t.TempDir())
	img := got(s.Image(t.Context(), testenv.Image(t)))
	if answer := inspect(t, got(s.Disks(t.Context(), img)).Top, "ls /usr/bin"); !strings.Contains(answer, "python3") {
		t.Errorf("/usr/bin: %s", answer)
	}
	cmd := exec.Command("/bin/sh", "-c", "python3 -B -v -c 'import ctypes, decimal, hashlib, json, socket' 2>&1")
	cmd.Dir, cmd.Env = "/", img.Env
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: top(t, s, img)}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
	}
	out, err := cmd.Output()
	if err != nil || strings.Contains(string(out), "bytecode is stale") || !strings.Contains(string(out), filepath.Join("json", "__pycache__")) {
		t.Errorf("%v\n%s", err, out)
	}
}
