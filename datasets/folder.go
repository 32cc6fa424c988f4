package datasets

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// loadFolder reads one task's folder, or the tasks directly in a folder. It reports every task that it
// refuses, not only the first.
func (o Options) loadFolder(ctx context.Context, dir string, dirs []string) (*Dataset, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	set := &Dataset{Name: filepath.Base(absolute), Path: dir}
	var faults []error
	for _, dir := range dirs {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		format := folderFormat(dir)
		task, err := format.ReadFolder(dir, o.Stored)
		if absolute, _ := filepath.Abs(dir); task.ID == "" { // A task that cannot be read is still known by its folder.
			task.ID = filepath.Base(absolute)
		}
		task.Format, set.Positions = format.Name, append(set.Positions, Identity{ID: task.ID})
		if o.tolerates(task.ID, err) {
			set.Skipped = append(set.Skipped, Skipped{ID: task.ID, Reason: err.Error(), Fault: err})
		} else {
			set.Tasks, faults = append(set.Tasks, task), append(faults, err)
		}
	}
	if err := errors.Join(faults...); err != nil {
		return nil, err
	}
	return set, nil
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
	// A folder whose subfolders are tasks is one itself only if it has a task.toml.
	if exists(dir, taskFile) || len(dirs) == 0 && folderFormat(dir) != nil {
		return []string{dir}, nil
	}
	return dirs, nil
}

func exists(parts ...string) bool {
	_, err := os.Stat(filepath.Join(parts...))
	return err == nil
}
