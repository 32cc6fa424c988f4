package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/fetch"
	"github.com/reprise/reprise/snapshots/hostfs"
)

type resolved struct {
	task   *datasets.Task
	recipe *episodes.Recipe
}

// Recipe resolves a task under the combination's settings.
func (c *Combination) Recipe(task *datasets.Task) *episodes.Recipe {
	last := c.last.Load()
	if last == nil || last.task != task {
		last = &resolved{task, episodes.Resolve(task, c.EpisodeSettings(task))}
		c.last.Store(last)
	}
	return last.recipe
}

// EnvironmentKey names the environment of a task in run.json. Only task folders have one each.
func (c *Combination) EnvironmentKey(task *datasets.Task) string {
	parts := []string{c.Dataset.Name}
	if name := c.Recipe(task).EnvironmentName; name != "" {
		parts = append(parts, name)
	}
	if c.Variant.Name != "" {
		parts = append(parts, c.Variant.Name)
	}
	if len(c.Policy.Settings) > 0 {
		parts = append(parts, c.Policy.Name)
	}
	if agent := c.Settings.Episode.Agent; agent != nil {
		parts = append(parts, agent.Label())
	}
	return strings.Join(parts, " ")
}

// Environment returns the digest that goes with a task's EnvironmentKey.
func (c *Combination) Environment(ctx context.Context, engine *episodes.Engine, task *datasets.Task) (string, error) {
	if c.Recipe(task).EnvironmentName == "" {
		task = c.FirstTask
	}
	return engine.Environment(ctx, task, c.EpisodeSettings(task))
}

// BuildKey is the same for tasks that are likely to share what has to be built or pulled for them,
// in any run. It is empty for a task that needs only the run's image.
func (c *Combination) BuildKey(task *datasets.Task) string {
	env := c.Recipe(task).Environment
	if env == nil || env.Dockerfile == "" && env.Named == "" && len(env.Setup)+len(env.Start) == 0 {
		return ""
	}
	var dockerfile string
	if env.Dockerfile != "" {
		dockerfile = c.Dataset.Name + "/" + task.ID
	}
	// An archive has another path on each worker.
	return digest(filepath.Base(env.Image), dockerfile, env.Named, env.Setup, env.Start)[:20]
}

// Hide returns a view of the image "host" that also hides the plan's datasets, samples, sweep, and the files of its settings.
func (p *Plan) Hide(view hostfs.View) hostfs.View {
	view = view.Hiding(p.private...).Hiding(p.Spec.downloadLocations()...).HidingAround(p.samplePaths...).HidingAround(p.Spec.files...)
	for i, source := range p.sources {
		// A folder may hold only links to its tasks.
		view = view.Hiding(datasets.Root(source.Path)).HidingAround(source.Files...).Hiding(p.datasets[i].Places...)
	}
	return view
}

const pinPrefix = "environments/"

// pin is the digest that an environment had on the first worker to meet it.
type pin struct {
	FormatVersion int    `json:"format_version"`
	Key           string `json:"key"`
	Digest        string `json:"digest"`
	Worker        string `json:"worker"`
}

// Pin records the digest of an environment that run.json lacks, and fails if it has another on record.
func Pin(ctx context.Context, store blob.Store, key, environment, worker string) error {
	name, first := pinPrefix+digest(key)[:32]+".json", pin{FormatVersion, key, environment, worker}
	err := writeJSON(ctx, store.Create, name, first)
	if errors.Is(err, fs.ErrExist) {
		err = readVersioned(ctx, store, name, &first)
	}
	if err == nil && first.Digest != environment {
		return fmt.Errorf("the environment of %s is %.19s here, but was %.19s on %s. The default image is each host's "+
			"own files, and these hosts differ: name an --image, with a new --out", key, environment, first.Digest, first.Worker)
	}
	return err
}

// ReadPins adds the environments that workers have pinned to the manifest's.
func (m *Manifest) ReadPins(ctx context.Context, store blob.Store) error {
	entries, err := store.List(ctx, pinPrefix)
	for _, entry := range entries {
		var p pin
		if err := readVersioned(ctx, store, entry.Key, &p); err != nil {
			return err
		}
		if m.Environments == nil {
			m.Environments = map[string]string{}
		}
		m.Environments[p.Key] = p.Digest
	}
	return err
}

// resolvers is how many environments are identified at once. Each may wait for a registry.
const resolvers = 8

// Environments returns the digest of every environment in the plan, by its key. It fails if one lacks a
// library or a tool that its tasks are graded with. It leaves a task's own image for its first episode to pull and build.
// It waits for a registry that is unavailable, for as long as ctx lasts.
func (p *Plan) Environments(ctx context.Context, engine *episodes.Engine) (map[string]string, error) {
	digests, err := p.identifyEnvironments(ctx, engine)
	if err != nil {
		return nil, err
	}
	for _, c := range p.Combinations {
		if err := p.checkRequirements(ctx, engine, c); err != nil {
			return nil, err
		}
	}
	return digests, nil
}

// checkRequirements fails if the combination's tasks are graded with something that their images lack.
func (p *Plan) checkRequirements(ctx context.Context, engine *episodes.Engine, c *Combination) error {
	s, err := c.survey(ctx)
	if err != nil {
		return err
	}
	lacking := map[string]lack{}
	for _, group := range s.requirers {
		task, err := c.task(group.position)
		if err != nil {
			return err
		}
		missing, err := fetch.Persist(ctx, func() ([]string, error) { return engine.Missing(ctx, c.Job(task), !c.Scripted()) })
		if err != nil && !p.PastBrokenTasks {
			return fmt.Errorf("the environment of %s: %w", c.EnvironmentKey(task), err)
		}
		for _, name := range missing {
			lacking[name] = lack{cmp.Or(lacking[name].first, task.ID), lacking[name].tasks + group.tasks}
		}
	}
	if len(lacking) > 0 {
		return lackError(c.Dataset.Name, lacking)
	}
	return nil
}

// identifyEnvironments returns the digests by their keys, or else the distinct errors of the first few environments that have one.
func (p *Plan) identifyEnvironments(ctx context.Context, engine *episodes.Engine) (map[string]string, error) {
	type outcome struct {
		key, digest string
		err         error
	}
	var outcomes []*outcome
	var failed atomic.Int32
	var group errgroup.Group
	group.SetLimit(resolvers)
	digests := map[string]string{}
	for _, c := range p.Combinations {
		s, err := c.survey(ctx)
		if err != nil {
			return nil, cmp.Or(group.Wait(), err)
		}
		for _, position := range s.environments {
			task, err := c.task(position)
			if err != nil {
				return nil, cmp.Or(group.Wait(), err)
			}
			key := c.EnvironmentKey(task)
			if _, begun := digests[key]; begun || failed.Load() >= maxRefusals && !p.PastBrokenTasks {
				continue
			}
			o := &outcome{key: key}
			digests[key], outcomes = "", append(outcomes, o)
			group.Go(func() error {
				o.digest, o.err = fetch.Persist(ctx, func() (string, error) { return c.Environment(ctx, engine, task) })
				if o.err != nil {
					failed.Add(1)
				}
				return nil
			})
		}
	}
	_ = group.Wait() // Each has kept its own error.
	var faults []error
	said := map[string]bool{}
	p.Unresolved = nil
	for _, o := range outcomes {
		if o.err != nil {
			p.Unresolved = append(p.Unresolved, o.key)
		}
		if digests[o.key] = o.digest; o.err != nil && !said[o.err.Error()] {
			said[o.err.Error()], faults = true, append(faults, fmt.Errorf("the environment of %s: %w", o.key, o.err))
		}
	}
	if p.PastBrokenTasks && int(failed.Load()) < len(outcomes) { // If all fail, the fault is likely to be the run's, such as its --image.
		maps.DeleteFunc(digests, func(_, digest string) bool { return digest == "" })
		return digests, ctx.Err()
	}
	return digests, errors.Join(faults...)
}

// lack counts the tasks that need something which their image does not have, and has the id of the first.
type lack struct {
	first string
	tasks int
}

// lackError lists what an image lacks, each with the tasks that need it, the most needed first.
func lackError(dataset string, lacking map[string]lack) error {
	names := slices.Sorted(maps.Keys(lacking))
	slices.SortStableFunc(names, func(a, b string) int { return lacking[b].tasks - lacking[a].tasks })
	var lines strings.Builder
	for _, name := range names {
		fmt.Fprintf(&lines, "\n  %s, for task %q", name, lacking[name].first)
		if more := lacking[name].tasks - 1; more > 0 {
			fmt.Fprintf(&lines, " and %d more", more)
		}
	}
	return fmt.Errorf("%s cannot be graded in this image. Install what it lacks, name another --image, or choose other --tasks. It lacks:%s", dataset, &lines)
}
