package datasets

import (
	"encoding/json"
	"reflect"

	"github.com/reprise/reprise/datasets/compose"
	"github.com/reprise/reprise/internal/textfile"
)

// packedTask is the task of a folder as a spool keeps it, with what the Task's own JSON leaves out.
type packedTask struct {
	Task        *Task
	Ignored     map[string]bool
	ComposeDirs []string
}

// addFolder takes the next position's task, which is nil if it is skipped. A task that would not come
// back from its JSON just as it is, such as one with an Exclusion, stays in memory.
func (s *spooledRows) addFolder(identity Identity, task *Task) error {
	if task == nil {
		return s.add(identity, textfile.Row{})
	}
	packed := packedTask{Task: task, Ignored: task.Interactive.ignored}
	for _, part := range task.interactives() {
		part.sums = nil
		for _, project := range part.projects() {
			packed.ComposeDirs = append(packed.ComposeDirs, project.Dir)
		}
	}
	data, _ := json.Marshal(packed) // If that fails, so does unpackTask.
	if again, err := unpackTask(data); err != nil || !reflect.DeepEqual(&again, task) {
		s.unpackable[s.identities.Len()], data = new(*task), nil
	}
	return s.add(identity, textfile.Row{JSON: data})
}

func unpackTask(data []byte) (task Task, _ error) {
	packed := packedTask{Task: &task}
	if err := json.Unmarshal(data, &packed); err != nil {
		return Task{}, err
	}
	task.Row = nil // It has become the text null.
	for _, stage := range task.Stages() {
		stage.Task.Row = nil
	}
	for _, part := range task.interactives() {
		part.ignored = packed.Ignored
		for _, project := range part.projects() {
			project.Dir, packed.ComposeDirs = packed.ComposeDirs[0], packed.ComposeDirs[1:]
		}
	}
	return task, nil
}

// interactives returns that of a folder's task, and those of its stages.
func (t *Task) interactives() []*Interactive {
	all := []*Interactive{t.Interactive}
	for _, stage := range t.Stages() {
		all = append(all, stage.Task.Interactive)
	}
	return all
}

// projects returns the Compose files of the environment and the verifier, as far as they have any.
func (a *Interactive) projects() (all []*compose.Project) {
	if a.Compose != nil {
		all = append(all, a.Compose)
	}
	if a.Verifier != nil && a.Verifier.Compose != nil {
		all = append(all, a.Verifier.Compose)
	}
	return all
}
