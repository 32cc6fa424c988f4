package audit

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/reprise/reprise/internal/blob"
)

// chain is one log, read up to its first problem.
type chain struct {
	name  string
	files []string
	// hashes holds that of each record.
	hashes []string
	bytes  int64
	// last is the action of the last record. torn is the size of an unfinished line after it.
	last string
	torn int64
	// others is what the log's own records say of the other logs.
	others  []anchor
	problem *Problem
}

// readChain reads a log from its one file, or from its segments in order.
func readChain(ctx context.Context, store blob.Store, name string, files []string) *chain {
	c := &chain{name: name, files: files}
	for i, file := range files {
		line, err := c.readFile(ctx, store, file)
		if err == nil && c.torn > 0 && (i < len(files)-1 || c.sealed()) {
			err = errors.New("the line is unfinished, and not where a write could have been interrupted")
		}
		if err != nil {
			c.problem = &Problem{File: file, Line: line, Cause: err.Error()}
			break
		}
	}
	return c
}

// readFile returns the number of the last line that it came to.
func (c *chain) readFile(ctx context.Context, store blob.Store, name string) (int, error) {
	file, err := store.Get(ctx, name)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	lines := bufio.NewScanner(file)
	lines.Buffer(make([]byte, 64<<10), maxLine)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if end := bytes.IndexByte(data, '\n') + 1; end > 0 {
			return end, data[:end], nil
		}
		if atEOF {
			c.torn = int64(len(data))
		}
		return 0, nil, nil
	})
	number := 1
	for ; lines.Scan(); number++ {
		if err := c.add(lines.Bytes()); err != nil {
			return number, err
		}
	}
	return number, lines.Err()
}

func (c *chain) add(line []byte) error {
	var r record
	err := json.Unmarshal(line, &r)
	switch due := len(c.hashes); {
	case !intact(line) && r.Version > version:
		return fmt.Errorf("the record was changed, or %w", errNewer(r.Version))
	case r.Version > version:
		return errNewer(r.Version)
	case err != nil || !intact(line):
		return errors.New("the record was changed: it does not match its hash")
	case r.Seq > due:
		return fmt.Errorf("a record was removed or moved: found number %d where %d was due", r.Seq, due)
	case r.Seq < due:
		return fmt.Errorf("a record was repeated or moved: found number %d where %d was due", r.Seq, due)
	case r.Prev != c.head():
		return errors.New("the record before this one was replaced")
	case c.sealed():
		return errors.New("a record was added after the log was sealed")
	case (due == 0) != (r.Action == opened):
		return errors.New("a log must be opened once, by its first record")
	}
	if r.Action == opened || r.Action == closed || r.Action == recovered {
		var own ownParameters
		if json.Unmarshal(r.Parameters, &own) != nil || own.Log != c.name {
			return fmt.Errorf("the file was renamed or copied: its records are those of %q", own.Log)
		}
		c.others = append(c.others, own.Others...)
	}
	c.hashes, c.last = append(c.hashes, r.Hash), r.Action
	c.bytes += int64(len(line))
	return nil
}

func (c *chain) sealed() bool { return c.last == closed || c.last == recovered }

func (c *chain) head() string {
	if len(c.hashes) == 0 {
		return ""
	}
	return c.hashes[len(c.hashes)-1]
}

// reaches returns nil if the chain holds what the anchor says that it does.
func (c *chain) reaches(a anchor) error {
	switch {
	case a.Records <= 0:
		return nil
	case len(c.files) == 0:
		return fmt.Errorf("the log was removed: it had at least %d records", a.Records)
	case len(c.hashes) < a.Records:
		return fmt.Errorf("the log was cut off: it has %d records and had at least %d", len(c.hashes), a.Records)
	case c.hashes[a.Records-1] != a.Hash:
		return fmt.Errorf("the log was rewritten: its first %d records are not those that it had", a.Records)
	}
	return nil
}
