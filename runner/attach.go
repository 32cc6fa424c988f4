package runner

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io/fs"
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
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(note))})
	_, unwritten := archive.Write(note)
	if err := errors.Join(err, unwritten, archive.Close()); err != nil {
		return err
	}
	return c.Put(ctx, privateDir(c.name), &packed)
}

// Recall returns a note that Remember has kept, or nil.
func (c *Cell) Recall(ctx context.Context, name string) ([]byte, error) {
	note, err := c.ReadFile(ctx, privateDir(c.name)+"/"+name, maxNote)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrTooLarge) {
		return nil, nil
	}
	return note, err
}
