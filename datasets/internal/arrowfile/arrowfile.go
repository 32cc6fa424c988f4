// Package arrowfile reads Arrow IPC files that may be damaged. Arrow's own readers allocate whatever
// a file says, and take one that is cut off for whole.
package arrowfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/ipc"
	"github.com/apache/arrow/go/v15/arrow/memory"

	"github.com/reprise/reprise/internal/spool"
)

const (
	// magic starts and ends the file format. marker starts each message.
	magic, marker = "ARROW1", "\xff\xff\xff\xff"

	maxMetadata = 16 << 20
	// A compressed message may grow to ratio times its size, and by grace more.
	ratio, grace = 200, 256 << 20
)

var (
	errCutOff   = errors.New("it is cut off")
	errTooLarge = errors.New("a batch of rows is larger than the limit")
)

// Recognizes reports whether a file's first bytes are those of Arrow's stream or file format.
func Recognizes(head []byte) bool {
	return bytes.HasPrefix(head, []byte(magic)) || bytes.HasPrefix(head, []byte(marker))
}

// Options bound what a record batch may take once it is unpacked, in bytes.
type Options struct {
	// One that is larger than Limit is refused. One that is larger than InMemory goes to a spool.File in SpoolDir.
	Limit, InMemory int64
	SpoolDir        string
}

// Batch is a record batch, which must not be used after the call that it is passed to.
type Batch struct {
	arrow.Record
	// Evict gives back the memory that reading a large batch has taken so far.
	Evict func()
}

// Read calls each for every record batch. It returns each's error as it is, and takes its panic for a sign of damage.
func Read(file *os.File, options Options, each func(Batch) error) (err error) {
	damaged := func(cause any) error {
		if err, ok := cause.(error); ok && (spool.IsError(err) || errors.Is(err, errTooLarge)) {
			return err
		}
		return fmt.Errorf("the Arrow file is damaged: %v", cause)
	}
	defer func() {
		if p := recover(); p != nil {
			err = damaged(p)
		}
	}()
	source, err := open(file, options)
	if err != nil {
		return damaged(err)
	}
	defer source.closeLarge()
	reader, err := ipc.NewReaderFromMessageReader(source, ipc.WithAllocator(source))
	if err != nil {
		return damaged(err)
	}
	defer reader.Release()
	for reader.Next() {
		batch := Batch{reader.Record(), func() {}}
		if source.large != nil {
			batch = source.large.fill(batch.Record)
		}
		if err := each(batch); err != nil {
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
	Options
	file *os.File
	// at is where the next message starts, and end where the last must end.
	at, end int64
	// bigEndian says that Arrow has to swap the bytes of each value.
	bigEndian bool
	// room counts the bytes that may still be allocated.
	room int64
	// large is set if the latest message is a large batch.
	large *largeBatch

	// hasFooter says that the file is of the file format. schema is then the first message, and blocks
	// are where the others start.
	hasFooter bool
	schema    []byte
	blocks    []int64
}

func open(file *os.File, options Options) (*messages, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	m := &messages{Options: options, file: file, end: info.Size()}
	if head, _ := m.take(int64(len(magic))); string(head) != magic {
		m.at = 0
		return m, nil
	}
	const tailSize = int64(4 + len(magic))
	m.at = m.end - tailSize
	tail, err := m.take(tailSize)
	if err != nil || string(tail[4:]) != magic {
		return nil, errCutOff
	}
	size := int64(binary.LittleEndian.Uint32(tail))
	m.at = m.end - tailSize - size
	footer, err := m.take(min(size, maxMetadata))
	if err != nil {
		return nil, err
	}
	m.hasFooter = true
	m.schema, m.blocks = readFooter(footer)
	return m, nil
}

func (m *messages) take(size int64) ([]byte, error) {
	if m.at < 0 || size < 0 || size > m.end-m.at {
		return nil, errCutOff
	}
	data := make([]byte, size)
	if _, err := m.file.ReadAt(data, m.at); err != nil {
		return nil, fmt.Errorf("%v", err) // Arrow would take an io.EOF for the end.
	}
	m.at += size
	return data, nil
}

func (m *messages) Message() (*ipc.Message, error) {
	m.closeLarge()
	switch schema := m.schema; {
	case schema != nil:
		m.schema = nil
		return m.withBody(schema)
	case len(m.blocks) > 0:
		m.at, m.blocks = m.blocks[0], m.blocks[1:]
	case m.hasFooter, m.at == m.end: // A stream's last marker is optional.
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
	case size == 0 && m.at < m.end:
		return nil, errors.New("more follows its end")
	case size == 0:
		return nil, io.EOF
	}
	meta, err := m.take(size)
	if err != nil {
		return nil, err
	}
	return m.withBody(meta)
}

// withBody returns the message whose metadata has just been read.
func (m *messages) withBody(meta []byte) (*ipc.Message, error) {
	bodySize, compressed := inspect(meta)
	switch {
	case bodySize < 0 || bodySize > m.end-m.at:
		return nil, errCutOff
	case bodySize > m.Limit:
		return nil, m.tooLarge()
	}
	if m.room = 2*bodySize + maxMetadata; compressed {
		m.room = min(ratio*bodySize+grace, m.Limit)
	}
	if isLarge, err := m.spoolIfLarge(meta, io.NewSectionReader(m.file, m.at, bodySize)); err != nil {
		return nil, err
	} else if isLarge {
		m.at, bodySize = m.at+bodySize, 0
	}
	body, err := m.take(bodySize)
	if err != nil {
		return nil, err
	}
	return ipc.NewMessage(memory.NewBufferBytes(meta), memory.NewBufferBytes(body)), nil
}

func (m *messages) tooLarge() error {
	return fmt.Errorf("%w of %d MiB; write the file with a smaller max_chunksize", errTooLarge, m.Limit>>20)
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
