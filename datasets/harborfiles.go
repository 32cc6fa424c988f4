package datasets

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets/taskfiles"
)

// stageFiles is a task's folder as one stage has it, with none of another stage's files. tests/ is the
// stage's laid over the task's, solution/ is the stage's or else the task's, and workdir/ is the stage's.
type stageFiles struct {
	task  taskfiles.Dir
	stage string
}

// places returns where in the task's folder a name may be, the place that wins first.
func (f stageFiles) places(name string) []string {
	top, _, _ := strings.Cut(path.Clean(name), "/")
	own := path.Join(stagesDir, f.stage, name)
	switch {
	case top == "tests":
		return []string{own, name}
	case top == "solution" && !exists(string(f.task), stagesDir, f.stage, top):
		return []string{name}
	}
	return []string{own}
}

// find returns the first of a name's places at which there is a file, or else the first.
func (f stageFiles) find(name string) string {
	places := f.places(name)
	for _, place := range places {
		if _, err := f.task.Lstat(place); err == nil {
			return place
		}
	}
	return places[0]
}

func (f stageFiles) Open(name string) (fs.File, error)      { return f.task.Open(f.find(name)) }
func (f stageFiles) Lstat(name string) (fs.FileInfo, error) { return f.task.Lstat(f.find(name)) }
func (f stageFiles) ReadLink(name string) (string, error)   { return f.task.ReadLink(f.find(name)) }

// ReadDir lists a folder in all of its places.
func (f stageFiles) ReadDir(name string) ([]fs.DirEntry, error) {
	first := f.find(name)
	entries, err := fs.ReadDir(f.task, first)
	if err != nil {
		return nil, err
	}
	for _, place := range f.places(name) {
		if info, err := fs.Stat(f.task, place); place == first || err != nil || !info.IsDir() {
			continue
		}
		below, err := fs.ReadDir(f.task, place)
		if err != nil {
			return nil, err
		}
		entries = append(entries, below...)
	}
	slices.SortStableFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return slices.CompactFunc(entries, func(a, b fs.DirEntry) bool { return a.Name() == b.Name() }), nil
}
