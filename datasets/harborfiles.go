package datasets

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets/taskfiles"
)

// Folder returns all of the task's folder, with its Links followed.
func (a *Interactive) Folder() taskfiles.Linked { return taskfiles.Linked{Dir: a.Dir, Links: a.Links} }

// files returns the task's folder as its sandboxes get it.
func (a *Interactive) files() fs.FS {
	if a.Stage == "" && a.ignored == nil {
		return a.Folder()
	}
	return givenFiles{a.Folder(), a.Stage, a.ignored}
}

// givenFiles is a task's folder without what its ignoreFiles leave out. For a stage it has none of another
// stage's files: tests/ is the stage's laid over the task's, solution/ is the stage's or else the task's, and
// workdir/ is the stage's.
type givenFiles struct {
	task    taskfiles.Linked
	stage   string
	ignored map[string]bool
}

// places returns where in the task's folder a name may be, the place that wins first.
func (f givenFiles) places(name string) []string {
	name = path.Clean(name)
	top, _, _ := strings.Cut(name, "/")
	places := []string{path.Join(stagesDir, f.stage, name)}
	switch {
	case f.stage == "", top == "solution" && !exists(f.task.Dir, stagesDir, f.stage, top):
		places = []string{name}
	case top == "tests":
		places = append(places, name)
	}
	return slices.DeleteFunc(places, f.isIgnored)
}

func (f givenFiles) isIgnored(place string) bool {
	for ; place != "." && place != "/"; place = path.Dir(place) {
		if f.ignored[place] {
			return true
		}
	}
	return false
}

// atFirstPlace calls open with the first of a name's places at which there is a file.
func atFirstPlace[T any](f givenFiles, name string, open func(string) (T, error)) (none T, _ error) {
	for _, place := range f.places(name) {
		if _, err := f.task.Lstat(place); err == nil {
			return open(place)
		}
	}
	return none, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
}

func (f givenFiles) Open(name string) (fs.File, error) { return atFirstPlace(f, name, f.task.Open) }
func (f givenFiles) Lstat(name string) (fs.FileInfo, error) {
	return atFirstPlace(f, name, f.task.Lstat)
}
func (f givenFiles) ReadLink(name string) (string, error) {
	return atFirstPlace(f, name, f.task.ReadLink)
}

// ReadDir lists a folder in all of its places.
func (f givenFiles) ReadDir(name string) (entries []fs.DirEntry, err error) {
	if _, err := f.Lstat(name); err != nil {
		return nil, err
	}
	for _, place := range f.places(name) {
		if info, err := fs.Stat(f.task, place); err != nil || !info.IsDir() {
			continue
		}
		found, err := fs.ReadDir(f.task, place)
		if err != nil {
			return nil, err
		}
		entries = append(entries, slices.DeleteFunc(found, func(entry fs.DirEntry) bool { return f.ignored[path.Join(place, entry.Name())] })...)
	}
	slices.SortStableFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return slices.CompactFunc(entries, func(a, b fs.DirEntry) bool { return a.Name() == b.Name() }), nil
}
