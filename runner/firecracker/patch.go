package firecracker

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/holes"
)

// A patch holds the blocks in which a snapshot's memory or disk differs from its parent's. It is the
// bytes of those that are not all zero, then an entry of 8 bytes for each block, then a patchTrailer.
// An entry is the block's offset, plus zeroEntry if it became zero. Holes in a patch mean nothing.
//
// Pages and disk blocks never move, so this format needs none of the edits and compression of package patch,
// which is for streams whose bytes shift. Its blocks stay aligned and as they were, so that a checkpoint
// reads any one of them for its comparison, and a merge has the kernel copy or share them.
const (
	patchSuffix = ".patch"
	zeroEntry   = 1
)

type patchTrailer struct {
	Entries int64
	Parent  stateID
}

// stateID is the digest of a state file. That holds the guest's clocks, so no two snapshots have the same.
type stateID [sha256.Size]byte

func readStateID(snapshot string) (stateID, error) {
	state, err := os.ReadFile(filepath.Join(snapshot, stateFile))
	return sha256.Sum256(state), err
}

func lastStateID(chain []string) (stateID, error) {
	if len(chain) == 0 {
		return stateID{}, errors.New("a chain of snapshots is empty")
	}
	return readStateID(chain[len(chain)-1])
}

// writePatch writes the spans of source as a patch, less the blocks that are the same in before, if that is given.
func writePatch(ctx context.Context, target io.Writer, parent stateID, source *os.File, spans []holes.Span, before *patched) error {
	out := bufio.NewWriterSize(target, chunkSize)
	now, then := make([]byte, chunkSize), make([]byte, chunkSize)
	var entries []int64
	for _, s := range spans {
		for chunk := range s.Chunks(chunkSize) {
			_, err := source.ReadAt(now[:chunk.Len()], chunk.Start)
			if err == nil && before != nil {
				err = before.read(then[:chunk.Len()], chunk.Start)
			}
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			for i := int64(0); i < chunk.Len(); i += blockSize {
				switch block := now[i : i+blockSize]; {
				case before != nil && bytes.Equal(block, then[i:i+blockSize]):
				case isZero(block):
					entries = append(entries, chunk.Start+i+zeroEntry)
				default:
					entries = append(entries, chunk.Start+i)
					_, _ = out.Write(block) // Flush reports a failure.
				}
			}
		}
	}
	return errors.Join(
		binary.Write(out, binary.BigEndian, entries), binary.Write(out, binary.BigEndian, patchTrailer{int64(len(entries)), parent}), out.Flush(),
	)
}

// patched is the memory or the disk at the end of a chain of snapshots.
type patched struct {
	base *os.File
	size int64
	// last is the chain's last snapshot.
	last stateID
	// patches are open if they have a block in blocks, which maps an offset to where its newest bytes are.
	patches []*os.File
	blocks  map[int64]place
}

// place is an offset in a file, or else in zeros.
type place struct {
	file *os.File
	at   int64
}

// openPatched opens the file of that name in a chain, and checks that each snapshot follows from the one before.
func openPatched(chain []string, name string) (_ *patched, err error) {
	p := &patched{blocks: map[int64]place{}}
	if p.last, err = lastStateID(chain); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.close()
		}
	}()
	if p.base, err = os.Open(filepath.Join(chain[0], name)); err != nil {
		return nil, err
	}
	if p.size, err = p.base.Seek(0, io.SeekEnd); err != nil {
		return nil, err
	}
	for i := len(chain) - 1; i > 0; i-- {
		parent, err := readStateID(chain[i-1])
		if err != nil {
			return nil, err
		}
		path := filepath.Join(chain[i], name+patchSuffix)
		if err := p.addOlder(path, parent); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return p, nil
}

var errBadPatch = errors.New("it is damaged, or does not follow from the snapshot before it")

// addOlder takes from a patch the blocks that no newer one has.
func (p *patched) addOlder(path string, parent stateID) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	used := false
	defer func() {
		if used {
			p.patches = append(p.patches, file)
		} else {
			_ = file.Close()
		}
	}()
	var trailer patchTrailer
	end, err := file.Seek(-int64(binary.Size(trailer)), io.SeekEnd)
	if err != nil || binary.Read(file, binary.BigEndian, &trailer) != nil || trailer.Parent != parent || trailer.Entries < 0 || trailer.Entries > end/8 {
		return errBadPatch
	}
	entries, dataEnd := make([]int64, trailer.Entries), end-8*trailer.Entries
	if err := binary.Read(io.NewSectionReader(file, dataEnd, end), binary.BigEndian, entries); err != nil {
		return err
	}
	var at int64
	for _, entry := range entries {
		offset, where := entry&^zeroEntry, place{}
		if offset < 0 || offset >= p.size || offset%blockSize != 0 {
			return errBadPatch
		}
		if entry == offset {
			where, at = place{file, at}, at+blockSize
		}
		if _, newer := p.blocks[offset]; !newer {
			p.blocks[offset], used = where, used || where.file != nil
		}
	}
	if at != dataEnd {
		return errBadPatch
	}
	return nil
}

func (p *patched) close() {
	for _, file := range append(p.patches, p.base) {
		_ = file.Close()
	}
}

func (p *patched) placeOf(offset int64) place {
	if where, ok := p.blocks[offset]; ok {
		return where
	}
	return place{p.base, offset}
}

// run returns where the bytes at the start of a span are, and how many of them lie there in a row.
func (p *patched) run(s holes.Span) (first place, length int64) {
	first, length = p.placeOf(s.Start), blockSize
	for length < s.Len() && p.placeOf(s.Start+length) == (place{first.file, first.at + length}) {
		length += blockSize
	}
	return first, length
}

// read fills buffer with the whole blocks at an offset.
func (p *patched) read(buffer []byte, offset int64) error {
	for len(buffer) > 0 {
		first, n := p.run(holes.Span{Start: offset, End: offset + int64(len(buffer))})
		if first.file == nil {
			clear(buffer[:n])
		} else if _, err := first.file.ReadAt(buffer[:n], first.at); err != nil {
			return err
		}
		buffer, offset = buffer[n:], offset+n
	}
	return nil
}

// withPatches returns the spans that cover the given ones and all blocks from patches, in order.
func (p *patched) withPatches(spans []holes.Span) (joined []holes.Span) {
	for offset := range p.blocks {
		spans = append(spans, holes.Span{Start: offset, End: offset + blockSize})
	}
	slices.SortFunc(spans, func(a, b holes.Span) int { return cmp.Compare(a.Start, b.Start) })
	for _, s := range spans {
		if last := len(joined) - 1; last >= 0 && s.Start <= joined[last].End {
			joined[last].End = max(joined[last].End, s.End)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

// writeDifference writes the patch that leads from p to source. It reads all the data of both.
func (p *patched) writeDifference(ctx context.Context, target io.Writer, source *os.File) error {
	now, size, err := holes.Data(source, blockSize)
	if err != nil {
		return err
	} else if size != p.size {
		return fmt.Errorf("%s has %d bytes, and had %d", source.Name(), size, p.size)
	}
	then, _, err := holes.Data(p.base, blockSize)
	if err != nil {
		return err
	}
	return writePatch(ctx, target, p.last, source, p.withPatches(append(now, then...)), p)
}

// writeWhole fills an empty file. It writes each block once, and shares the base's where the file system can.
func (p *patched) writeWhole(ctx context.Context, target *os.File) (err error) {
	var spans []holes.Span
	shared := unix.IoctlFileClone(int(target.Fd()), int(p.base.Fd())) == nil
	if !shared {
		if spans, _, err = holes.Data(p.base, blockSize); err != nil {
			return err
		}
	}
	if err := target.Truncate(p.size); err != nil {
		return err
	}
	buffer := make([]byte, chunkSize)
	for _, s := range p.withPatches(spans) {
		for s.Len() > 0 {
			from, n := p.run(s)
			if from.file != nil {
				err = copyRange(target, s.Start, from, n, buffer)
			} else if shared {
				_, err = target.WriteAt(zeros[:n], s.Start) // A run of zeros is one block.
			}
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			s.Start += n
		}
	}
	return nil
}
