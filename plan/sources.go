package plan

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// WithDatasets returns the request with its Datasets read from sources, for a command that brings its
// own policies. A source is a dataset's name or path, or a sweep, of which it takes the datasets
// with their own settings, the choice of tasks, and the shared settings, beneath the request's. It
// passes over a sweep's policies, attempts and seed, and the variants of a setting that only a policy
// heeds. Any other setting that the sweep varies must be among the request's. It opens no dataset.
func (r Request) WithDatasets(sources ...string) (Request, error) {
	r.Source, r.More, r.Datasets = "", nil, nil
	for _, source := range sources {
		if !IsSweep(source) {
			r.Datasets = append(r.Datasets, Dataset{Source: source})
			continue
		}
		sweep, err := ReadSweep(source)
		if err != nil {
			return r, err
		}
		if len(sources) > 1 && len(sweep.Settings)+len(sweep.Tasks)+len(sweep.Exclude)+sweep.Limit > 0 {
			return r, fmt.Errorf("%s has shared settings or a choice of tasks, which would also apply to the other datasets; "+
				"name it alone, or give the settings to its datasets", source)
		}
		if err := r.takeSweep(sweep); err != nil {
			return r, fmt.Errorf("%s: %w", source, err)
		}
		r.sweeps = append(slices.Clone(r.sweeps), source)
	}
	return r, nil
}

func (r *Request) takeSweep(sweep Spec) error {
	for _, d := range sweep.Datasets {
		if err := (Spec{Variants: sweep.Variants}).checkClashes(&d); err != nil {
			return err
		}
	}
	settings := sweep.Settings
	for _, key := range slices.Sorted(maps.Keys(sweep.Variants[0].Settings)) {
		first := sweep.Variants[0].Settings[key]
		setting, _ := lookup(Known, key)
		switch varies := slices.ContainsFunc(sweep.Variants, func(v Variant) bool { return !bytes.Equal(v.Settings[key], first) }); {
		case !varies:
			settings[key] = first
		case r.Settings[key] == nil && !setting.mayChange && key != agentKey && !slices.Contains(policyKeys, key):
			return fmt.Errorf("the sweep varies %s; choose one value with %s", key, flagName(key))
		}
	}
	r.fromSweep = slices.DeleteFunc(slices.Collect(maps.Keys(settings)), func(key string) bool { return r.Settings[key] != nil })
	maps.Copy(settings, r.Settings)
	r.Datasets, r.Settings = append(r.Datasets, sweep.Datasets...), settings
	if len(r.Tasks) == 0 {
		r.Tasks = sweep.Tasks
	}
	r.Files = slices.Concat(r.Files, sweep.files)
	r.Exclude, r.Limit = slices.Concat(sweep.Exclude, r.Exclude), cmp.Or(r.Limit, sweep.Limit)
	r.SkipUnsupported = r.SkipUnsupported || sweep.SkipUnsupported
	return nil
}

// WithoutSweptAgents returns the request less the agents that WithDatasets took from a sweep.
func (r Request) WithoutSweptAgents() Request {
	r.Settings, r.Datasets = maps.Clone(r.Settings), slices.Clone(r.Datasets)
	if slices.Contains(r.fromSweep, agentKey) {
		delete(r.Settings, agentKey)
	}
	for i := range r.Datasets {
		d := &r.Datasets[i]
		d.Settings = maps.Clone(d.Settings)
		delete(d.Settings, agentKey)
	}
	return r
}
