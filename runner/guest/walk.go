package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A walk holds a descriptor and a path for each level. These bounds keep a task from using up the
// guest's descriptors and memory that way.
const maxDepth, maxPath = 8192, 64 << 10

var errTooDeep = fmt.Errorf("folders are nested more than %d deep, or a path is over %d bytes long", maxDepth, maxPath)

// entry is a file, folder or link that a walk has reached. It is opened as Name() in dir, which works
// however long its path is. dir is closed when the walk leaves it.
type entry struct {
	fs.FileInfo
	dir *os.Root
	// path is relative to the folder in which the walk began.
	path string
}

// Uname and Gname keep tar.FileInfoHeader from reading /etc/passwd, which the task may have replaced with a pipe.
func (entry) Uname() (string, error) { return "", nil }
func (entry) Gname() (string, error) { return "", nil }

// walk visits the last element of name in dir, and all below it, parents first and without following
// links. It skips what vanishes meanwhile. It also skips what is too deep, and then returns errTooDeep
// after visiting the rest.
func walk(dir *os.Root, name string, visit func(entry) error) (tooDeep error) {
	if strings.Count(name, "/") > maxDepth || len(name) > maxPath {
		return errTooDeep
	}
	info, err := dir.Lstat(path.Base(name))
	if err != nil {
		return nil
	}
	if err := visit(entry{info, dir, name}); err != nil || !info.IsDir() {
		return err
	}
	children, err := readNames(dir, info.Name())
	if len(children) > 0 && name != "." {
		if dir, err = dir.OpenRoot(info.Name()); err == nil {
			defer func() { _ = dir.Close() }()
		}
	}
	if errors.Is(err, unix.EMFILE) {
		return errTooDeep
	} else if dir == nil {
		return nil
	}
	for _, child := range children {
		if err := walk(dir, path.Join(name, child), visit); err == errTooDeep {
			tooDeep = err
		} else if err != nil {
			return err
		}
	}
	return tooDeep
}

// readNames returns the sorted names in a folder of dir.
func readNames(dir *os.Root, name string) ([]string, error) {
	// Given the last flag, package os does not set and clear it around a vain attempt to poll the folder.
	folder, err := dir.OpenFile(name, unix.O_DIRECTORY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = folder.Close() }()
	names, err := folder.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

// walkPath walks from a clean, absolute path. The entries' paths begin with its last element.
func walkPath(name string, visit func(entry) error) error {
	dir, err := os.OpenRoot(path.Dir(name))
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return walk(dir, path.Base(name), visit)
}

// withShortPath calls do with a path that names the same file and that the kernel accepts, however
// long name is. The folders above a long name must exist.
func withShortPath(name string, do func(short string) error) error {
	if len(name) < unix.PathMax/4 {
		return do(name)
	}
	cut := strings.LastIndexByte(name[:min(len(name), unix.PathMax)], '/')
	if cut < unix.PathMax/8 { // An element is too long, as the kernel will say.
		return do(name)
	}
	dir, err := os.OpenFile(name[:cut], unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return withShortPath(fmt.Sprint("/proc/self/fd/", dir.Fd(), name[cut:]), do)
}
