package taskfiles

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// sharedDir holds, in a TaskArchive, what the tasks link to outside their own folders. Its dot keeps it from being a task.
const sharedDir = ".shared"

// TaskArchive writes task folders as a tar, from which they read as they do on this host. Whatever they share through
// their Links is in it once.
//
// It leaves out times and owners, so that a fresh checkout gives the same bytes. Runs store the digest of
// those bytes and compare it on a resume, so they must never change.
type TaskArchive struct {
	out *tar.Writer
	// shared lists what goes into sharedDir, each under its index. numbers finds that by what tells two apart.
	shared  []Linked
	numbers map[string]int
	// files has, by its path on this host, the name of each regular file that has been written.
	files map[string]string
}

// NewTaskArchive returns a TaskArchive, which must be closed.
func NewTaskArchive(w io.Writer) *TaskArchive {
	return &TaskArchive{out: tar.NewWriter(w), numbers: map[string]int{}, files: map[string]string{}}
}

// Add writes all of a task's folder but a top-level .git, under the given name.
func (a *TaskArchive) Add(task Linked, name string) error { return a.add(task, name, false) }

// Close writes what the tasks share.
func (a *TaskArchive) Close() error {
	if len(a.shared) > 0 {
		if err := a.out.WriteHeader(&tar.Header{Name: sharedDir, Typeflag: tar.TypeDir, Mode: 0o755}); err != nil {
			return err
		}
	}
	for i := 0; i < len(a.shared); i++ { // Each may add more.
		if err := a.add(a.shared[i], path.Join(sharedDir, strconv.Itoa(i)), true); err != nil {
			return fmt.Errorf("%s: %w", a.shared[i].Dir, err)
		}
	}
	return a.out.Close()
}

func (a *TaskArchive) add(from Linked, name string, isShared bool) error {
	return walk(Dir(from.Dir), ".", func(header *tar.Header, content io.Reader) error {
		if !isShared && header.Name == ".git" && header.Typeflag == tar.TypeDir {
			return fs.SkipDir
		}
		source := filepath.Join(from.Dir, header.Name)
		header.Name, header.ModTime = path.Join(name, header.Name), time.Time{}
		switch target := from.Links[source]; {
		case target != "" && !isShared && Within(target, from.Dir):
			if filepath.IsAbs(header.Linkname) || !Within(filepath.Join(filepath.Dir(source), header.Linkname), from.Dir) {
				header.Linkname = upFrom(header.Name) + path.Join(name, strings.TrimPrefix(target, from.Dir))
			}
		case target != "":
			header.Linkname = upFrom(header.Name) + a.share(Linked{target, from.Links.Below(target)})
		case isShared && a.files[source] != "":
			header.Typeflag, header.Linkname, header.Size, content = tar.TypeLink, a.files[source], 0, strings.NewReader("")
		case header.Typeflag == tar.TypeReg:
			a.files[source] = header.Name
		}
		return add(a.out, header, content)
	})
}

// upFrom returns the way from a link in the archive to its top.
func upFrom(name string) string { return strings.Repeat("../", strings.Count(name, "/")) }

// share returns the name in the archive of a link's target.
func (a *TaskArchive) share(target Linked) string {
	key := fmt.Sprintf("%q %q", target.Dir, target.Links)
	number, known := a.numbers[key]
	if !known {
		number = len(a.shared)
		a.numbers[key], a.shared = number, append(a.shared, target)
	}
	return path.Join(sharedDir, strconv.Itoa(number))
}
