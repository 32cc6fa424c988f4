package runner

import (
	"fmt"
	"slices"
)

// Cut returns the output as it would be with a MaxOutput of limit, if that is less than it was.
func (o Output) Cut(limit int) Output {
	kept := slices.Concat(o.head, o.tail)
	if len(kept) <= limit {
		return o
	}
	return Output{Bytes: o.Bytes, head: kept[:limit-limit/2], tail: kept[len(kept)-limit/2:]}
}

// Raw returns what was kept, byte for byte, with a note in place of what is missing.
func (o Output) Raw() []byte {
	var gap []byte
	if o.Truncated() {
		gap = fmt.Appendf(nil, "\n[... %d bytes left out ...]\n", o.Bytes-int64(len(o.head)+len(o.tail)))
	}
	return slices.Concat(o.head, gap, o.tail)
}
