package plan

import (
	"cmp"
	"context"
	"errors"

	"github.com/reprise/reprise/internal/blob"
)

// readInputs reads a user's files and makes their plan. Every error is one of bad input. stored says
// that the files are those of a stored run, which is being resumed, branched or regraded.
func readInputs(ctx context.Context, spec Spec, cache string, stored bool) (*Plan, error) {
	if len(spec.Variants) == 0 {
		spec.Variants = []Variant{{}}
	}
	spec.Settings = merge(spec.Settings)
	if err := spec.check(); err != nil {
		return nil, err
	}
	if err := spec.pinAgents(cache); err != nil {
		return nil, err
	}
	p := &Plan{Spec: spec, stored: stored, spoolDir: spoolDir(cache), samplePaths: make([]string, len(spec.Policies))}
	for i := range spec.Datasets {
		if err := p.addDataset(ctx, &spec.Datasets[i], cache); err != nil {
			return nil, err
		}
	}
	p.Spec.KeepChecks = cmp.Or(spec.KeepChecks, spec.keptChecks(p.datasets))
	if err := p.checkChoice(ctx); err != nil {
		return nil, err
	}
	for i := range spec.Policies {
		if path, ok := spec.Policies[i].samplesFile(); ok {
			if path == "" {
				return nil, errors.New("the policy samples: needs a file, as in samples:FILE")
			}
			input, err := samplesInput(ctx, path)
			if err != nil {
				return nil, err
			}
			spec.Policies[i].Input, p.samplePaths[i] = input, path
		}
	}
	return p, p.number(ctx)
}

// Load makes the plan of a stored run, from the copies of its inputs. It keeps them in cache.
func Load(ctx context.Context, store blob.Store, spec Spec, cache string) (_ *Plan, err error) {
	sweepInputs(cache)
	p := &Plan{Spec: spec, stored: true, spoolDir: spoolDir(cache), samplePaths: make([]string, len(spec.Policies))}
	if origin := spec.Origin; origin != nil {
		if origin.path, err = p.fetch(ctx, store, origin.Input, cache); err != nil {
			return nil, err
		}
	}
	for _, d := range spec.Datasets {
		set, err := d.loadCopy(ctx, cache, func(in Input) (string, error) { return p.fetch(ctx, store, in, cache) })
		if err != nil {
			return nil, err
		}
		chosen, err := spec.choose(ctx, set)
		if err != nil {
			return nil, err
		}
		p.datasets, p.chosen = append(p.datasets, set), append(p.chosen, chosen)
	}
	for i, entry := range spec.Policies {
		if entry.Input.Digest != "" {
			if p.samplePaths[i], err = p.fetch(ctx, store, entry.Input, cache); err != nil {
				return nil, err
			}
		}
	}
	return p, p.number(ctx)
}
