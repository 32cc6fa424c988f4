package wire

import (
	"encoding/binary"
	"io"
)

// The parts of a yamux frame's header that tell whether more is about to be written.
const (
	headerSize = 12
	dataFrame  = 0
	flagSYN    = 1
	// maxJoined is the largest body that is copied to save a write.
	maxJoined = 16 << 10
)

// frames joins what yamux writes in pieces, since each write wakes the other side: a header waits for
// its body, and the opening of a stream for its first message. Only yamux's one sender writes to it.
type frames struct {
	io.ReadWriteCloser
	held []byte
	// body says that the next write is one.
	body bool
}

func (f *frames) Write(p []byte) (int, error) {
	header := !f.body && len(p) == headerSize
	f.body = header && p[1] == dataFrame && binary.BigEndian.Uint32(p[8:]) > 0
	opening := header && p[3]&flagSYN != 0 && binary.BigEndian.Uint32(p[4:]) != 0 // A ping has no stream.
	rest := p
	if len(p) <= maxJoined {
		f.held, rest = append(f.held, p...), nil
	}
	if f.body || opening {
		return len(p), nil
	}
	_, err := f.ReadWriteCloser.Write(f.held)
	if f.held = f.held[:0]; err == nil && rest != nil {
		_, err = f.ReadWriteCloser.Write(rest)
	}
	if err != nil {
		return 0, err
	}
	return len(p), nil
}
