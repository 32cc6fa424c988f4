package samples

import (
	"bytes"
	"cmp"

	"github.com/klauspost/compress/s2"
)

// blockSize is large enough for attempts at one task to compress against each other, and small enough
// that unpacking a block for one of them costs little beside an episode.
const blockSize = 32 << 10

// arena keeps texts in compressed blocks. It can be read only once it is sealed.
type arena struct {
	blocks [][]byte
	open   []byte
}

// span is a text's place in its block, unpacked.
type span struct{ block, start, end uint32 }

// compare orders texts as they were added.
func (s span) compare(other span) int {
	return cmp.Or(cmp.Compare(s.block, other.block), cmp.Compare(s.start, other.start), cmp.Compare(s.end, other.end))
}

func (a *arena) add(text string) span {
	if len(a.open) >= blockSize {
		a.seal()
	}
	start := len(a.open)
	a.open = append(a.open, text...)
	return span{uint32(len(a.blocks)), uint32(start), uint32(len(a.open))}
}

func (a *arena) seal() {
	a.blocks = append(a.blocks, bytes.Clone(s2.EncodeBetter(nil, a.open)))
	a.open = nil
}

func (a *arena) get(s span) []byte {
	block, _ := s2.Decode(nil, a.blocks[s.block]) // It is our own encoding, and never left memory.
	return block[s.start:s.end]
}
