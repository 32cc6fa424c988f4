package firecracker

import (
	"debug/elf"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"

	"golang.org/x/sys/unix"
)

// Each jail has a user to itself, drawn from a range that distributions leave unassigned.
const firstJailUser, jailUsers = 0x7000_0000, 0x0f00_0000

// librariesDir holds our copies of Backend.libraries, and programCopy is that of firecracker.
// The jailer names the folder of its jails after the program, so this one's name is fixed.
const (
	librariesDir = "libraries"
	programCopy  = librariesDir + "/" + monitorsDir
)

// prepareJails checks that jails can be made, and finds what they need.
func (b *Backend) prepareJails() error {
	var stat unix.Statfs_t
	if unix.Statfs(b.work.Path, &stat) == nil && stat.Flags&(unix.ST_NODEV|unix.ST_NOEXEC) != 0 {
		return fmt.Errorf("the jailer cannot use %s, which is mounted nodev or noexec: set REPRISE_CACHE to a folder on another file system, or run as an ordinary user",
			filepath.Dir(b.work.Path))
	}
	var err error
	if b.libraries, err = sharedLibraries(b.firecracker); err != nil {
		return err
	}
	return b.copyPrograms()
}

// copyPrograms copies what jails need to where they can link to it, unless it is there. The copies
// also keep an upgrade of the installed files away from a backend that is running.
func (b *Backend) copyPrograms() error {
	b.copyMu.Lock()
	defer b.copyMu.Unlock()
	err := copyProgram(b.firecracker, filepath.Join(b.work.Path, programCopy))
	for _, path := range b.libraries {
		err = errors.Join(err, copyProgram(path, filepath.Join(b.work.Path, librariesDir, path)))
	}
	return err
}

// sharedLibraries returns none for a static program, as Firecracker's releases are.
func sharedLibraries(program string) (paths []string, err error) {
	file, err := elf.Open(program)
	if err != nil {
		return nil, fmt.Errorf("the jailer needs %s to be Firecracker itself: %w", program, err)
	}
	defer func() { _ = file.Close() }()
	if file.Section(".interp") == nil {
		return nil, nil
	}
	out, err := exec.Command("ldd", program).Output()
	if err != nil {
		return nil, fmt.Errorf("%s is linked dynamically, and ldd cannot list its libraries for the jail (%w): install a static release", program, err)
	}
	for _, match := range regexp.MustCompile(`(/\S+) (?:=> \S+ )?\(0x`).FindAllSubmatch(out, -1) {
		paths = append(paths, string(match[1]))
	}
	return paths, nil
}

func copyProgram(from, to string) error {
	if _, err := os.Stat(to); err == nil {
		return nil
	}
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(filepath.Dir(to), 0o700), os.WriteFile(to, data, 0o555), os.Chmod(to, 0o555))
}

// jail gives v a user and its libraries, and returns the command line that precedes Firecracker's own.
func (b *Backend) jail(v *vmm) ([]string, error) {
	if err := b.copyPrograms(); err != nil { // The cache may have been deleted.
		return nil, err
	}
	v.user = firstJailUser + rand.IntN(jailUsers)
	for _, path := range b.libraries {
		err := os.MkdirAll(v.path(filepath.Dir(path)), 0o755)
		for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
			err = errors.Join(err, os.Chmod(v.path(dir), 0o755)) // Whatever our umask is.
		}
		if err := errors.Join(err, v.share(filepath.Join(b.work.Path, librariesDir, path), path)); err != nil {
			return nil, err
		}
	}
	user := strconv.Itoa(v.user)
	return []string{
		b.jailer, "--id", filepath.Base(v.dir), "--uid", user, "--gid", user,
		"--exec-file", filepath.Join(b.work.Path, programCopy), "--chroot-base-dir", b.work.Path, "--",
	}, nil
}

// share lets the monitor read a file under the given name, without copying it.
func (v *vmm) share(path, name string) error {
	if v.user == 0 {
		absolute, err := filepath.Abs(path)
		return errors.Join(err, os.Symlink(absolute, v.path(name)))
	}
	err := os.Link(path, v.path(name))
	if errors.Is(err, unix.EXDEV) {
		return fmt.Errorf("%w: jails must be on the same file system as the snapshot cache", err)
	}
	return err
}

// give makes a file in the monitor's folder the monitor's own.
func (v *vmm) give(name string) error {
	if v.user == 0 {
		return nil
	}
	return os.Lchown(v.path(name), v.user, v.user)
}
