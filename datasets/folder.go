package datasets

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets/taskfiles"
)

// Folders is the reading of one dataset's task folders, and holds what they have in common.
type Folders struct {
	// stored says that a run has stored the tasks already, so that they have to open.
	stored bool
	// root is the dataset's folder without links. It is empty if a task was named by itself.
	root string
	// isDataset remembers the answers of holdsDataset, walked the folders that tasks link to, and sums their large files.
	isDataset map[string]bool
	walked    map[walkKey]*walked
	sums      map[string][]byte
}

func newFolders(dir string, tasks []string, stored bool) (f *Folders, err error) {
	f = &Folders{stored: stored, isDataset: map[string]bool{}, walked: map[walkKey]*walked{}, sums: map[string][]byte{}}
	if len(tasks) != 1 || tasks[0] != dir {
		f.root, err = realPath(dir)
	}
	return f, err
}

func realPath(name string) (string, error) {
	absolute, err := filepath.Abs(name)
	if err == nil {
		absolute, err = filepath.EvalSymlinks(absolute)
	}
	if err != nil {
		return "", pathError(name, err)
	}
	return absolute, nil
}

// rootsOf returns the folders that a task's links may lead into: the dataset's, and the one that the task itself
// lies in if that is a dataset's too.
func (f *Folders) rootsOf(task string) (roots []string) {
	if f.root != "" {
		roots = append(roots, f.root)
	}
	parent := filepath.Dir(task)
	if parent == f.root {
		return roots
	}
	if _, known := f.isDataset[parent]; !known {
		f.isDataset[parent] = holdsDataset(parent)
	}
	if f.isDataset[parent] {
		roots = append(roots, parent)
	}
	return roots
}

// holdsDataset reports whether a folder that the user has not named can be taken for a dataset's. It must have
// several tasks, and not be where all kinds of files are kept: a home, a folder above one, or one like /tmp.
func holdsDataset(dir string) bool {
	home, _ := os.UserHomeDir() // There may be none.
	if home, err := filepath.EvalSymlinks(home); dir == "/" || err == nil && taskfiles.Within(home, dir) {
		return false
	}
	if info, err := os.Stat(dir); err != nil || info.Mode()&fs.ModeSticky != 0 {
		return false
	}
	entries, _ := os.ReadDir(dir) // A folder that cannot be listed has none.
	return len(slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return !isWholeTask(filepath.Join(dir, entry.Name())) })) > 1
}

// readFolders is read for one task's folder, or the tasks directly in a folder. It reports every task that it
// refuses, not only the first.
func (o Options) readFolders(ctx context.Context, source Source, room int) (*Dataset, *Index, error) {
	absolute, err := filepath.Abs(source.Path)
	if err != nil {
		return nil, nil, err
	}
	source.Name = filepath.Base(absolute)
	folders, err := newFolders(source.Path, source.tasks, o.Stored)
	if err != nil {
		return nil, nil, err
	}
	c := o.newCollector(source, room)
	c.index.spooled.unpackable = map[int]*Task{}
	var faults []error
	for _, dir := range source.tasks {
		format := folderFormat(dir)
		task, err := format.ReadFolder(dir, folders)
		if absolute, _ := filepath.Abs(dir); task.ID == "" { // A task that cannot be read is still known by its folder.
			task.ID = filepath.Base(absolute)
		}
		task.Format = format.Name
		switch identity := (Identity{ID: task.ID}); {
		case err == nil:
			const perTask = 2 << 10
			c.count(&task, identity, perTask*len(task.interactives())+len(task.Prompt))
			err = c.index.spooled.addFolder(identity, &task)
		case o.tolerates(task.ID, err):
			c.index.Skipped = append(c.index.Skipped, Skipped{ID: task.ID, Reason: err.Error(), Fault: err})
			c.count(nil, identity, 0)
			err = c.index.spooled.addFolder(identity, nil)
		default:
			faults, err = append(faults, err), nil
		}
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return nil, nil, err
		}
	}
	if err := errors.Join(faults...); err != nil {
		return nil, nil, err
	}
	return c.set, c.finish(), nil
}

// taskFolders returns none for a folder that is not a task and has none directly in it.
func taskFolders(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, pathError(dir, err)
	}
	var dirs []string
	for _, entry := range entries {
		if sub := filepath.Join(dir, entry.Name()); !strings.HasPrefix(entry.Name(), ".") && folderFormat(sub) != nil {
			dirs = append(dirs, sub)
		}
	}
	// A folder may hold the task.toml or the instruction.md that tasks link to, and be no task for that.
	lenders := map[string]bool{}
	for _, sub := range dirs {
		for _, name := range []string{taskFile, instructionFile} {
			if _, err := os.Readlink(filepath.Join(sub, name)); err == nil && isWholeTask(sub) {
				target, _ := realPath(filepath.Join(sub, name)) // The task is refused for it.
				lenders[filepath.Dir(target)] = true
			}
		}
	}
	lends := func(dir string) bool {
		real, _ := realPath(dir) // It has been found.
		return lenders[real]
	}
	if len(lenders) > 0 {
		dirs = slices.DeleteFunc(dirs, func(sub string) bool { return lends(sub) && !isWholeTask(sub) })
	}
	// Otherwise a folder whose subfolders are tasks is one itself only if it has a task.toml.
	if exists(dir, taskFile) && !lends(dir) || len(dirs) == 0 && folderFormat(dir) != nil {
		return []string{dir}, nil
	}
	return dirs, nil
}

// isWholeTask reports whether a folder has all that a task needs, sound or not.
func isWholeTask(dir string) bool {
	if info, err := os.Stat(filepath.Join(dir, taskFile)); err != nil || !info.Mode().IsRegular() || info.Size() > 1<<20 {
		return false
	}
	config, _ := os.ReadFile(filepath.Join(dir, taskFile)) // Whoever reads the task reports it.
	isGraded := exists(dir, "tests") || bytes.Contains(config, []byte("rubric")) || bytes.Contains(config, []byte("verifier.environment]"))
	return exists(dir, stagesDir) || exists(dir, instructionFile) && isGraded
}

// hasEntry is exists for a file that may be a broken link.
func hasEntry(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil
}

func exists(parts ...string) bool {
	_, err := os.Stat(filepath.Join(parts...))
	return err == nil
}
