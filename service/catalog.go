package service

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/snapshots/hostfs"
)

// inlineName is the dataset of the tasks that come with a request.
const inlineName = "inline"

// Catalog is what an operator offers: datasets, and the settings of every episode. It is read once,
// and does not change while it is served. A request can only choose from it, or bring an inline task.
type Catalog struct {
	// Spec describes them for run.json.
	Spec plan.Spec

	cache    string
	settings plan.Values
	// agent is the operator's, or nil. It is not among the settings.
	agent *plan.PinnedAgent
	// format, if set, reads every row, those that come with requests too.
	format string
	// plan has a combination for each dataset, and is nil if none is served. combination makes the jobs of any task.
	plan        *plan.Plan
	combination *plan.Combination
	redactor    *redact.Redactor
	sets        map[string]*dataset
	// limits are those of the service, and hold for inline tasks.
	limits Limits
}

type dataset struct {
	name, source string
	tasks        []*datasets.Task
	byID         map[string]*datasets.Task
}

// addAliases lets a request name a task by an alias, unless that is also another task's id or alias.
func (d *dataset) addAliases() {
	claims := map[string][]*datasets.Task{}
	for _, task := range d.tasks {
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

// LoadCatalog reads and checks the datasets. It takes the Settings, Split and Format of a request. Every error is one of bad input.
func LoadCatalog(ctx context.Context, sources []string, request plan.Request, cache string) (c *Catalog, warnings []string, err error) {
	c = &Catalog{cache: cache, format: request.Format, sets: map[string]*dataset{}}
	request.Policies = []string{"nop"}
	if err := datasets.CheckFormat(c.format); err != nil {
		return nil, nil, err
	}
	if i := slices.IndexFunc(sources, plan.IsSweep); i >= 0 {
		return nil, nil, fmt.Errorf("%s is a sweep; name its datasets instead", sources[i])
	}
	if c.settings, err = c.takeAgent(ctx, request.Settings); err != nil {
		return nil, nil, err
	}
	request.Settings = c.settings
	if len(sources) == 0 { // The settings are then resolved as those of a run of one trivial task.
		trivial := &datasets.Task{ID: "0", Row: []byte(`{"question": "0?", "answer": "0"}`)}
		request.Split, request.Format, request.Exclude = "", "", nil
		return c, nil, c.planRows(ctx, request, inlineName, []*datasets.Task{trivial}, c.useSettings)
	}
	request.Source, request.More = sources[0], sources[1:]
	if c.plan, warnings, err = request.Plan(ctx, cache, false); err != nil {
		return nil, nil, err
	}
	err = c.useSettings(c.plan)
	for _, combination := range c.plan.Combinations {
		set := &dataset{name: combination.Dataset.Name, source: combination.Dataset.Source, tasks: combination.Tasks, byID: map[string]*datasets.Task{}}
		for _, task := range set.tasks {
			set.byID[task.ID] = task
		}
		set.addAliases()
		c.sets[set.name], c.Spec.Datasets = set, append(c.Spec.Datasets, *combination.Dataset)
	}
	return c, warnings, err
}

// useSettings takes a plan's settings for those of every episode.
func (c *Catalog) useSettings(p *plan.Plan) (err error) {
	c.Spec = plan.Spec{
		Datasets: []plan.Dataset{}, Policies: []plan.Policy{{Name: plan.ClientPolicy, Spec: plan.ClientPolicy}},
		Variants: p.Spec.Variants, Settings: p.Spec.Settings, KeepChecks: p.Spec.KeepChecks,
		Exclude: p.Spec.Exclude, SkipUnsupported: p.Spec.SkipUnsupported,
	}
	c.combination = p.Combinations[0]
	c.redactor, err = p.Spec.Redactor()
	return err
}

// Hide returns a view of the image "host" that also hides the served datasets.
func (c *Catalog) Hide(view hostfs.View) hostfs.View {
	if c.plan == nil {
		return view
	}
	return c.plan.Hide(view)
}

// Redact applies --redact to a text.
func (c *Catalog) Redact(text string) string { return c.redactor.String(text) }

func (c *Catalog) upload(ctx context.Context, blobs blob.Store) error {
	if c.plan == nil {
		return nil
	}
	return c.plan.Upload(ctx, blobs)
}

func (c *Catalog) names() []string { return slices.Sorted(maps.Keys(c.sets)) }

// dataset finds a served dataset. The name may be empty if there is only one.
func (c *Catalog) dataset(name string) (*dataset, error) {
	if name == "" && len(c.sets) == 1 {
		name = c.names()[0]
	}
	switch set := c.sets[name]; {
	case set != nil:
		return set, nil
	case name == "":
		return nil, invalid("dataset is missing; those served are %q", c.names())
	}
	return nil, notFound("no dataset is served as %.100q; those served are %q", name, c.names())
}

// Pick returns the task of a served dataset that a seed chooses.
func (c *Catalog) Pick(dataset string, seed int64) (TaskID, error) {
	set, err := c.dataset(dataset)
	if err != nil {
		return "", err
	}
	return TaskID(set.tasks[uint64(seed)%uint64(len(set.tasks))].ID), nil
}

// TaskID is a task's id, which JSON may give as a string or as a whole number.
type TaskID string

func (id *TaskID) UnmarshalJSON(data []byte) error {
	if len(data) > 0 && (data[0] == '-' || '0' <= data[0] && data[0] <= '9') {
		*id = TaskID(data)
		return nil
	}
	return json.Unmarshal(data, (*string)(id))
}

// Schema describes a TaskID in the OpenAPI document.
func (TaskID) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{OneOf: []*huma.Schema{{Type: huma.TypeString}, {Type: huma.TypeInteger}}}
}

// Row is a dataset's row that comes with a request.
type Row json.RawMessage

func (r *Row) UnmarshalJSON(data []byte) error {
	if string(data) != "null" {
		*r = bytes.Clone(data)
	}
	return nil
}

// Schema describes a Row in the OpenAPI document.
func (Row) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeObject, AdditionalProperties: true}
}

// TaskChoice names a task of a served dataset, or brings one.
type TaskChoice struct {
	TaskID TaskID `json:"task_id,omitempty" doc:"A task of the dataset."`
	Task   Row    `json:"task,omitempty" doc:"A row in any dataset format, in place of task_id."`
}

// find returns the chosen task and the name of its dataset.
func (c *Catalog) find(name string, choice TaskChoice) (*datasets.Task, string, error) {
	if (choice.Task == nil) == (choice.TaskID == "") {
		return nil, "", invalid("give either task_id or task")
	}
	if choice.Task != nil {
		task, err := c.parseInline(choice.Task)
		if err != nil {
			return nil, "", invalid("task: %v", err)
		}
		return task, inlineName, nil
	}
	set, err := c.dataset(name)
	if err != nil {
		return nil, "", err
	}
	task := set.byID[string(choice.TaskID)]
	if task == nil {
		return nil, "", notFound("%s has no task %.100q; its ids look like %q", set.name, choice.TaskID, set.tasks[0].ID)
	}
	return task, set.name, nil
}

// parseInline reads a task that came with a request, and checks that it can run under the settings.
func (c *Catalog) parseInline(row Row) (*datasets.Task, error) {
	if err := c.limits.checkEmbedded(row); err != nil {
		return nil, err
	}
	task, err := datasets.Options{Format: c.format}.Parse(withID(row, fmt.Sprintf("%.8x", sha256.Sum256(row))))
	if err != nil {
		return nil, err
	}
	job := c.combination.Job(&task)
	_, err = episodes.Check(&task, job.Settings, job.Judge != nil)
	return &task, err
}

// withID gives a row that has no id one of its own, so that its id does not depend on its position.
func withID(row []byte, id string) []byte {
	var fields map[string]json.RawMessage
	named := func(key string) bool { return fields[key] != nil && string(fields[key]) != "null" }
	if json.Unmarshal(row, &fields) != nil || fields == nil || slices.ContainsFunc([]string{"task_id", "problem_id", "id"}, named) {
		return row
	}
	fields["task_id"], _ = json.Marshal(id)
	row, _ = json.Marshal(fields) // Each field has been parsed.
	return row
}

// planRows plans a run of just these rows, so that it need not read and keep their whole dataset.
// The plan's input is there only until use returns.
func (c *Catalog) planRows(ctx context.Context, request plan.Request, name string, tasks []*datasets.Task, use func(*plan.Plan) error) error {
	var lines bytes.Buffer
	for _, task := range tasks {
		if err := json.Compact(&lines, withID(task.Row, task.ID)); err != nil {
			return err
		}
		lines.WriteByte('\n')
	}
	dir, err := os.MkdirTemp("", "reprise-tasks-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	request.Source = filepath.Join(dir, name+".jsonl")
	if err := os.WriteFile(request.Source, lines.Bytes(), 0o600); err != nil {
		return err
	}
	p, _, err := request.Plan(ctx, c.cache, false)
	if err != nil {
		return inputError{errors.New(strings.ReplaceAll(err.Error(), request.Source, name))}
	}
	p.Spec.Datasets[0].Source = name
	return use(p)
}

// inputError marks a plan that failed because of the request, and not because of the host.
type inputError struct{ error }
