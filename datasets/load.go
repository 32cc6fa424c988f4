package datasets

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise/reprise/datasets/internal/arrowfile"
	"github.com/reprise/reprise/datasets/internal/shards"
	"github.com/reprise/reprise/internal/spool"
	"github.com/reprise/reprise/internal/textfile"
)

// Options say how a dataset is read. The zero value recognises the format of each row.
type Options struct {
	// Format, if set, reads every row, and the tests that it does not use are left out.
	Format string
	// Split chooses among the splits and configs of a folder, or among a file's rows by their "split".
	Split string
	// Stored is for a dataset that a run has accepted before, and so has to open: an answer that can be read
	// in two ways stays as it is written, and a near miss of a key in task.toml and the checksums of Parquet pages are ignored.
	Stored bool
	// Legacy is for a run that has no format on record. Its rows are read by legacyFormats, and a chat is joined into one text.
	Legacy bool
	// Tolerate, if set, is asked about each task that has an id but cannot be read. If it agrees, the task
	// is among the Skipped with its Fault, and the dataset may be left with no other.
	Tolerate func(id string, fault error) bool
	// SpoolDir is where the rows of a large dataset are kept, as in spool.List.
	SpoolDir string
}

func (o Options) tolerates(id string, fault error) bool {
	return fault != nil && id != "" && o.Tolerate != nil && o.Tolerate(id, fault)
}

// Load reads a dataset into memory. It recognises it by content: a file of rows (JSON Lines, a JSON array, CSV
// or TSV, each perhaps compressed, Parquet or Arrow), a folder or a pattern of such files, a Harbor
// task's folder, or a folder of those. Its errors are of the form "file:line: cause".
func Load(ctx context.Context, path string) (*Dataset, error) { return Options{}.Load(ctx, path) }

// Load is the function Load with options.
func (o Options) Load(ctx context.Context, path string) (*Dataset, error) {
	source, err := Find(path, o.Split)
	if err != nil {
		return nil, err
	}
	set, _, err := o.read(ctx, source, math.MaxInt)
	return set, err
}

// smallDataset is how much memory the tasks of a dataset may take, in bytes, and still stay there.
const smallDataset = 8 << 20

// Read checks all that Find has found, and returns its index. Positions run on from one file to the next.
func (o Options) Read(ctx context.Context, source Source) (*Index, error) {
	_, index, err := o.read(ctx, source, smallDataset)
	return index, err
}

// read also returns the dataset itself, unless its tasks take more than room bytes.
func (o Options) read(ctx context.Context, source Source, room int) (*Dataset, *Index, error) {
	if err := CheckFormat(o.Format); err != nil {
		return nil, nil, err
	}
	if source.Files == nil {
		if o.Format != "" && o.Format != harborFormat.Name {
			return nil, nil, fmt.Errorf("%s holds tasks of the format %s, not rows of %s", source.Path, harborFormat.Name, o.Format)
		}
		return o.readFolders(ctx, source, room)
	}
	c := o.newCollector(source, room)
	for _, file := range source.Files {
		// A shard may be empty, as when a filter has left it no rows.
		if err := c.addFile(ctx, file); err != nil && (len(source.Files) == 1 || !errors.Is(err, textfile.ErrEmpty)) {
			return nil, nil, err
		}
	}
	index := c.finish()
	switch {
	case index.Len() > len(index.Skipped) || slices.ContainsFunc(index.Skipped, func(task Skipped) bool { return task.Fault != nil }):
		if o.Stored {
			return c.set, index, nil
		}
		return c.set, index, checkOneDataset(ctx, index, c.files, o.SpoolDir)
	case len(index.Skipped) > 0:
		return nil, nil, fmt.Errorf("%s: no task can be graded: %s", source.Path, index.Skipped[0].Reason)
	case len(c.otherSplits) > 0:
		return nil, nil, fmt.Errorf("%s has no split %q; its rows have %s", source.Path, o.Split, listed(c.otherSplits))
	}
	return nil, nil, fmt.Errorf("%s: the files have no rows", source.Path)
}

// pathError words a fault of the file system as "path: cause".
func pathError(path string, err error) error {
	if e := new(fs.PathError); errors.As(err, &e) {
		err = e.Err
	}
	return fmt.Errorf("%s: %w", path, err)
}

// collector gathers the rows of files, or the tasks of folders, into an index.
type collector struct {
	Options
	index *Index
	// set has the same tasks, until they have taken up room. It is nil from then on.
	set  *Dataset
	room int
	// ids numbers them by their positions. The last of files is the one being read.
	ids   *spool.Names
	files []shard
	// graded says whether the first sound row brought its own means of grading.
	graded   *bool
	decimals decimals
	// filter is as in Source, and otherSplits names some of the splits that it has left out.
	filter      bool
	otherSplits []string
}

func (o Options) newCollector(source Source, room int) *collector {
	rows := &spooledRows{options: o, identities: spool.List{Dir: o.SpoolDir}, rows: spool.List{Dir: o.SpoolDir}}
	return &collector{
		Options: o, index: &Index{Name: source.Name, Path: source.Path, skipped: map[int]bool{}, spooled: rows},
		set: &Dataset{Name: source.Name, Path: source.Path}, room: room, ids: spool.NewNames(o.SpoolDir), filter: source.Filter,
	}
}

func (c *collector) addFile(ctx context.Context, path string) error {
	each := func(row textfile.Row) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return c.add(row)
	}
	c.files = append(c.files, shard{path: path, family: shards.Family(path), unit: "row", first: c.index.Len(), end: c.index.Len()})
	switch head := firstBytes(path); {
	case bytes.HasPrefix(head, []byte("PAR1")):
		return parquetRows(ctx, path, spill{spillAbove, c.SpoolDir}, !c.Stored, each)
	case arrowfile.Recognizes(head):
		return arrowRows(path, spill{spillAbove, c.SpoolDir}, each)
	}
	c.files[len(c.files)-1].unit = "line"
	read := func(_ context.Context, path string) (any, error) {
		return nil, rowReader.Rows(path, each)
	}
	if c.Stored {
		_, err := textfile.ReadStored(ctx, path, read)
		return err
	}
	_, err := read(ctx, path)
	return err
}

// firstBytes returns the start of a regular file. Any other can be read only once.
func firstBytes(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	head, _ := io.ReadAll(io.LimitReader(f, 8)) // The reader meets an error again.
	return head
}

func (c *collector) add(row textfile.Row) error {
	if row.Separator != 0 {
		row.JSON = c.respell(row.JSON)
	}
	values, err := textfile.ParseFields(row.JSON)
	if err != nil {
		return err
	}
	if keep, err := c.inSplit(values); !keep {
		return err
	}
	task, err := c.parse(row.JSON, values, strconv.Itoa(c.index.Len()))
	ungradable := errors.Is(err, errUngradable)
	if err == nil || ungradable {
		err = cmp.Or(c.readDecimals(&task, row.Separator, &c.decimals), c.checkLike(task.ID, ungradable || task.Checks() != NoChecks), err)
	}
	switch {
	case err == nil:
		return c.keep(&task, identify(&task, values), row)
	case errors.Is(err, errUngradable):
		c.index.Skipped = append(c.index.Skipped, Skipped{ID: task.ID, Reason: err.Error()})
	case c.tolerates(task.ID, err):
		c.index.Skipped = append(c.index.Skipped, Skipped{ID: task.ID, Reason: err.Error(), Fault: err})
	default:
		return err
	}
	return c.keep(nil, identify(&task, values), textfile.Row{Line: row.Line})
}

// keep gives a row the next position. task is nil if it is skipped.
func (c *collector) keep(task *Task, identity Identity, row textfile.Row) error {
	if err := c.admit(identity.ID); err != nil {
		return err
	}
	file := &c.files[len(c.files)-1]
	if task != nil {
		file.tasks, file.format = file.tasks+1, cmp.Or(file.format, task.Format)
	}
	file.end++
	const taskSize, copies = 1 << 10, 2 // A task has its row, and most of that again in its fields.
	c.count(task, identity, taskSize+copies*len(row.JSON))
	return c.index.spooled.add(identity, row)
}

// count notes the task that the spool is about to get, which takes size bytes in memory. It is nil if it is skipped.
func (c *collector) count(task *Task, identity Identity, size int) {
	if task == nil {
		c.index.skipped[c.index.Len()] = true
	} else {
		c.index.describe(task)
	}
	c.room -= size
	switch {
	case c.room < 0:
		c.set = nil
	case task != nil:
		c.set.Tasks = append(c.set.Tasks, *task)
		fallthrough
	default:
		c.set.Positions = append(c.set.Positions, identity)
	}
}

// finish returns the index, which is that of the set if all tasks have had room there.
func (c *collector) finish() *Index {
	if c.set == nil {
		return c.index
	}
	c.set.Skipped = c.index.Skipped
	return c.set.Index()
}

func identify(task *Task, values textfile.Fields) Identity {
	identity := Identity{ID: task.ID, Aliases: task.Aliases}
	for _, name := range KeyNames {
		if key, _ := values.Scalar(name); key != "" {
			if identity.Keys == nil {
				identity.Keys = map[string]string{}
			}
			identity.Keys[name] = strings.TrimSpace(key)
		}
	}
	return identity
}

func (c *collector) inSplit(row textfile.Fields) (bool, error) {
	if !c.filter {
		return true, nil
	}
	split, _ := row.Scalar("split")
	switch split = strings.TrimSpace(split); {
	case split == "":
		return false, fmt.Errorf(`--split %s: neither the file's name nor a field "split" says which split the row is of`, c.Split)
	case split != c.Split && len(c.otherSplits) <= maxListed && !slices.Contains(c.otherSplits, split):
		c.otherSplits = append(c.otherSplits, split)
	}
	return split == c.Split, nil
}

// readDecimals reads the answer in a table whose decimal mark may be a comma.
func (o Options) readDecimals(task *Task, separator rune, earlier *decimals) error {
	a := task.Answer
	// A worked solution is prose, which no spreadsheet has rewritten.
	if a == nil || separator == 0 || separator == ',' || task.Reference != "#### "+a.Value {
		return nil
	}
	value, err := earlier.read(a.Value, separator)
	if err != nil && !o.Stored {
		return fmt.Errorf("task %q: %w", task.ID, err)
	}
	a.Value, task.Reference = value, "#### "+value
	question, _ := SplitDigest(task.Digest)
	err = task.setDigest(nil)
	task.Digest = question + task.Digest[len(question):]
	return err
}

// checkLike refuses a row that is unlike the others in bringing a means of grading.
func (c *collector) checkLike(id string, graded bool) error {
	switch c.graded = cmp.Or(c.graded, &graded); {
	case *c.graded && !graded:
		return fmt.Errorf("task %q has no tests or answer, unlike the rows before it", id)
	case graded && !*c.graded:
		return fmt.Errorf("task %q has tests or an answer, unlike the rows before it", id)
	}
	return nil
}

// admit refuses an id that is repeated.
func (c *collector) admit(id string) error {
	position, isNew, err := c.ids.Add(id)
	if isNew || err != nil {
		return err
	}
	line, err := c.index.spooled.line(position)
	if err != nil {
		return err
	}
	first := c.files[slices.IndexFunc(c.files, func(file shard) bool { return position < file.end })]
	if first.path != c.files[len(c.files)-1].path {
		return fmt.Errorf("task %q is repeated: it is also at %s %d of %s", id, first.unit, line, first.path)
	}
	return fmt.Errorf("task %q is repeated: it is also at %s %d", id, first.unit, line)
}
