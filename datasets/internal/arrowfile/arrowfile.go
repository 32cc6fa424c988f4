// Package arrowfile reads Arrow IPC files that may be damaged. Arrow's own readers allocate whatever
// a file says, and take one that is cut off for whole.
package arrowfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/ipc"
	"github.com/apache/arrow/go/v15/arrow/memory"
)

const (
	// magic starts and ends the file format, which otherwise holds a stream. marker starts each message.
	magic, marker = "ARROW1", "\xff\xff\xff\xff"

	maxMetadata = 16 << 20
	// A compressed message may grow to ratio times its size, and by grace more.
	ratio, grace = 200, 256 << 20
)

var errCutOff = errors.New("it is cut off")

// Recognizes reports whether a file's first bytes are those of Arrow's stream or file format.
func Recognizes(head []byte) bool {
	return bytes.HasPrefix(head, []byte(magic)) || bytes.HasPrefix(head, []byte(marker))
}

// Read calls each for every record batch, none of which may take more than limit bytes. It returns
// each's error as it is, and takes its panic for a sign of damage.
func Read(file *os.File, limit int64, each func(arrow.Record) error) (err error) {
	damaged := func(cause any) error { return fmt.Errorf("the Arrow file is damaged: %v", cause) }
	defer func() {
		if p := recover(); p != nil {
			err = damaged(p)
		}
	}()
	source, err := open(file, limit)
	if err != nil {
		return damaged(err)
	}
	reader, err := ipc.NewReaderFromMessageReader(source, ipc.WithAllocator(source))
	if err != nil {
		return damaged(err)
	}
	defer reader.Release()
	for reader.Next() {
		if err := each(reader.Record()); err != nil {
			return err
		}
	}
	if reader.Err() != nil {
		return damaged(reader.Err())
	}
	return nil
}

// messages is the ipc.MessageReader of a file, and the allocator for the latest message's buffers.
type messages struct {
	memory.GoAllocator
	r *bufio.Reader
	// left counts the file's unread bytes, and room those that may still be allocated.
	left, room, limit int64
}

func open(file *os.File, limit int64) (*messages, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	m := &messages{r: bufio.NewReader(file), left: info.Size(), limit: limit}
	if head, _ := m.r.Peek(len(magic)); string(head) != magic {
		return m, nil
	}
	tail := make([]byte, 4+len(magic))
	if _, err := file.ReadAt(tail, m.left-int64(len(tail))); err != nil || string(tail[4:]) != magic {
		return nil, errCutOff
	}
	m.left -= int64(len(tail)) + int64(binary.LittleEndian.Uint32(tail))
	// Writers pad the magic with zeros, to 8 bytes or to 64.
	for next := []byte(nil); err == nil && (next == nil || binary.LittleEndian.Uint64(next) == 0); next, _ = m.r.Peek(8) {
		_, err = m.take(8)
	}
	return m, err
}

func (m *messages) take(size int64) ([]byte, error) {
	if size < 0 || size > m.left {
		return nil, errCutOff
	}
	m.left -= size
	data := make([]byte, size)
	if _, err := io.ReadFull(m.r, data); err != nil {
		return nil, fmt.Errorf("%v", err) // Arrow would take an io.EOF for the end.
	}
	return data, nil
}

func (m *messages) Message() (*ipc.Message, error) {
	if m.left == 0 { // The last marker is optional.
		return nil, io.EOF
	}
	prefix, err := m.take(8)
	if err != nil {
		return nil, err
	}
	size := int64(binary.LittleEndian.Uint32(prefix[4:]))
	switch {
	case string(prefix[:4]) != marker, size > maxMetadata:
		return nil, errors.New("a message does not start as it must")
	case size == 0 && m.left > 0:
		return nil, errors.New("more follows its end")
	case size == 0:
		return nil, io.EOF
	}
	meta, err := m.take(size)
	if err != nil {
		return nil, err
	}
	bodySize, compressed := inspect(meta)
	if bodySize > m.limit && bodySize <= m.left {
		return nil, fmt.Errorf("a batch of rows is larger than the limit of %d MiB", m.limit>>20)
	}
	body, err := m.take(bodySize)
	if m.room = 2*bodySize + maxMetadata; compressed {
		m.room = min(ratio*bodySize+grace, m.limit)
	}
	if err != nil {
		return nil, err
	}
	return ipc.NewMessage(memory.NewBufferBytes(meta), memory.NewBufferBytes(body)), nil
}

func (m *messages) Retain()  {}
func (m *messages) Release() {}

func (m *messages) spend(size int) {
	if size < 0 || int64(size) > m.room {
		panic(fmt.Sprintf("a buffer of %d bytes is more than its batch may hold", size))
	}
	m.room -= int64(size)
}

func (m *messages) Allocate(size int) []byte {
	m.spend(size)
	return m.GoAllocator.Allocate(size)
}

func (m *messages) Reallocate(size int, b []byte) []byte {
	m.spend(size)
	return m.GoAllocator.Reallocate(size, b)
}
