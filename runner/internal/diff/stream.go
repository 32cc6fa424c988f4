package diff

import (
	"encoding/binary"
	"errors"
	"io"
)

// On a stream, an edit is an offset in the old version and a length. If the offset is -1, so many new bytes follow.
const newBytes = -1

// Stream is an Editor that sends the edits to W, for Replay.
type Stream struct{ W io.Writer }

func (s Stream) Write(p []byte) (int, error) {
	if err := s.Copy(newBytes, int64(len(p))); err != nil {
		return 0, err
	}
	return s.W.Write(p)
}

// Copy implements Editor.
func (s Stream) Copy(offset, length int64) error {
	return binary.Write(s.W, binary.BigEndian, []int64{offset, length})
}

// Errors of Replay.
var (
	ErrMalformed = errors.New("the edits do not fit the version before them")
	ErrTooLarge  = errors.New("the edits make too large a version")
)

// Replay gives an Editor the edits to a tar that a Stream sent, and returns the new tar's size, which is at
// most limit. It does not trust them: each must be of whole records, and a copy must lie within oldSize.
func Replay(r io.Reader, editor Editor, oldSize, limit int64) (size int64, err error) {
	buffer := make([]byte, maxChunk)
	for err == nil {
		edit := make([]int64, 2)
		if err = binary.Read(r, binary.BigEndian, edit); err == io.EOF {
			return size, nil
		} else if err != nil {
			break
		}
		offset, length := edit[0], edit[1]
		switch {
		case length <= 0 || length%RecordSize != 0:
			return 0, ErrMalformed
		case length > limit-size:
			return 0, ErrTooLarge
		case offset == newBytes && length <= maxChunk:
			if _, err = io.ReadFull(r, buffer[:length]); err == nil {
				_, err = editor.Write(buffer[:length])
			}
		case offset >= 0 && offset%RecordSize == 0 && length <= oldSize-offset:
			err = editor.Copy(offset, length)
		default:
			return 0, ErrMalformed
		}
		size += length
	}
	if err == io.EOF || err == io.ErrUnexpectedEOF {
		return 0, ErrMalformed
	}
	return 0, err
}
