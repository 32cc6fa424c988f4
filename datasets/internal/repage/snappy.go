package repage

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/reprise/reprise/internal/spool"
)

// snappyWindow is how far back most encoders look. What lies further back is read from the file.
const snappyWindow = 64 << 10

var errSnappy = errors.New("a page's Snappy data is damaged")

// unsnappy appends the size bytes of one Snappy block to a file. Libraries decode a block only in memory.
//
// A block is its size and then elements, each of which is either literal bytes or a copy of earlier ones.
func unsnappy(out *spool.File, in *bufio.Reader, size int64) error {
	if stated, err := binary.ReadUvarint(in); err != nil || stated != uint64(size) {
		return errSnappy
	}
	var tail []byte // It follows what is in the file.
	for done, literal := int64(0), int64(0); done < size; {
		length, distance := literal, int64(0)
		if literal == 0 {
			length, distance = readElement(in)
		}
		if length <= 0 || length > size-done || distance > done {
			return errSnappy
		}
		if distance == 0 { // A long literal is taken in parts.
			length, literal = min(length, snappyWindow), max(length-snappyWindow, 0)
		}
		at := len(tail)
		tail = slices.Grow(tail, int(length))[:at+int(length)]
		if distance == 0 {
			if _, err := io.ReadFull(in, tail[at:]); err != nil {
				return errSnappy
			}
		} else if err := repeat(out, tail, at, at-int(distance)); err != nil {
			return err
		}
		if done += length; len(tail) > 8*snappyWindow {
			old := len(tail) - snappyWindow
			if _, err := out.Write(tail[:old]); err != nil {
				return err
			}
			tail = append(tail[:0], tail[old:]...)
		}
	}
	if _, err := in.Peek(1); err == nil {
		return errSnappy
	}
	_, err := out.Write(tail)
	return err
}

// repeat fills tail from at on with the bytes from an earlier place on, which is in the file if it is negative.
func repeat(file *spool.File, tail []byte, at, from int) error {
	if from < 0 {
		n, err := file.ReadAt(tail[at:min(at-from, len(tail))], file.Size()+int64(from))
		if err != nil {
			return err
		}
		at, from = at+n, 0
	}
	for at < len(tail) { // A copy may run on into the bytes that it makes.
		at += copy(tail[at:], tail[from:at])
	}
	return nil
}

// readElement reads an element's head. The distance is 0 for a literal, and the length is 0 if the head is damaged.
func readElement(in *bufio.Reader) (length, distance int64) {
	var head [5]byte
	peeked, _ := in.Peek(len(head)) // The block may end sooner.
	copy(head[:], peeked)
	kind, rest, number := head[0]&3, int64(head[0]>>2), int64(binary.LittleEndian.Uint32(head[1:]))
	extra := 0 // How many of the number's bytes belong to the head.
	switch {
	case kind == 0 && rest < 60:
		length = rest + 1
	case kind == 0:
		extra = int(rest) - 59
		length = number&(1<<(8*extra)-1) + 1
	case kind == 1:
		extra, length, distance = 1, rest&7+4, rest>>3<<8|number&0xff
	case kind == 2:
		extra, length, distance = 2, rest+1, number&0xffff
	default:
		extra, length, distance = 4, rest+1, number
	}
	if _, err := in.Discard(1 + extra); err != nil || kind != 0 && distance == 0 {
		return 0, 0
	}
	return length, distance
}
