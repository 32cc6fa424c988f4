package service

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/internal/textfile"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/snapshots/hostfs"
)

// inlineName is the dataset of the tasks that come with a request.
const inlineName = "inline"

// Catalog is what an operator offers: datasets, each with the environment that its tasks run in. It is
// read once. A request can choose from it, bring an inline task or add rows to a dataset, but cannot
// change an environment.
type Catalog struct {
	// Spec describes them for run.json.
	Spec plan.Spec

	cache string
	// shared is the environment of programs, and of inline tasks that name no dataset.
	shared *environment
	// plan has a combination for each dataset, and is nil if none is served.
	plan     *plan.Plan
	redactor *redact.Redactor
	sets     map[string]*dataset
	// limits are those of the service, and hold for inline tasks.
	limits Limits
}

// LoadCatalog reads and checks the datasets, which sources name directly or through sweeps. It takes the
// Settings, Split and Format of a request. Every error is one of bad input.
func LoadCatalog(ctx context.Context, sources []string, request plan.Request, cache string) (c *Catalog, warnings []string, err error) {
	c = &Catalog{cache: cache, shared: &environment{format: request.Format}, sets: map[string]*dataset{}}
	request.Policies = []string{"nop"}
	if err := datasets.CheckFormat(request.Format); err != nil {
		return nil, nil, err
	}
	if request, err = request.WithDatasets(sources...); err != nil {
		return nil, nil, err
	}
	shared := request.Settings
	if c.shared.settings, c.shared.agent, err = takeAgent(ctx, shared, cache); err != nil {
		return nil, nil, err
	}
	request.Settings = c.shared.settings
	envs := make([]*environment, len(request.Datasets))
	for i := range request.Datasets {
		d, env := &request.Datasets[i], &environment{}
		if env.settings, env.agent, err = takeAgent(ctx, d.Over(shared), cache); err != nil {
			return nil, nil, err
		}
		d.Settings = withoutAgent(d.Settings)
		env.own, envs[i] = d.Settings, env
	}
	if len(envs) > 0 {
		if c.plan, warnings, err = request.Plan(ctx, cache, false); err != nil {
			return nil, nil, err
		}
		if err := c.addDatasets(ctx, envs); err != nil {
			return nil, nil, err
		}
	}
	if c.shared.combination == nil {
		if err := c.resolveShared(ctx); err != nil {
			return nil, nil, err
		}
	}
	c.redactor, err = c.Spec.Redactor()
	return c, warnings, err
}

// addDatasets serves the plan's datasets, whose environments are envs.
func (c *Catalog) addDatasets(ctx context.Context, envs []*environment) error {
	c.Spec = serviceSpec(c.plan)
	for i, combination := range c.plan.Combinations {
		set, err := newDataset(ctx, combination, envs[i])
		if err != nil {
			return err
		}
		set.combination = combination
		if !set.isFolder {
			set.format = combination.Dataset.Format
		}
		if len(set.own) == 0 {
			c.shared.combination = combination
		}
		c.sets[set.name], c.Spec.Datasets = set, append(c.Spec.Datasets, *combination.Dataset)
	}
	return nil
}

// resolveShared resolves the shared settings where no dataset has just those, as for a run of one trivial task.
func (c *Catalog) resolveShared(ctx context.Context) error {
	trivial := &datasets.Task{ID: "0", Row: []byte(`{"question": "0?", "answer": "0"}`)}
	request := plan.Request{Policies: []string{"nop"}, Settings: c.shared.settings, KeepChecks: c.Spec.KeepChecks}
	return new(environment).planRows(ctx, request, c.cache, inlineName, []*datasets.Task{trivial}, func(p *plan.Plan) error {
		c.shared.combination = p.Combinations[0]
		if c.plan == nil {
			c.Spec = serviceSpec(p)
		}
		return nil
	})
}

// serviceSpec returns the spec of a service's run that has a plan's settings, and no datasets yet.
func serviceSpec(p *plan.Plan) plan.Spec {
	return plan.Spec{
		Datasets: []plan.Dataset{}, Policies: []plan.Policy{{Name: plan.ClientPolicy, Spec: plan.ClientPolicy}},
		Variants: p.Spec.Variants, Settings: p.Spec.Settings, KeepChecks: p.Spec.KeepChecks,
		Tasks: p.Spec.Tasks, Limit: p.Spec.Limit, Exclude: p.Spec.Exclude, SkipUnsupported: p.Spec.SkipUnsupported,
	}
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
	tasks := set.all()
	return TaskID(tasks[uint64(seed)%uint64(len(tasks))].ID), nil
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
	Task   Row    `json:"task,omitempty" doc:"A row in any dataset format, in place of task_id. It runs in the dataset's environment."`
}

// find returns the chosen task, and what its episodes have as their dataset.
func (c *Catalog) find(name string, choice TaskChoice) (servedTask, string, error) {
	if (choice.Task == nil) == (choice.TaskID == "") {
		return servedTask{}, "", invalid("give either task_id or task")
	}
	if choice.Task != nil {
		task, err := c.inline(name, choice.Task)
		return task, inlineName, err
	}
	set, err := c.dataset(name)
	if err != nil {
		return servedTask{}, "", err
	}
	task := set.task(string(choice.TaskID))
	if task == nil {
		return servedTask{}, "", notFound("%s has no task %.100q; its ids look like %q", set.name, choice.TaskID, set.all()[0].ID)
	}
	return servedTask{task, set.environment}, set.name, nil
}

// inline reads a task that came with a request. It runs in the environment of the dataset that the
// request names, or of the only one, and otherwise in the shared one.
func (c *Catalog) inline(name string, row Row) (task servedTask, err error) {
	switch set, err := c.dataset(name); {
	case err == nil:
		task.env = set.environment
	case name == "" || name == inlineName:
		task.env = c.shared
	default:
		return task, err
	}
	if err = c.limits.checkEmbedded(row); err == nil {
		task.Task, err = task.env.parse(withID(row, contentID(row)))
	}
	if err != nil {
		return task, invalid("task: %v", err)
	}
	return task, nil
}

// contentID returns the id of a row that has none.
func contentID(row []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(row)) }

// withID gives a row that has no id one of its own, so that its id does not depend on its position.
func withID(row []byte, id string) []byte {
	var fields map[string]json.RawMessage
	named := func(key string) bool { return !isBlank(fields[key]) }
	if json.Unmarshal(row, &fields) != nil || fields == nil || slices.ContainsFunc(textfile.IDNames, named) {
		return row
	}
	fields["task_id"], _ = json.Marshal(id)
	row, _ = json.Marshal(fields) // Each field has been parsed.
	return row
}

// isBlank reports whether a field is absent, null or a string of spaces.
func isBlank(value json.RawMessage) bool {
	var text string
	return value == nil || json.Unmarshal(value, &text) == nil && strings.TrimSpace(text) == ""
}
