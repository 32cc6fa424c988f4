package emulator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/reprise/reprise/internal/testenv"
)

// programsDir is first on the host's PATH. It is outside the system folders, to keep the image "host" small.
const programsDir = "/programs"

// Installed returns the path that one of Host.Programs has on the emulated host.
func Installed(program string) string { return filepath.Join(programsDir, filepath.Base(program)) }

// makeDisk makes the host's root file system as the file "disk" in dir, and returns the variables
// that say what is where.
func (h Host) makeDisk(ctx context.Context, dir string) (env []string, err error) {
	root := filepath.Join(dir, "root")
	mkfs, err := exec.LookPath("mkfs.ext4")
	if err != nil {
		mkfs = "/sbin/mkfs.ext4" // An ordinary user's PATH lacks it.
	}
	if err := errors.Join(testenv.BuildImage(root), testenv.BuildImage(filepath.Join(root, "image"))); err != nil {
		return nil, err
	}
	for _, program := range append([]string{mkfs, "ldd"}, h.Programs...) {
		if err := addProgram(ctx, root, program); err != nil {
			return nil, err
		}
	}
	for to, from := range h.Files {
		if err := copyInto(ctx, root, from, to); err != nil {
			return nil, err
		}
	}
	name, err := h.Kernel.Export(filepath.Join(root, "kernel"))
	if err != nil {
		return nil, err
	}
	err = command(ctx, "chmod", "-R", "a+rX", root) // For jobs of an ordinary user, whatever our umask.
	if err == nil {
		err = command(ctx, mkfs, "-q", "-O", "^has_journal,^metadata_csum", "-E", "root_owner=0:0", "-d", root, filepath.Join(dir, "disk"), "16G")
	}
	return []string{"PATH=" + programsDir + ":/usr/bin:/bin", "REPRISE_KERNEL=/kernel/" + name, "REPRISE_TEST_IMAGE=/image"}, err
}

func addProgram(ctx context.Context, root, program string) error {
	path, err := exec.LookPath(program)
	if err != nil {
		return err
	}
	// ldd fails for a static program or a script, which need nothing more.
	listing, _ := exec.CommandContext(ctx, "ldd", path).Output()
	for library := range strings.FieldsSeq(string(listing)) {
		if _, err := os.Lstat(filepath.Join(root, library)); err == nil || !filepath.IsAbs(library) {
			continue
		}
		if err := copyInto(ctx, root, library, library); err != nil {
			return err
		}
	}
	return copyInto(ctx, root, path, Installed(program))
}

func copyInto(ctx context.Context, root, from, to string) error {
	to = filepath.Join(root, to)
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	return command(ctx, "cp", "-RLT", "--preserve=timestamps", from, to)
}

func command(ctx context.Context, name string, args ...string) error {
	if out, err := exec.CommandContext(ctx, name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", name, err, out)
	}
	return nil
}
