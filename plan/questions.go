package plan

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/runner"
)

const questionsVersion = 1

// Question is all that the readers of a run need of a task. Unlike the task, it outlasts a prune of the run's inputs.
type Question struct {
	Digest string `json:"digest"`
	// Prompts holds the messages that each stage begins with, by its name, and the task's own under "".
	Prompts map[string][]episodes.ChatMessage `json:"prompts"`
	// Limits describes what the task grants its policy.
	Limits string `json:"limits"`
	// Fields holds TemplateFields for the templates that the task was run with, once task is gone.
	Fields map[string]string `json:"fields,omitempty"`

	task *datasets.Task
}

// keptQuestions is the stored form of a dataset's questions, which are by their tasks' ids.
type keptQuestions struct {
	Version   int                  `json:"version"`
	Questions map[string]*Question `json:"questions"`
}

func newQuestion(task *datasets.Task) *Question {
	recipe := episodes.Resolve(task, episodes.Settings{})
	env := cmp.Or(recipe.Environment, &runner.Environment{})
	q := &Question{
		Digest: task.Digest, Prompts: map[string][]episodes.ChatMessage{}, Fields: map[string]string{}, task: task,
		Limits: fmt.Sprint(recipe.Act, recipe.Build.Env, env.Limits, env.Locked, recipe.Approve),
	}
	for _, stage := range append([]datasets.Stage{{Task: task}}, task.Stages()...) {
		q.Prompts[stage.Name] = episodes.TaskMessages(stage.Task)
	}
	return q
}

// TemplateFields is policy.TemplateFields, for a template that the task was run with.
func (q *Question) TemplateFields(template string) string {
	if q.task == nil {
		return q.Fields[template]
	}
	return policy.TemplateFields(q.task, template)
}

// Questions returns those of a run's tasks, by their dataset's name and their id. It unpacks the run's inputs under cache.
func (m *Manifest) Questions(ctx context.Context, store blob.Store, cache string) (map[[2]string]*Question, error) {
	all := map[[2]string]*Question{}
	for _, d := range m.Datasets {
		questions, err := d.questions(ctx, store, cache)
		if errors.Is(err, fs.ErrNotExist) {
			if kept, keptErr := d.readKept(ctx, store); !errors.Is(keptErr, fs.ErrNotExist) {
				questions, err = kept, keptErr
			}
		}
		if err != nil {
			return nil, err
		}
		for id, q := range questions {
			all[[2]string{d.Name, id}] = q
		}
	}
	return all, nil
}

// KeepQuestions stores the questions of the tasks that were run, so that Questions can do without the
// inputs. templates holds the prompt templates of each such task, by its dataset's name and its id.
func (m *Manifest) KeepQuestions(ctx context.Context, store blob.Store, cache string, templates map[[2]string][]string) error {
	for _, d := range m.Datasets {
		questions, err := d.questions(ctx, store, cache)
		if errors.Is(err, fs.ErrNotExist) { // An earlier prune has kept them, or nothing could.
			continue
		} else if err != nil {
			return err
		}
		for id, q := range questions {
			used, ran := templates[[2]string{d.Name, id}]
			if !ran {
				delete(questions, id)
			}
			for _, template := range used {
				q.Fields[template] = q.TemplateFields(template)
			}
		}
		var packed bytes.Buffer
		z := gzip.NewWriter(&packed)
		if err := errors.Join(json.NewEncoder(z).Encode(keptQuestions{questionsVersion, questions}), z.Close()); err != nil {
			return err
		}
		if err := store.Put(ctx, d.questionsKey(), packed.Bytes()); err != nil {
			return err
		}
	}
	return nil
}

func (d *Dataset) questionsKey() string {
	return "pruned/" + digest(d.Name, d.Input.Digest) + ".json.gz"
}

func (d *Dataset) questions(ctx context.Context, store blob.Store, cache string) (map[string]*Question, error) {
	set, err := d.loadCopy(ctx, cache, func(in Input) (string, error) { return in.fetch(ctx, store, cache) })
	if err != nil {
		return nil, err
	}
	questions := make(map[string]*Question, set.Len())
	return questions, set.EachTask(ctx, func(task *datasets.Task) error {
		questions[task.ID] = newQuestion(task)
		return nil
	})
}

func (d *Dataset) readKept(ctx context.Context, store blob.Store) (map[string]*Question, error) {
	data, err := store.ReadFile(ctx, d.questionsKey())
	if err != nil {
		return nil, err
	}
	var kept keptQuestions
	var text []byte
	z, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		text, err = io.ReadAll(z) // Only its end has the checksum.
	}
	if err == nil {
		err = json.Unmarshal(text, &kept)
	}
	if kept.Version > questionsVersion {
		return nil, fmt.Errorf("the run's %s is from a later reprise: %w; upgrade this one", d.questionsKey(), errors.ErrUnsupported)
	} else if err != nil {
		return nil, fmt.Errorf("the run's %s: %w: %v", d.questionsKey(), ErrCorrupt, err)
	}
	return kept.Questions, nil
}
