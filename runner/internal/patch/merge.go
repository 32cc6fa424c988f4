package patch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/reprise/reprise/runner/internal/diff"
)

// piece is a range of some version that belongs at an offset of the merged file.
type piece struct{ from, to, length int64 }

// merger goes back along a chain. It writes each byte once, from the newest folder that has it.
type merger struct {
	target *os.File
	// wanted is what has yet to be written, as ranges of the version that is read next.
	wanted []piece
	buffer []byte
}

// Merge writes the last version of the file name into the folder dir. The chain has at least one patch.
func Merge(ctx context.Context, chain []string, name, dir string) (err error) {
	m := &merger{buffer: make([]byte, blockSize)}
	if m.target, err = os.Create(filepath.Join(dir, name)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.target.Close()) }()
	for i, folder := range slices.Backward(chain) {
		isLast, path := i == len(chain)-1, filepath.Join(folder, name)
		if !isLast && len(m.wanted) == 0 {
			break
		}
		take := m.takeFromBase
		if i > 0 {
			path += Suffix
			take = func(ctx context.Context, file *os.File) error { return m.takeFromPatch(ctx, file, isLast) }
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(take(ctx, file), file.Close()); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

func (m *merger) takeFromBase(ctx context.Context, file *os.File) error {
	for _, p := range m.wanted {
		if err := ctx.Err(); err != nil {
			return err
		}
		copied, err := io.CopyBuffer(io.NewOffsetWriter(m.target, p.to), io.NewSectionReader(file, p.from, p.length), m.buffer)
		if err != nil {
			return err
		} else if copied != p.length {
			return errDamaged
		}
	}
	return nil
}

func (m *merger) takeFromPatch(ctx context.Context, file *os.File, wantsAll bool) error {
	t, err := readTable(file)
	if err != nil {
		return err
	}
	// starts has the offset of each edit in this version, and newStarts that in the patch's new bytes.
	starts, newStarts := make([]int64, len(t.edits)+1), make([]int64, len(t.edits)+1)
	for i, e := range t.edits {
		starts[i+1], newStarts[i+1] = starts[i]+e.length, newStarts[i]
		if e.source == isNew {
			newStarts[i+1] += e.length
		}
	}
	if wantsAll {
		m.wanted = []piece{{length: starts[len(t.edits)]}}
	}
	var older []piece
	blocks := map[int64][]piece{}
	for _, p := range m.wanted {
		after, _ := slices.BinarySearch(starts, p.from+1)
		for i := after - 1; p.length > 0; {
			if i >= len(t.edits) {
				return errDamaged
			}
			into := p.from - starts[i]
			length := min(p.length, t.edits[i].length-into)
			if source := t.edits[i].source; source != isNew {
				older = append(older, piece{source + into, p.to, length})
			} else {
				block, from := (newStarts[i]+into)/blockSize, (newStarts[i]+into)%blockSize
				length = min(length, blockSize-from)
				blocks[block] = append(blocks[block], piece{from, p.to, length})
			}
			if p = (piece{p.from + length, p.to + length, p.length - length}); p.from == starts[i+1] {
				i++
			}
		}
	}
	m.wanted = older
	return m.writeBlocks(ctx, file, t, blocks)
}

// writeBlocks writes the pieces that are wanted of each block of a patch.
func (m *merger) writeBlocks(ctx context.Context, file *os.File, t table, blocks map[int64][]piece) error {
	bounds := append([]int64{0}, t.blockEnds...)
	for _, block := range slices.Sorted(maps.Keys(blocks)) {
		if block >= int64(len(t.blockEnds)) {
			return errDamaged
		}
		data, err := readFrame(file, bounds[block], bounds[block+1], m.buffer)
		if err != nil {
			return err
		}
		for _, p := range blocks[block] {
			if p.from+p.length > int64(len(data)) {
				return errDamaged
			}
			if _, err := m.target.WriteAt(data[p.from:p.from+p.length], p.to); err != nil {
				return err
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Index returns that of the last version of the file name. It uses a file of that name in the folder scratch meanwhile.
func Index(ctx context.Context, chain []string, name string, cut diff.Cut, scratch string) (_ diff.Index, err error) {
	path := filepath.Join(chain[0], name)
	if len(chain) > 1 {
		path = filepath.Join(scratch, name)
		defer func() { err = errors.Join(err, os.RemoveAll(path)) }()
		if err := Merge(ctx, chain, name, scratch); err != nil {
			return diff.Index{}, err
		}
	}
	return feed(diff.New(diff.Index{}, cut, nil), path)
}

// Make writes into the folder dir the patch that turns the version with the Index old into the file at path,
// and returns that file's Index.
func Make(path string, old diff.Index, cut diff.Cut, dir string) (diff.Index, error) {
	w, err := Create(dir, filepath.Base(path))
	if err != nil {
		return diff.Index{}, err
	}
	index, err := feed(diff.New(old, cut, w), path)
	return index, errors.Join(err, w.Close())
}

func feed(differ *diff.Differ, path string) (diff.Index, error) {
	file, err := os.Open(path)
	if err != nil {
		return diff.Index{}, err
	}
	_, err = io.Copy(differ, file)
	if err = errors.Join(err, file.Close()); err != nil {
		return diff.Index{}, err
	}
	return differ.Finish()
}
