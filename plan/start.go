package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
)

// listing is a dataset with all of its tasks, even those that cannot be read.
type listing struct {
	Dataset
	set *datasets.Index
	// named holds the id that was asked for if a task has it, or else the ids of the tasks whose alias it is.
	named []string
	// examples names the first few tasks.
	examples string
}

// Start returns a plan of one episode, in whose sandbox a person is to look around: that of the task
// with an id, among the request's Datasets or in the one that is named. Without an id, the dataset must
// have one environment. The plan has no policy, and is not checked for what only grading needs.
// A task without a toolset gets bash. Every error is one of bad input.
func (r Request) Start(ctx context.Context, cache, dataset, id string) (*Plan, []string, error) {
	r.Policies, r.MountsAgent, r.Tasks, r.Exclude, r.Limit = []string{"nop"}, true, nil, nil, 0
	spec, err := r.spec()
	if err != nil {
		return nil, nil, err
	}
	if toolset, _ := lookup(Known, "toolset"); spec.Settings[toolset.key()] == nil {
		if err := spec.Settings.Set(toolset, episodes.BashToolset); err != nil {
			return nil, nil, err
		}
	}
	private := r.sweepFiles()
	for _, d := range spec.Datasets {
		private = append(private, datasets.Root(d.Source))
	}
	lists, err := listDatasets(ctx, spec.Datasets, cache, dataset, id)
	if err != nil {
		return nil, nil, err
	}
	chosen, id, err := chooseStart(ctx, lists, spec.Settings, id)
	if err != nil {
		return nil, nil, err
	}
	spec.Datasets, spec.Tasks = []Dataset{chosen.Dataset}, []string{Literal(id)}
	p, err := readInputs(ctx, spec, cache, false)
	if err != nil {
		return nil, nil, err
	}
	p.private = private
	if err := p.checkImages(ctx); err != nil {
		return nil, nil, err
	}
	c := p.Combinations[0]
	if err := c.Settings.readEnvironment(); err != nil {
		return nil, nil, err
	}
	warnings, err := episodes.CheckStart(c.FirstTask, c.EpisodeSettings(c.FirstTask))
	return p, append(p.Spec.shadowedFlags(r.flagKeys()), warnings...), err
}

// listDatasets reads the datasets, or only that with a name, if one is given, and looks for a task in each.
func listDatasets(ctx context.Context, all []Dataset, cache, name, id string) (lists []listing, err error) {
	var names []string
	for _, d := range all {
		if name != "" && d.Name != "" && d.Name != name {
			names = append(names, d.Name)
			continue
		}
		source, err := d.find(ctx, cache)
		if err != nil {
			return nil, err
		}
		options := d.options(false, cache)
		options.Tolerate = func(string, error) bool { return true }
		set, err := options.Read(ctx, source)
		if err != nil {
			return nil, err
		}
		if d.Name == "" && d.Split != "" && slices.Contains(names, set.Name) {
			d.Name = splitName(set.Name, d.Split)
		}
		d.Name = cmp.Or(d.Name, set.Name)
		if names = append(names, d.Name); name == "" || name == d.Name {
			l := listing{Dataset: d, set: set}
			if err := l.search(ctx, id); err != nil {
				return nil, err
			}
			lists = append(lists, l)
		}
	}
	if len(lists) == 0 {
		return nil, fmt.Errorf("--dataset: there is no dataset %q, only %s", name, strings.Join(names, ", "))
	}
	return lists, nil
}

// chooseStart returns the dataset and the id of the one task that an id, an alias or nothing stands for.
func chooseStart(ctx context.Context, lists []listing, shared Values, id string) (listing, string, error) {
	matching := lists
	if id != "" {
		matching = slices.DeleteFunc(slices.Clone(lists), func(l listing) bool { return len(l.named) == 0 })
	}
	if len(matching) == 0 {
		var examples []string
		for _, l := range lists {
			examples = append(examples, l.Name+" has "+l.examples)
		}
		return listing{}, "", fmt.Errorf("there is no task %q; %s", id, strings.Join(examples, "; "))
	}
	if len(matching) > 1 {
		var names []string
		for _, l := range matching {
			names = append(names, l.Name)
		}
		return listing{}, "", fmt.Errorf("choose a dataset with --dataset: %s", strings.Join(names, ", "))
	}
	l := matching[0]
	ids := l.named
	if id == "" {
		var err error
		if ids, err = l.oneForEachEnvironment(ctx, shared); err != nil {
			return l, "", err
		}
	}
	if len(ids) != 1 {
		return l, "", fmt.Errorf("the tasks of %s start differently, so add the id of one: it has %s", l.Name, l.examples)
	}
	if i := slices.IndexFunc(l.set.Skipped, func(task datasets.Skipped) bool { return task.ID == ids[0] }); i >= 0 {
		task := l.set.Skipped[i]
		return l, "", cmp.Or(task.Fault, fmt.Errorf("task %q is left out of every run: %s", task.ID, task.Reason))
	}
	return l, ids[0], nil
}

// search fills in named and examples.
func (l *listing) search(ctx context.Context, id string) error {
	var first []string
	exact := false
	err := l.set.EachIdentity(ctx, func(position int, task datasets.Identity) error {
		if position < namedTasks {
			first = append(first, fmt.Sprintf("%q", task.ID))
		}
		if task.ID == id {
			l.named, exact = []string{id}, true
		} else if !exact && slices.Contains(task.Aliases, id) {
			l.named = append(l.named, task.ID)
		}
		return nil
	})
	l.examples = strings.Join(first, ", ")
	if more := l.set.Len() - len(first); more > 0 {
		l.examples += fmt.Sprintf(" and %d more", more)
	}
	return err
}

// oneForEachEnvironment returns the id of the first task in each of the dataset's environments. A task
// that could not be read may have one of its own.
func (l *listing) oneForEachEnvironment(ctx context.Context, shared Values) (ids []string, err error) {
	settings, _ := l.Over(shared).Settings() // They have been parsed before.
	seen := map[string]bool{}
	err = l.set.EachTask(ctx, func(task *datasets.Task) error {
		if name := episodes.Resolve(task, settings.Episode).EnvironmentName; !seen[name] {
			seen[name], ids = true, append(ids, task.ID)
		}
		return nil
	})
	for _, task := range l.set.Skipped {
		if !seen[""] {
			ids = append(ids, task.ID)
		}
	}
	return ids, err
}
