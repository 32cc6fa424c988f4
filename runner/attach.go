package runner

import (
	"archive/tar"
	"context"
	"errors"
	"io/fs"

	"github.com/reprise/reprise/datasets/taskfiles"
)

// maxNote bounds what Recall reads.
const maxNote = 1 << 20

// ID identifies the process to Attach.
func (p *Process) ID() int { return p.serial }

// Attach takes over a process that was started, without a time limit or a terminal, in the sandbox from
// whose checkpoint this one came. If the checkpoint lacks it, every call of the Process fails.
func (c *Cell) Attach(ctx context.Context, id int) *Process { return c.newProcess(ctx, id, false, 0) }

// Remember keeps a note in the cell's memory, where a checkpoint with memory has it and no other does.
// The cell's processes can read and change it.
func (c *Cell) Remember(ctx context.Context, name string, note []byte) error {
	return c.Put(ctx, privateDir(c.name), taskfiles.Flat(tar.Header{Mode: 0o600}, map[string][]byte{name: note}))
}

// Recall returns a note that Remember has kept, or nil.
func (c *Cell) Recall(ctx context.Context, name string) ([]byte, error) {
	note, err := c.ReadFile(ctx, privateDir(c.name)+"/"+name, maxNote)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrTooLarge) {
		return nil, nil
	}
	return note, err
}
