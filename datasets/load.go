package datasets

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise/reprise/internal/textfile"
)

// Load reads a dataset, which it recognises by content: a file of rows (JSON Lines, a JSON array, CSV
// or TSV, each perhaps compressed, or Parquet), a Harbor task's folder, or a folder of those.
// Its errors are of the form "file:line: cause".
func Load(ctx context.Context, path string) (*Dataset, error) { return loadPath(ctx, path, false) }

// LoadStored is Load for a dataset that a run has stored already, and so has to open: an answer
// that can be read in two ways stays as it is written, and a near miss of a key in task.toml is ignored.
func LoadStored(ctx context.Context, path string) (*Dataset, error) { return loadPath(ctx, path, true) }

func loadPath(ctx context.Context, path string, stored bool) (*Dataset, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, pathError(path, err)
	}
	if !info.IsDir() && filepath.Base(path) == taskFile {
		return loadFolder(ctx, filepath.Dir(path), stored)
	}
	if info.IsDir() {
		return loadFolder(ctx, path, stored)
	}
	c := collector{set: &Dataset{Name: fileName(path), Path: path}, lines: map[string]int{}, unit: "line", stored: stored}
	each := func(row textfile.Row) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return c.add(row)
	}
	if info.Mode().IsRegular() && isParquet(path) {
		c.unit = "row"
		err = parquetRows(ctx, path, each)
	} else {
		err = textfile.Rows(path, columns, each)
	}
	if err != nil {
		return nil, err
	}
	if len(c.set.Tasks) == 0 {
		return nil, fmt.Errorf("%s: no task can be graded: %s", path, c.set.Skipped[0].Reason)
	}
	return c.set, nil
}

// pathError words a fault of the file system as "path: cause".
func pathError(path string, err error) error {
	if e := new(fs.PathError); errors.As(err, &e) {
		err = e.Err
	}
	return fmt.Errorf("%s: %w", path, err)
}

// fileName drops a file's extensions, but not a dotted version such as that of "set-v1.2.jsonl".
func fileName(path string) string {
	extensions := []string{".gz", ".gzip", ".zst", ".zstd", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet", ".pq"}
	name := filepath.Base(path)
	for {
		ext := filepath.Ext(name)
		if ext == name || !slices.Contains(extensions, strings.ToLower(ext)) {
			return name
		}
		name = strings.TrimSuffix(name, ext)
	}
}

// collector gathers a file's rows into a dataset.
type collector struct {
	set *Dataset
	// lines holds where each id was seen; unit is what the file's positions are called.
	lines map[string]int
	unit  string
	// graded says whether the first row brought its own means of grading.
	graded   bool
	decimals decimals
	// stored is set by LoadStored.
	stored bool
}

func (c *collector) add(row textfile.Row) error {
	task, err := parse(row.JSON, strconv.Itoa(len(c.lines)))
	skip := errors.Is(err, errUngradable)
	if err != nil && !skip {
		return err
	}
	// A worked solution is prose, which no spreadsheet has rewritten.
	if a := task.Answer; a != nil && row.Separator != 0 && row.Separator != ',' && task.Reference == "#### "+a.Value {
		value, err := c.decimals.read(a.Value, row.Separator)
		if err != nil && !c.stored {
			return fmt.Errorf("task %q: %w", task.ID, err)
		}
		a.Value = value
		task.Reference = "#### " + a.Value
		if err := task.setDigest(nil); err != nil {
			return err
		}
	}
	if line, ok := c.lines[task.ID]; ok {
		return fmt.Errorf("task %q is repeated: it is also at %s %d", task.ID, c.unit, line)
	}
	graded := skip || task.Checks() != NoChecks
	if len(c.lines) == 0 {
		c.graded = graded
	}
	switch {
	case c.graded && !graded:
		return fmt.Errorf("task %q has no tests or answer, unlike the rows before it", task.ID)
	case graded && !c.graded:
		return fmt.Errorf("task %q has tests or an answer, unlike the rows before it", task.ID)
	}
	c.lines[task.ID] = row.Line
	if skip {
		c.set.Skipped = append(c.set.Skipped, Skipped{ID: task.ID, Reason: err.Error()})
	} else {
		c.set.Tasks = append(c.set.Tasks, task)
	}
	return nil
}
