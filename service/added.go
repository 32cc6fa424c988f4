package service

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/internal/blob"
)

const (
	// addedPrefix has a folder for each dataset, with a numbered JSON Lines file for each request that added to it.
	addedPrefix = "tasks/"
	addedFormat = "%09d.jsonl"
	// leastAddedRow is what even the smallest row counts for towards Limits.Added, as its task takes about that much memory.
	leastAddedRow = 1 << 10
)

// additions orders the requests that add tasks, so that each is checked against all before it.
type additions struct {
	mu sync.Mutex
	// files is the highest number of a file, in any dataset's folder, and size counts the rows against Limits.Added.
	files int
	size  int64
}

func addedFolder(dataset string) string { return addedPrefix + url.PathEscape(dataset) + "/" }

func addedSize(tasks []*datasets.Task) (size int64) {
	for _, task := range tasks {
		size += int64(max(len(task.Row), leastAddedRow))
	}
	return size
}

// AddRequest brings new tasks for a served dataset of rows.
type AddRequest struct {
	Tasks []Row `json:"tasks" maxItems:"16384" nullable:"false" doc:"Rows like the dataset's own. One without an id gets one that depends only on its content."`
}

// Added names the tasks of an AddRequest, in order.
type Added struct {
	TaskIDs []string `json:"task_ids" nullable:"false"`
}

type addInput struct {
	Name string `path:"name"`
	Body AddRequest
}

// addTasks adds all of a request's rows or none. They are stored before any request can use them.
func (s *Service) addTasks(ctx context.Context, in *addInput) (*body[Added], error) {
	set, err := s.Catalog.dataset(in.Name)
	if err != nil {
		return nil, err
	}
	if set.isFolder {
		return nil, invalid("the tasks of %s are folders; rows can be added only to a dataset of rows", set.name)
	}
	tasks, ids := make([]*datasets.Task, len(in.Body.Tasks)), make([]string, len(in.Body.Tasks))
	for i, row := range in.Body.Tasks {
		if err = s.Limits.checkEmbedded(row); err == nil {
			tasks[i], err = set.parseAdded(row)
		}
		if err != nil {
			return nil, invalid("tasks[%d]: %v", i, err)
		}
		ids[i] = tasks[i].ID
	}
	s.additions.mu.Lock()
	defer s.additions.mu.Unlock()
	fresh, err := set.newAmong(tasks)
	if err == nil && len(fresh) > 0 {
		err = s.storeTasks(ctx, set, fresh)
	}
	if err != nil && !errors.As(err, new(huma.StatusError)) {
		err = s.fault(ctx, err)
	}
	return &body[Added]{Added{ids}}, err
}

// storeTasks makes new tasks durable, and then serves them. The caller holds additions.mu.
func (s *Service) storeTasks(ctx context.Context, set *dataset, tasks []*datasets.Task) error {
	size := s.additions.size + addedSize(tasks)
	if size > s.Limits.Added {
		return invalid("the added tasks would take %d bytes, and the limit is %d (--max-added)", size, s.Limits.Added)
	}
	var lines bytes.Buffer
	for _, task := range tasks {
		lines.Write(task.Row)
		lines.WriteByte('\n')
	}
	// Once this has begun to write, a broken connection must not leave it half done.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	defer context.AfterFunc(s.lifetime, cancel)()
	// After a failure the next request takes the same number, and so replaces what may have been written.
	key := addedFolder(set.name) + fmt.Sprintf(addedFormat, s.additions.files+1)
	err := s.Audit.Append(audit.Entry{Source: "user", Action: "tasks.add", Parameters: map[string]any{
		"dataset": set.name, "tasks": len(tasks), "file": key, "sha256": fmt.Sprintf("%x", sha256.Sum256(lines.Bytes())),
	}})
	if err != nil {
		return err
	}
	err = (blob.Retrier{}).Do(ctx, func() error {
		if err := s.Audit.Commit(ctx); err != nil {
			return err
		}
		return s.blobs.Put(ctx, key, lines.Bytes())
	})
	if err != nil {
		return fmt.Errorf("the tasks cannot be stored: %w", err)
	}
	s.additions.files, s.additions.size = s.additions.files+1, size
	set.add(tasks)
	return nil
}

// parseAdded reads a row that is to join the dataset. The task's Row is one line, and has an id.
func (d *dataset) parseAdded(row []byte) (*datasets.Task, error) {
	content, err := canonical(row)
	if err != nil {
		return nil, err
	}
	var line bytes.Buffer
	if err := json.Compact(&line, withID(row, contentID(content))); err != nil {
		return nil, err
	}
	task, err := d.parse(line.Bytes())
	if err != nil {
		return nil, err
	}
	// A rollout reads its tasks as one file, in which either all rows or none bring their own checks.
	switch own := d.all()[0].Checks() != datasets.NoChecks; {
	case own && task.Checks() == datasets.NoChecks:
		return nil, fmt.Errorf("task %q has no tests or answer, unlike the rows of %s", task.ID, d.name)
	case !own && task.Checks() != datasets.NoChecks:
		return nil, fmt.Errorf("task %q has tests or an answer, unlike the rows of %s", task.ID, d.name)
	}
	return task, nil
}

// canonical returns a row in a form that does not depend on its spacing, its escapes or the order of its fields.
func canonical(row []byte) ([]byte, error) {
	decoder := json.NewDecoder(bytes.NewReader(row))
	decoder.UseNumber()
	var fields map[string]any
	if err := decoder.Decode(&fields); err != nil || fields == nil {
		return nil, errors.New("a task must be a JSON object")
	}
	maps.DeleteFunc(fields, func(_ string, value any) bool { return value == nil }) // A table has null for a field that a row lacks.
	return json.Marshal(fields)
}

func sameRow(a, b *datasets.Task) bool {
	first, errA := canonical(withID(a.Row, a.ID))
	second, errB := canonical(withID(b.Row, b.ID))
	return errA == nil && errB == nil && bytes.Equal(first, second)
}

// newAmong returns the tasks that the dataset lacks, each once. An id that stands for another row is a conflict.
func (d *dataset) newAmong(tasks []*datasets.Task) (fresh []*datasets.Task, err error) {
	first := map[string]int{}
	for i, task := range tasks {
		known := d.task(task.ID)
		earlier, repeated := first[task.ID]
		switch {
		case known != nil && !sameRow(known, task):
			return nil, conflict("tasks[%d]: %s has a task %q with other content; give this one a new id", i, d.name, task.ID)
		case repeated && !sameRow(tasks[earlier], task):
			return nil, conflict("tasks[%d]: tasks[%d] has the same id, %q, and other content", i, earlier, task.ID)
		case known == nil && !repeated:
			first[task.ID], fresh = i, append(fresh, task)
		}
	}
	return fresh, nil
}

// restoreAdded serves the tasks that were added before the service last stopped.
func (s *Service) restoreAdded(ctx context.Context) error {
	entries, err := s.blobs.List(ctx, addedPrefix)
	if err != nil {
		return err
	}
	keys := map[string][]string{}
	for _, entry := range entries {
		var number int
		if _, err := fmt.Sscanf(path.Base(entry.Key), addedFormat, &number); err == nil {
			folder := path.Dir(entry.Key) + "/"
			s.additions.files, keys[folder] = max(s.additions.files, number), append(keys[folder], entry.Key)
		}
	}
	for name, set := range s.Catalog.sets {
		if err := s.restoreDataset(ctx, set, keys[addedFolder(name)]); err != nil {
			return err
		}
	}
	return nil
}

// restoreDataset adds the rows of files to a dataset. The operator may have changed its files or its
// settings since, so a row that no longer fits is left out with a warning, and stays on disk. Its id
// is then free again, and so the last row of an id is the one that counts.
func (s *Service) restoreDataset(ctx context.Context, set *dataset, keys []string) error {
	var tasks []*datasets.Task
	var unfit []error
	places := map[string]int{}
	for _, key := range keys {
		data, err := s.blobs.ReadFile(ctx, key)
		if err != nil {
			return err
		}
		for i, line := range slices.Collect(bytes.Lines(data)) {
			task, err := set.restore(line)
			if err != nil {
				unfit = append(unfit, fmt.Errorf("%s:%d: %w", blob.Join(s.Store.Location(), key), i+1, err))
			}
			if task == nil {
				continue
			}
			if place, repeated := places[task.ID]; repeated {
				tasks[place] = task
			} else {
				places[task.ID], tasks = len(tasks), append(tasks, task)
			}
		}
	}
	if len(unfit) > 0 {
		s.Log.Warn(fmt.Sprintf("%d of the tasks that were added to %s are no longer served; the first is %v", len(unfit), set.name, unfit[0]))
	}
	s.additions.size += addedSize(tasks)
	set.add(tasks)
	return nil
}

// restore reads a stored row. The task is nil if the dataset's files now have the same row.
func (d *dataset) restore(line []byte) (*datasets.Task, error) {
	if d.isFolder {
		return nil, errors.New("the dataset's tasks are now folders")
	}
	task, err := d.parseAdded(line)
	if err != nil {
		return nil, err
	}
	switch known := d.task(task.ID); {
	case known == nil:
		return task, nil
	case sameRow(known, task):
		return nil, nil
	}
	return nil, fmt.Errorf("the dataset's files now have another task %q", task.ID)
}
