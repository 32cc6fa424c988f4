package spool

import "sync"

const (
	// inMemory is how many bytes a tape holds before it needs a file. From then on it writes writeSize at a time.
	inMemory, writeSize = 1 << 20, 64 << 10
	// readSize is how much is read at once, since most reads follow the one before.
	readSize = 16 << 10
)

// tape is bytes that are only appended to. The first of them are in file, and the rest in tail.
type tape struct {
	file    *File
	written int64
	tail    []byte

	// mu guards block, which is a copy of the file from blockAt on.
	mu      sync.Mutex
	block   []byte
	blockAt int64
}

func (t *tape) size() int64 { return t.written + int64(len(t.tail)) }

func (t *tape) write(dir string, data []byte) (err error) {
	if size := len(t.tail) + len(data); size <= writeSize || size <= inMemory && t.file == nil {
		t.tail = append(t.tail, data...)
		return nil
	}
	tail := t.tail
	if t.file == nil {
		if t.file, err = Create(dir); err != nil {
			return err
		}
		t.tail = nil
	}
	for _, part := range [][]byte{tail, data} {
		if _, err := t.file.Write(part); err != nil {
			return err
		}
	}
	t.written, t.tail = t.file.Size(), t.tail[:0]
	return nil
}

// read fills data from an offset on. All of that must have been written.
func (t *tape) read(data []byte, at int64) error {
	inFile := min(max(t.written-at, 0), int64(len(data)))
	copy(data[inFile:], t.tail[max(at-t.written, 0):])
	if inFile == 0 {
		return nil
	}
	return t.readFile(data[:inFile], at)
}

func (t *tape) readFile(data []byte, at int64) error {
	if len(data) > readSize {
		_, err := t.file.ReadAt(data, at)
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if at < t.blockAt || at+int64(len(data)) > t.blockAt+int64(len(t.block)) {
		size := int64(readSize)
		if skipped := at - t.blockAt; skipped < 0 || skipped > 2*readSize { // Reads that jump about gain nothing from more.
			size = int64(len(data))
		}
		if t.block == nil {
			t.block = make([]byte, readSize)
		}
		n, err := t.file.ReadAt(t.block[:min(size, t.written-at)], at)
		t.block, t.blockAt = t.block[:n], at
		if err != nil {
			return err
		}
	}
	copy(data, t.block[at-t.blockAt:])
	return nil
}
