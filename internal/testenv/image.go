package testenv

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const hostPython = "/usr/bin/python3"

// imagePrograms are copied into the test image if this host has them.
var imagePrograms = strings.Fields(`python3 bash sh grep sed tar gzip find xargs awk diff cmp ps kill
	[ base64 basename cat chgrp chmod chown cp cut date dd df dirname du echo env expr false getconf head hostname id install ln ls
	md5sum mkdir mkfifo mknod mktemp mv nice nohup nproc od printenv printf pwd readlink realpath rm rmdir seq setsid sha256sum
	sleep sort stat stty sync tac tail tee test timeout touch tr true truncate tty uname uniq wc whoami yes`)

var imageText = map[string]string{
	"etc/passwd": "root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
	"etc/group":  "root:x:0:\nuser:x:1000:\nnogroup:x:65534:\n",
	"etc/hosts":  "127.0.0.1 localhost\n",
}

// Image returns a small root file system with Python and a shell, as a folder: REPRISE_TEST_IMAGE,
// or else one that BuildImage made in the Cache.
func Image(t testing.TB) string {
	t.Helper()
	if dir := os.Getenv("REPRISE_TEST_IMAGE"); dir != "" {
		return dir
	}
	info, err := os.Stat(hostPython)
	if err != nil {
		Missing(t, "the test image needs Python: %v", err)
	}
	dir := filepath.Join(Cache(t), fmt.Sprintf("image-%d-%d", len(imagePrograms), info.ModTime().Unix()))
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), "image-draft-")
	Must(t, err)
	defer func() { _ = os.RemoveAll(draft) }()
	Must(t, BuildImage(draft))
	if err := os.Rename(draft, dir); err != nil && !errors.Is(err, fs.ErrExist) {
		t.Fatal(err)
	}
	return dir
}

// BuildImage fills dir with this host's Python and its standard library, a shell, the usual small
// programs, and the shared libraries of them all.
func BuildImage(dir string) error {
	b := &imageBuilder{dir: dir}
	for _, name := range strings.Fields(". dev etc home/user opt proc root run sys tmp usr/bin var/tmp workspace") {
		b.check(os.MkdirAll(filepath.Join(dir, name), 0o755))
	}
	b.check(os.Chmod(dir, 0o755))
	b.check(os.Chmod(filepath.Join(dir, "tmp"), 0o777|fs.ModeSticky))
	b.check(os.Chmod(filepath.Join(dir, "var/tmp"), 0o777|fs.ModeSticky))
	for name, text := range imageText {
		b.check(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	var linked []string
	for _, name := range imagePrograms {
		for _, path := range []string{"/usr/bin/" + name, "/bin/" + name} {
			if b.copy(path) {
				linked = append(linked, path)
			}
		}
	}
	linked = append(linked, b.copyStandardLibrary()...)
	// ldd fails for a script among its arguments, but lists the rest.
	out, _ := exec.Command("ldd", linked...).Output()
	libraries := regexp.MustCompile(`(/\S+) \(0x`).FindAllSubmatch(out, -1)
	if len(libraries) == 0 {
		b.check(errors.New("ldd found no shared libraries"))
	}
	for _, match := range libraries {
		b.copy(string(match[1]))
		// The C library loads this one when a thread exits.
		b.copy(filepath.Join(filepath.Dir(string(match[1])), "libgcc_s.so.1"))
	}
	return b.err
}

// imageBuilder copies the host's files to the same names under dir, and keeps the first error.
type imageBuilder struct {
	dir string
	err error
}

func (b *imageBuilder) check(err error) {
	if b.err == nil && err != nil {
		b.err = fmt.Errorf("building the test image: %w", err)
	}
}

// copyStandardLibrary returns the extension modules among what it copied.
func (b *imageBuilder) copyStandardLibrary() (modules []string) {
	out, err := exec.Command(hostPython, "-I", "-c", "import os; print(os.path.dirname(os.__file__))").Output()
	if b.check(err); err != nil {
		return nil
	}
	unwanted := strings.Fields("test tests idlelib tkinter turtledemo lib2to3 ensurepip pydoc_data site-packages")
	b.check(filepath.WalkDir(strings.TrimSpace(string(out)), func(path string, e fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case e.IsDir() && (slices.Contains(unwanted, e.Name()) || strings.HasPrefix(e.Name(), "config-")):
			return fs.SkipDir
		case !strings.HasPrefix(e.Name(), "_tkinter") && b.copy(path) && strings.HasSuffix(path, ".so"):
			modules = append(modules, path)
		}
		return nil
	}))
	return modules
}

// copy brings over path and every link on the way to it, and reports whether the host has it.
// Times are kept, or Python would not trust its compiled modules.
func (b *imageBuilder) copy(path string) bool {
	if _, err := os.Stat(path); err != nil || path == "/" {
		return err == nil
	}
	b.copy(filepath.Dir(path))
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	b.check(err)
	path = filepath.Join(parent, filepath.Base(path))
	target := filepath.Join(b.dir, path)
	if _, err := os.Lstat(target); err == nil {
		return true
	}
	info, err := os.Lstat(path)
	switch b.check(err); {
	case err != nil:
	case info.IsDir():
		b.check(os.Mkdir(target, 0o755))
	case info.Mode().IsRegular():
		data, err := os.ReadFile(path)
		b.check(err)
		b.check(os.WriteFile(target, data, info.Mode().Perm()))
		b.check(os.Chtimes(target, info.ModTime(), info.ModTime()))
	default:
		link, err := os.Readlink(path)
		b.check(err)
		b.check(os.Symlink(link, target))
		if !filepath.IsAbs(link) {
			link = filepath.Join(parent, link)
		}
		b.copy(link)
	}
	return true
}
