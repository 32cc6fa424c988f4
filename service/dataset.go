package service

import (
	"context"
	"slices"
	"sync"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/plan"
)

// dataset is a served dataset: the tasks of its files, and after them those that clients have added.
// Tasks are only ever appended, and none changes. It is safe for concurrent use.
type dataset struct {
	*environment
	name, source string
	// isFolder says that its tasks are folders, to which no row can be added.
	isFolder bool

	mu    sync.RWMutex
	tasks []*datasets.Task
	byID  map[string]*datasets.Task
	// added has the tasks that are not in the dataset's files.
	added map[*datasets.Task]bool
}

func newDataset(ctx context.Context, combination *plan.Combination, env *environment) (*dataset, error) {
	d := &dataset{
		environment: env, name: combination.Dataset.Name, source: combination.Dataset.Source, isFolder: combination.Dataset.Input.File == "",
		byID: map[string]*datasets.Task{}, added: map[*datasets.Task]bool{},
	}
	err := combination.EachTask(ctx, func(task *datasets.Task) error {
		d.tasks = append(d.tasks, task)
		return nil
	})
	d.index(d.tasks)
	return d, err
}

// index lets a request name the tasks by id, and by an alias unless that is also another task's id or alias.
func (d *dataset) index(tasks []*datasets.Task) {
	claims := map[string][]*datasets.Task{}
	for _, task := range tasks {
		d.byID[task.ID] = task
		for _, alias := range task.Aliases {
			claims[alias] = append(claims[alias], task)
		}
	}
	for alias, tasks := range claims {
		if len(slices.Compact(tasks)) == 1 && d.byID[alias] == nil {
			d.byID[alias] = tasks[0]
		}
	}
}

// add appends tasks whose ids the dataset does not have.
func (d *dataset) add(tasks []*datasets.Task) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tasks = append(d.tasks, tasks...)
	d.index(tasks)
	for _, task := range tasks {
		d.added[task] = true
	}
}

// all returns the tasks that the dataset has now, which the caller must not change.
func (d *dataset) all() []*datasets.Task {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Clip(d.tasks)
}

// task returns the task of an id or an alias, or nil.
func (d *dataset) task(id string) *datasets.Task {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.byID[id]
}

// inFiles reports whether a task is one of the dataset's files, of which the service's run has a copy.
func (d *dataset) inFiles(task *datasets.Task) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.byID[task.ID] == task && !d.added[task]
}
