package plan

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/reprise/reprise/datasets"
)

// Request is a command line's description of a run. Where it is not silent, it overrides a sweep.
type Request struct {
	// Source is a dataset's name or path, or a sweep's path.
	Source string
	// More names further datasets.
	More []string
	// Datasets, if there are any, take the place of Source and More. WithDatasets reads them from sweeps.
	Datasets []Dataset
	// Split and Format are as in Dataset, for every dataset.
	Split, Format string
	Policies      []string
	// MountsAgent is as in Policy, for each of Policies.
	MountsAgent bool
	Settings    Values
	// Files are those that Settings were read from, which no sandbox may see.
	Files           []string
	Attempts, Limit int
	Tasks, Exclude  []string
	SkipUnsupported bool
	Seed            *int64
	// Partial and KeepChecks are as in Spec. The default of KeepChecks follows from the datasets.
	Partial    bool
	KeepChecks datasets.Checks
	// Agents holds agents that Settings may name by ID, and Variant names the run's only variant. Both are for rollouts.
	Agents  map[string]PinnedAgent
	Variant string
	// Resumes is the run that is stored where this one is to go, if there is one. What was let
	// through when that began is let through again.
	Resumes *Manifest

	// sweeps are the files that WithDatasets has read, and fromSweep the keys of Settings that are theirs and no flag's.
	sweeps, fromSweep []string
}

// Plan reads and checks all of a request's input, and returns its plan and any warnings. Every
// error is one of bad input. elsewhere is as for Plan.NewPolicies.
func (r Request) Plan(ctx context.Context, cache string, elsewhere bool) (*Plan, []string, error) {
	spec, err := r.spec()
	if err != nil {
		return nil, nil, err
	}
	p, warnings, err := checked(ctx, spec, cache, elsewhere, r.Resumes != nil, r.Resumes) // A resume has the same inputs.
	if err != nil {
		return nil, nil, err
	}
	p.private, warnings = r.sweepFiles(), append(p.Spec.shadowedFlags(r.flagKeys()), warnings...)
	if r.Resumes == nil {
		err = p.checkSamples()
	}
	return p, warnings, err
}

// sweepFiles returns the request's sweeps and their folders, which no sandbox may see.
func (r Request) sweepFiles() (paths []string) {
	for _, source := range append(slices.Clone(r.sweeps), r.Source) {
		if IsSweep(source) {
			paths = append(paths, source, filepath.Dir(source))
		}
	}
	return paths
}

// flagKeys returns the keys of the settings that flags have given.
func (r Request) flagKeys() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.Settings)), func(key string) bool { return slices.Contains(r.fromSweep, key) })
}

// checked makes the plan of a spec, with its policies, and refuses it if it cannot run. stored is as for readInputs.
func checked(ctx context.Context, spec Spec, cache string, elsewhere, stored bool, resumes *Manifest) (*Plan, []string, error) {
	p, err := readInputs(ctx, spec, cache, stored)
	if err != nil {
		return nil, nil, err
	}
	if err := p.checkAgents(); err != nil {
		return nil, nil, err
	}
	if err := p.NewPolicies(elsewhere); err != nil {
		return nil, nil, err
	}
	if err := p.checkSecrets(ctx, resumes); err != nil {
		return nil, nil, err
	}
	if err := p.checkImages(ctx); err != nil {
		return nil, nil, err
	}
	warnings, err := p.check(ctx)
	return p, warnings, err
}

func (r Request) spec() (spec Spec, err error) {
	spec = Spec{Datasets: []Dataset{{Source: r.Source}}, Variants: []Variant{{Name: r.Variant}}, Agents: r.Agents}
	if IsSweep(r.Source) {
		if spec, err = ReadSweep(r.Source); err != nil {
			return spec, err
		}
	}
	for _, source := range r.More {
		spec.Datasets = append(spec.Datasets, Dataset{Source: source})
	}
	if len(r.Datasets) > 0 {
		spec.Datasets = slices.Clone(r.Datasets)
	}
	for i := range spec.Datasets {
		d := &spec.Datasets[i]
		d.Split, d.Format = cmp.Or(r.Split, d.Split), cmp.Or(r.Format, d.Format)
		if r.Resumes != nil && i < len(r.Resumes.Datasets) {
			was := r.Resumes.Datasets[i]
			d.Legacy = was.Legacy
			if was.Legacy && d.Format != "" {
				return spec, errors.New("--dataset-format cannot change how a run that has begun is graded: resume without it, and then regrade")
			}
		}
	}
	spec.Partial, spec.KeepChecks = spec.Partial || r.Partial, r.KeepChecks
	for _, name := range r.Policies {
		spec.Policies = append(spec.Policies, Policy{Name: name, Spec: name, MountsAgent: r.MountsAgent})
	}
	spec.Attempts, spec.Limit = cmp.Or(r.Attempts, spec.Attempts), cmp.Or(r.Limit, spec.Limit)
	spec.Seed = cmp.Or(r.Seed, spec.Seed)
	if len(r.Tasks) > 0 {
		spec.Tasks = r.Tasks
	}
	spec.Exclude = append(spec.Exclude, r.Exclude...)
	spec.SkipUnsupported = spec.SkipUnsupported || r.SkipUnsupported || r.Resumes != nil && r.Resumes.SkipUnsupported
	if spec.files = append(spec.files, r.Files...); r.Resumes != nil { // The run has its list of what is hidden.
		spec.files = nil
	}
	return spec, spec.override(r.Settings)
}
