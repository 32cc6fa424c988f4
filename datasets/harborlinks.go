package datasets

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/reprise/reprise/datasets/taskfiles"
)

// maxLinkedFiles bounds one folder of a task's with its links followed, since a few links can stand for any number of files.
const maxLinkedFiles = 1_000_000

// side says which of a task's folders a file is in.
type side int

const (
	// hidden is tests/ and solution/, given is a stage's workdir/, and built is environment/. The last two reach the policy.
	hidden side = iota
	given
	built
)

// linkWalk sorts the symbolic links of one task.
//
// A link that stays in the folder that is being copied is kept as a link, and so is one in environment/ to an absolute
// path, which is the image's. Any other is followed: it stands for what it leads to, which must be in the dataset.
type linkWalk struct {
	*Folders
	// task is the task's folder, and roots are those that count as its dataset's. None has a link in it.
	task  string
	roots []string
	// open lists the folders that are being walked.
	open []string
}

// walked is what was found in one folder, and in all that its links lead to.
type walked struct {
	links taskfiles.Links
	files int
}

type walkKey struct {
	dir  string
	side side
}

// links returns those of a task that are followed, and refuses any that would carry a host's files into a sandbox or a prompt.
func (f *Folders) links(task string) (taskfiles.Links, error) {
	w := &linkWalk{Folders: f, task: task, roots: f.rootsOf(task)}
	found := &walked{links: taskfiles.Links{}}
	for _, name := range []string{taskFile, instructionFile, "tests", "solution", stagesDir, "environment"} {
		if err := w.outline(found, filepath.Join(task, name), name); err != nil {
			return nil, err
		}
	}
	if len(found.links) == 0 {
		return nil, nil
	}
	return found.links, w.checkHidden(found.links)
}

// outline follows every link down to the folders that are copied. file is where name is on this host.
func (w *linkWalk) outline(found *walked, file, name string) error {
	info, err := os.Lstat(file)
	if err == nil && info.Mode().Type() == fs.ModeSymlink {
		target, err := w.resolve(file, name)
		if base := path.Base(name); err == nil && !w.stored && (base == "environment" || base == "workdir") {
			err = w.checkShown(target, name)
		}
		if err != nil {
			return err
		}
		found.links[file], file = target, target
	}
	if info, err := os.Stat(file); err != nil || !info.IsDir() {
		return nil // Whoever needs the file reports it.
	}
	switch depth := strings.Count(name, "/"); {
	case name == "environment":
		return errors.Join(w.checkRecipe(file, name), w.folder(found, file, name, built))
	case depth == 2 && path.Base(name) == "workdir":
		return w.folder(found, file, name, given)
	case depth == 2 || !taskfiles.Within(name, stagesDir):
		return w.folder(found, file, name, hidden)
	}
	entries, err := os.ReadDir(file)
	for _, entry := range entries {
		if err := w.outline(found, filepath.Join(file, entry.Name()), path.Join(name, entry.Name())); err != nil {
			return err
		}
	}
	return err
}

// checkRecipe is for the files of environment/ that the host reads, where no link can mean a path in the image.
func (w *linkWalk) checkRecipe(dir, name string) error {
	for _, base := range []string{"Dockerfile", ".dockerignore", "Dockerfile.dockerignore"} {
		if _, err := os.Readlink(filepath.Join(dir, base)); err == nil && !w.stored {
			if _, err := w.resolve(filepath.Join(dir, base), path.Join(name, base)); err != nil {
				return err
			}
		}
	}
	return nil
}

// folder walks a folder that is copied as a whole, unless another task has had it walked.
func (w *linkWalk) folder(found *walked, dir, name string, side side) error {
	if slices.Contains(w.open, dir) {
		return fmt.Errorf("%s is a link that loops", name)
	}
	key, isOwn := walkKey{dir, side}, taskfiles.Within(dir, w.task)
	own := w.walked[key]
	if own == nil || isOwn {
		own, w.open = &walked{links: taskfiles.Links{}}, append(w.open, dir)
		err := fs.WalkDir(taskfiles.Dir(dir), ".", func(below string, entry fs.DirEntry, err error) error {
			switch own.files++; {
			case err != nil && side == built: // A .dockerignore may leave it out.
				return nil
			case err != nil:
				return err
			case own.files > maxLinkedFiles && len(own.links) > 0:
				return fmt.Errorf("%s holds more than %d files with its links followed", name, maxLinkedFiles)
			case entry.Type() == fs.ModeSymlink:
				return w.link(own, dir, below, path.Join(name, below), side)
			}
			return nil
		})
		if w.open = w.open[:len(w.open)-1]; err != nil {
			return err
		}
		if !isOwn {
			w.walked[key] = own
		}
	}
	found.files += own.files
	maps.Copy(found.links, own.links)
	return nil
}

// link sorts the one at the path below in dir.
func (w *linkWalk) link(found *walked, dir, below, name string, side side) error {
	file := filepath.Join(dir, below)
	text, err := os.Readlink(file)
	if err != nil {
		return err
	}
	isAbsolute := filepath.IsAbs(text)
	stays := !isAbsolute && filepath.IsLocal(filepath.Join(filepath.Dir(below), text))
	// Such as ../tests, which in a sandbox is the /tests that only the verifier has.
	namesOwn := side != hidden && !isAbsolute && taskfiles.Within(file, w.task) && isHiddenPart(filepath.Join(filepath.Dir(file), text), w.task)
	if namesOwn || stays && (side == built || taskfiles.Within(file, filepath.Join(filepath.Dir(file), text))) {
		return nil
	}
	target, err := w.resolve(file, name)
	if err == nil && !stays && side != hidden {
		err = w.checkShown(target, name)
	}
	switch {
	case side == built && err != nil && (w.stored || isAbsolute && !w.inDataset(filepath.Clean(text)) && target == ""):
		return nil
	case err != nil || stays:
		return err
	}
	found.links[file] = target
	if info, err := os.Stat(target); err != nil || !info.IsDir() {
		return err
	}
	return w.folder(found, target, name, side)
}

// resolve returns where a link ends, if a task may have that.
func (w *linkWalk) resolve(file, name string) (string, error) {
	text, _ := os.Readlink(file)
	refuse := func(why string) (string, error) {
		return "", fmt.Errorf("%s is a link to %s, which %s", name, text, why)
	}
	info, err := os.Stat(file)
	if errors.Is(err, syscall.ELOOP) {
		return refuse("loops")
	} else if errors.Is(err, fs.ErrNotExist) {
		return refuse("does not exist")
	} else if err != nil {
		return refuse("cannot be read: " + errors.Unwrap(err).Error())
	}
	target, err := filepath.EvalSymlinks(file)
	switch {
	case err != nil:
		return "", err
	case taskfiles.Within(file, target) || taskfiles.Within(w.task, target):
		return refuse("holds the link itself, and so loops")
	case !w.inDataset(target) && len(w.roots) == 0:
		return refuse("is outside the task's folder. If the task shares it with a dataset, name the dataset's folder, and the task with --tasks")
	case !w.inDataset(target):
		return refuse("is outside the dataset's folder")
	case !taskfiles.Within(target, w.task) && slices.ContainsFunc(w.roots, func(root string) bool { return taskfiles.Within(target, root+"/.git") }):
		return refuse("is part of the dataset's Git repository")
	case !info.IsDir() && !info.Mode().IsRegular():
		return refuse("is not a file or a folder")
	}
	return target, nil
}

func (w *linkWalk) inDataset(name string) bool {
	return taskfiles.Within(name, w.task) || slices.ContainsFunc(w.roots, func(root string) bool { return taskfiles.Within(name, root) })
}

// isHiddenPart reports whether a path is a task's folder, or in a part of it that the policy is not given.
func isHiddenPart(name, task string) bool {
	rest, isBelow := strings.CutPrefix(name, task+"/")
	parts := strings.Split(rest, "/")
	isWorkdir := len(parts) > 2 && parts[2] == "workdir"
	return name == task || isBelow && (parts[0] == "tests" || parts[0] == "solution" || parts[0] == stagesDir && !isWorkdir)
}

// checkShown refuses a link that would give the policy the tests or the solution in any task's folder.
func (w *linkWalk) checkShown(target, name string) error {
	for dir := target; w.inDataset(dir) && !slices.Contains(w.roots, dir); dir = filepath.Dir(dir) {
		if isHiddenPart(target, dir) && isWholeTask(dir) {
			return fmt.Errorf("%s is a link that would show the policy the tests or the solution of task %q; put what is shared in a folder of its own", name, filepath.Base(dir))
		}
	}
	return nil
}

// checkHidden refuses a linked folder that reaches the policy, if the task's verifier or solution is among what it holds.
func (w *linkWalk) checkHidden(links taskfiles.Links) error {
	files := taskfiles.Linked{Dir: w.task, Links: links}
	stages, _ := fs.ReadDir(files, stagesDir) // Most tasks have none.
	shown, scripts := []string{"environment"}, []string{"tests/test.sh", "solution/solve.sh"}
	for _, stage := range stages {
		dir := path.Join(stagesDir, stage.Name())
		shown, scripts = append(shown, dir+"/workdir"), append(scripts, dir+"/tests/test.sh", dir+"/solution/solve.sh")
	}
	places := map[string]string{}
	for _, script := range scripts {
		if place, err := filepath.EvalSymlinks(filepath.Join(w.task, script)); err == nil {
			places[script] = place
		}
	}
	for _, name := range shown {
		top := links.Path(w.task, name)
		folders := slices.Collect(maps.Values(links.Below(top)))
		if top != filepath.Join(w.task, name) {
			folders = append(folders, top)
		}
		for _, script := range scripts {
			for _, folder := range folders {
				if place := places[script]; place != folder && taskfiles.Within(place, folder) && !w.stored {
					return fmt.Errorf("%s/ links to the folder %s, which holds the task's %s; move one of them, so that the policy cannot read it", name, folder, script)
				}
			}
		}
	}
	return nil
}
