package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// MaxMessage is the size of the largest message, in bytes of JSON.
const MaxMessage = 128 << 20

// ErrTooLarge is the error for a message over the limit.
var ErrTooLarge = errors.New("the message is too large")

// Send writes v as JSON, after its length.
func Send(w io.Writer, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if len(body) > MaxMessage {
		return tooLarge(len(body), MaxMessage)
	}
	return writeChunk(w, body)
}

// Receive reads what Send wrote, refusing more than limit bytes.
func Receive(r io.Reader, v any, limit int) error {
	body, err := readMessage(r, limit)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, v)
}

func readMessage(r io.Reader, limit int) ([]byte, error) {
	size, err := readLength(r)
	if err != nil {
		return nil, err
	}
	if size > limit {
		return nil, tooLarge(size, limit)
	}
	body := make([]byte, size)
	_, err = io.ReadFull(r, body)
	return body, unexpected(err)
}

func tooLarge(size, limit int) error {
	return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, limit)
}

func readLength(r io.Reader) (int, error) {
	var header [4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, unexpected(err)
	}
	return int(binary.BigEndian.Uint32(header[:])), nil
}

// unexpected keeps a stream that was cut from passing for one that ended.
func unexpected(err error) error {
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}
