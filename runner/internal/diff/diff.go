// Package diff describes a stream of bytes as edits to its previous version, of which it keeps only
// checksums. The guest uses it too, so it needs nothing beyond the standard library.
package diff

import (
	"hash/crc32"
	"hash/maphash"
	"io"
	"sync"
)

// Editor builds a new version from its start to its end.
type Editor interface {
	// Write adds bytes that the old version lacks.
	io.Writer
	// Copy adds a range of the old version.
	Copy(offset, length int64) error
}

// Cut returns the length of the chunk that data begins with, or 0 if that goes on past data.
// A chunk is the unit in which a change is found, and has at most maxChunk bytes.
type Cut func(data []byte) int

const (
	maxChunk = 64 << 10
	pageSize = 4096
	// RecordSize is the unit of a tar.
	RecordSize = 512
)

// Pages is the Cut for an image of memory.
func Pages(data []byte) int {
	if len(data) < pageSize {
		return 0
	}
	return pageSize
}

var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

// Records is the Cut for a tar. It cuts after one record in 16, which it picks by content, but no sooner than a page
// after the last cut. So a file has the same chunks wherever in the tar it lies.
func Records(data []byte) int {
	table := castagnoli()
	for end := pageSize; end <= len(data); end += RecordSize {
		if end == maxChunk || crc32.Checksum(data[end-RecordSize:end], table)%16 == 1 {
			return end
		}
	}
	return 0
}

// sum has 128 bits under seeds that never leave this process, so no one can make two chunks that share one.
type sum [2]uint64

var seeds = sync.OnceValue(func() [2]maphash.Seed { return [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()} })

func sumOf(chunk []byte) sum {
	s := seeds()
	return sum{maphash.Bytes(s[0], chunk), maphash.Bytes(s[1], chunk)}
}

// Index is what is remembered of one version. It is good only in the process that made it. The zero one is of no bytes.
type Index struct {
	chunks []chunk
}

type chunk struct {
	sum    sum
	offset int64
}

// Differ is a Writer that takes a new version, and gives an Editor the edits that make it from the old one.
type Differ struct {
	editor Editor
	cut    Cut
	old    []chunk
	// places gives a place in old for each sum there, and next is the place after the last match.
	places map[sum]int
	next   int

	chunks []chunk
	size   int64
	// buffer holds what has yet to be cut.
	buffer []byte
	// The range that is being copied is passed on once it can grow no more.
	copyFrom, copyLength int64
}

// New returns a Differ, which must cut as the one that made old did. With a nil editor it only makes an Index.
func New(old Index, cut Cut, editor Editor) *Differ {
	d := &Differ{editor: editor, cut: cut, old: old.chunks, places: make(map[sum]int, len(old.chunks)), buffer: make([]byte, 0, 2*maxChunk)}
	for i, c := range old.chunks {
		if _, repeated := d.places[c.sum]; !repeated {
			d.places[c.sum] = i
		}
	}
	return d
}

func (d *Differ) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		taken := min(len(rest), cap(d.buffer)-len(d.buffer))
		d.buffer, rest = append(d.buffer, rest[:taken]...), rest[taken:]
		if len(d.buffer) == cap(d.buffer) {
			if err := d.addWholeChunks(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

// Finish passes on the last edits, and returns the Index of the new version.
func (d *Differ) Finish() (Index, error) {
	err := d.addWholeChunks()
	if err == nil && len(d.buffer) > 0 {
		err = d.add(d.buffer)
	}
	if err == nil {
		err = d.endCopy()
	}
	return Index{d.chunks}, err
}

func (d *Differ) addWholeChunks() error {
	rest := d.buffer
	for length := d.cut(rest); length > 0; length = d.cut(rest) {
		if err := d.add(rest[:length]); err != nil {
			return err
		}
		rest = rest[length:]
	}
	d.buffer = append(d.buffer[:0], rest...)
	return nil
}

func (d *Differ) add(data []byte) error {
	s := sumOf(data)
	d.chunks = append(d.chunks, chunk{s, d.size})
	d.size += int64(len(data))
	if d.editor == nil {
		return nil
	}
	place, known := d.next, true
	if place >= len(d.old) || d.old[place].sum != s {
		place, known = d.places[s]
	}
	if !known || d.old[place].offset != d.copyFrom+d.copyLength {
		if err := d.endCopy(); err != nil {
			return err
		}
	}
	if !known {
		_, err := d.editor.Write(data)
		return err
	}
	if d.copyLength == 0 {
		d.copyFrom = d.old[place].offset
	}
	d.copyLength += int64(len(data))
	d.next = place + 1
	return nil
}

func (d *Differ) endCopy() error {
	length := d.copyLength
	if d.copyLength = 0; length == 0 {
		return nil
	}
	return d.editor.Copy(d.copyFrom, length)
}
