package plan

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
)

// options say how the dataset is read. stored is as for readInputs.
func (d *Dataset) options(stored bool, cache string) datasets.Options {
	unread := func(id string, _ error) bool { return slices.Contains(d.Unread, id) }
	return datasets.Options{Format: d.Format, Split: d.Split, Legacy: d.Legacy, Stored: stored, Tolerate: unread, SpoolDir: spoolDir(cache)}
}

// inputs returns the objects that are the run's copy of the dataset.
func (d *Dataset) inputs() []Input {
	if len(d.Shards) > 0 {
		return d.Shards
	}
	return []Input{d.Input}
}

// addDataset reads one of the user's datasets, and fills in what the run keeps of it.
func (p *Plan) addDataset(ctx context.Context, d *Dataset, cache string) error {
	source, err := d.find(ctx, cache)
	if err != nil {
		return err
	}
	if err := d.identify(ctx, source.Files); err != nil {
		return err
	}
	options := d.options(p.stored, cache)
	options.Tolerate = p.Spec.tolerance(source)
	set, err := p.Spec.read(ctx, d, options, source)
	if err == nil {
		err = p.Spec.settle(ctx, d, set)
	}
	if err != nil {
		return err
	}
	chosen, err := p.Spec.choose(ctx, set)
	if err != nil {
		return err
	}
	if source.Files == nil {
		if d.Input, err = folderContent(set, chosen).copyTo(ctx, io.Discard); err != nil {
			return err
		}
	}
	d.Split, d.Filter, d.Formats = source.Split, source.Filter, set.Formats
	taken := func(name string) bool {
		return slices.ContainsFunc(p.Spec.Datasets[:len(p.datasets)], func(other Dataset) bool { return other.Name == name })
	}
	if d.Name == "" && d.Split != "" && taken(set.Name) {
		d.Name = splitName(set.Name, d.Split)
	}
	if d.Name = cmp.Or(d.Name, set.Name); taken(d.Name) {
		return fmt.Errorf("%s: another dataset is also named %s; rename one of them", d.Source, d.Name)
	}
	p.datasets, p.chosen, p.sources = append(p.datasets, set), append(p.chosen, chosen), append(p.sources, source)
	return nil
}

// splitName names a dataset whose own name an earlier split has taken.
func splitName(name, split string) string { return name + "-" + strings.ReplaceAll(split, "/", "-") }

func (d *Dataset) find(ctx context.Context, cache string) (datasets.Source, error) {
	if d.copies != nil {
		return d.sourceOf(d.copies), nil
	}
	path, err := datasets.Resolve(ctx, d.Source, cache)
	if err != nil {
		return datasets.Source{}, err
	}
	return datasets.Find(path, d.Split)
}

// sourceOf returns the source whose files are copies of the dataset's.
func (d *Dataset) sourceOf(copies []string) datasets.Source {
	return datasets.Source{Name: d.Name, Path: copies[0], Files: copies, Split: d.Split, Filter: d.Filter}
}

// identify fills in the Input, and the Shards, of a dataset's files.
func (d *Dataset) identify(ctx context.Context, files []string) error {
	d.Input, d.Shards = Input{}, nil
	var digests []string
	for _, file := range files {
		in, err := fileInput(ctx, file)
		if err != nil {
			return err
		}
		d.Shards, digests = append(d.Shards, in), append(digests, in.Digest)
		d.Input = Input{Digest: in.Digest, Size: d.Input.Size + in.Size, File: cmp.Or(d.Input.File, in.File)}
	}
	if len(files) > 1 {
		d.Input.Digest = digest(digests)
	} else {
		d.Shards = nil
	}
	return nil
}

// fetch returns the paths of the run's copies of the dataset, each of which get puts in the cache.
func (d *Dataset) fetch(get func(Input) (string, error)) (paths []string, err error) {
	for _, in := range d.inputs() {
		path, err := get(in)
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// loadCopy reads the run's copy of the dataset, even if a new run would refuse it. get is as for fetch.
func (d *Dataset) loadCopy(ctx context.Context, cache string, get func(Input) (string, error)) (*datasets.Index, error) {
	paths, err := d.fetch(get)
	switch {
	case err != nil:
		return nil, err
	case d.Input.Size == 0: // None of its task folders was chosen.
		return &datasets.Index{}, nil
	case d.Input.File == "":
		source, err := datasets.Find(paths[0], d.Split)
		if err != nil {
			return nil, err
		}
		return d.options(true, cache).Read(ctx, source)
	}
	return d.options(true, cache).Read(ctx, d.sourceOf(paths))
}

// mixtures says in what way a dataset is of several things, which its score then pools.
func (d *Dataset) mixtures(source datasets.Source) (warnings []string) {
	if len(d.Formats) > 1 {
		warnings = append(warnings, fmt.Sprintf("%s has rows of several formats (%s), and each is graded by its own; --dataset-format reads all by one",
			d.Name, strings.Join(d.Formats, ", ")))
	}
	for _, file := range source.Files {
		if first := source.Files[0]; d.copies == nil && filepath.Dir(file) != filepath.Dir(first) {
			return append(warnings, fmt.Sprintf("%s pools the files of several folders, such as %s and %s", d.Name, first, file))
		}
	}
	return warnings
}
