package wire

import (
	"encoding/binary"
	"io"
	"sync"
)

// fullChunk is how much SendChunks gathers before it writes.
const fullChunk = 128 << 10

// SendChunks frames all that write writes, and marks the end only if write succeeds.
func SendChunks(w io.Writer, write func(io.Writer) error) error {
	g := &gatherer{w: w, frame: make([]byte, 4)}
	if err := write(g); err != nil {
		return err
	}
	return g.flush(true)
}

// gatherer makes large chunks of small writes, with no more memory than the data needs.
type gatherer struct {
	w io.Writer
	// frame begins with room for its length.
	frame []byte
}

func (g *gatherer) Write(p []byte) (int, error) {
	if g.frame = append(g.frame, p...); len(g.frame) < fullChunk {
		return len(p), nil
	}
	return len(p), g.flush(false)
}

func (g *gatherer) flush(last bool) error {
	size := len(g.frame) - 4
	binary.BigEndian.PutUint32(g.frame, uint32(size))
	if last && size > 0 { // An empty chunk is the end mark itself.
		g.frame = append(g.frame, 0, 0, 0, 0)
	}
	_, err := g.w.Write(g.frame)
	g.frame = g.frame[:4]
	return err
}

func writeChunk(w io.Writer, p []byte) error {
	frame := binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(p)), uint32(len(p)))
	_, err := w.Write(append(frame, p...))
	return err
}

// Chunks reads what SendChunks wrote, and nothing past its end. If the end mark never comes the
// error is io.ErrUnexpectedEOF.
func Chunks(r io.Reader) io.Reader { return &chunkReader{r: r} }

type chunkReader struct {
	r     io.Reader
	left  int
	ended bool
}

func (c *chunkReader) Read(p []byte) (int, error) {
	if c.left == 0 && !c.ended {
		size, err := readLength(c.r)
		if err != nil {
			return 0, err
		}
		c.left, c.ended = size, size == 0
	}
	if c.ended {
		return 0, io.EOF
	}
	n, err := c.r.Read(p[:min(len(p), c.left)])
	c.left -= n
	if err == io.EOF && c.left == 0 {
		err = nil
	}
	return n, unexpected(err)
}

// Pipe carries one session over pipes that outlive it. Close tells the peer that the session is
// over; a Read returns io.EOF once the peer has said the same. Then the pipes are empty.
func Pipe(r io.Reader, w io.Writer) io.ReadWriteCloser {
	return &pipe{Reader: Chunks(r), w: w}
}

type pipe struct {
	io.Reader

	mu     sync.Mutex
	w      io.Writer
	closed bool
}

func (p *pipe) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return 0, io.ErrClosedPipe
	}
	if len(b) == 0 { // An empty chunk would be the end mark.
		return 0, nil
	}
	if err := writeChunk(p.w, b); err != nil {
		return 0, err
	}
	return len(b), nil
}

func (p *pipe) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil
	}
	p.closed = true
	return writeChunk(p.w, nil)
}
