package plan

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/reprise/reprise/datasets/samples"
	"github.com/reprise/reprise/internal/textfile"
)

// samplesInput identifies the run's copy of a samples file. That of a folder is one file with the text of all.
func samplesInput(ctx context.Context, path string) (Input, error) {
	if files, err := samples.Files(path); err != nil || files[0] == path {
		in, fileErr := fileInput(ctx, path)
		return in, cmp.Or(err, fileErr)
	}
	in, err := samplesContent(path, fileContent).copyTo(ctx, io.Discard)
	in.File = filepath.Base(path) + ".jsonl"
	return in, err
}

// samplesContent returns the text of all the files in a folder of samples, and for a file what single does.
func samplesContent(path string, single func(path string) content) content {
	return func(w io.Writer) error {
		files, err := samples.Files(path)
		if err == nil && files[0] == path {
			return single(path)(w)
		}
		for _, file := range files {
			if err = textContent(file)(w); err != nil {
				break
			}
		}
		return err
	}
}

// textContent is a file's text, decompressed, with a line end after it.
func textContent(path string) content {
	return func(w io.Writer) error {
		if err := textfile.Copy(w, path); err != nil {
			return err
		}
		_, err := io.WriteString(w, "\n")
		return err
	}
}

// readSamples reads a policy's samples, and returns nil if it has no path.
func (p *Plan) readSamples(ctx context.Context, path string) (file *samples.File, err error) {
	read := func(ctx context.Context, path string) (*samples.File, error) {
		return samples.Read(ctx, path, p.spoolDir)
	}
	switch {
	case path == "":
		return nil, nil
	case p.stored:
		file, err = textfile.ReadStored(ctx, path, read)
	default:
		if file, err = read(ctx, path); err == nil {
			err = file.Repeated
		}
	}
	// A stored folder holds only the chosen tasks, so samples are checked against the user's own.
	if err != nil || p.sources == nil || p.Spec.Origin != nil {
		return file, err
	}
	if lists, rows := file.Lists(), p.datasets[0].Len(); len(p.datasets) == 1 && lists > 0 && !p.stored {
		switch name := p.Spec.Datasets[0].Name; {
		case lists > rows:
			return nil, fmt.Errorf("%s has %d lists of completions, which go by position, and %s has only %d rows", path, lists, name, rows)
		case lists < rows && !p.Spec.Partial && p.Spec.Limit == 0:
			return nil, fmt.Errorf("%s has %d lists of completions, which go by position, and %s has %d rows: name the split that they answer "+
				"or, if they answer the first rows, pass --limit %[2]d or --partial", path, lists, name, rows)
		}
	}
	file.Conversing = p.conversing()
	return file, file.Check(ctx, p.datasets...)
}

// checkSamples refuses a samples file that answers only some of a dataset's chosen tasks, as its
// score would pass for the dataset's.
func (p *Plan) checkSamples() error {
	for _, c := range p.Combinations {
		if c.Unsampled == 0 || c.Tasks == 0 || p.Spec.Partial || p.Spec.Origin != nil {
			continue
		}
		file, _ := c.Policy.samplesFile()
		return fmt.Errorf("%s has no samples for %d of the %d tasks of %s, such as %q: add them, choose the others with --tasks or --limit, "+
			"or pass --partial to score only those that it answers", file, c.Unsampled, c.Unsampled+c.Tasks, c.Dataset.Name, c.firstUnsampled)
	}
	return nil
}
