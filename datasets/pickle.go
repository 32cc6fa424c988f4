package datasets

import (
	"bytes"
	"compress/zlib"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
)

// maxUnpacked limits the tests of one task, once they are unpacked.
const maxUnpacked = 1 << 30

// unpackTests reads LiveCodeBench's encoding of tests: base64 of zlib of a pickle, which holds their
// JSON as a string, or as the one value of a dict.
func unpackTests(text string) ([]byte, error) {
	unzipped, err := zlib.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text)))
	var pickle bytes.Buffer
	if err == nil {
		_, err = pickle.ReadFrom(io.LimitReader(unzipped, maxUnpacked+1))
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("it is neither JSON nor base64 of zlib: %w", err)
	case pickle.Len() > maxUnpacked:
		return nil, errors.New("it unpacks to more than the limit of 1 GiB")
	}
	return pickledText(pickle.Bytes())
}

// pickleOperands gives, for each opcode that such a pickle may have, the size of its operand, and
// whether that is the length of a string that follows.
var pickleOperands = map[byte]struct {
	size   int
	isText bool
}{
	0x80: {1, false}, 0x95: {8, false}, // PROTO, FRAME
	0x94: {0, false}, 'q': {1, false}, // MEMOIZE, BINPUT
	'}': {0, false}, 's': {0, false}, // EMPTY_DICT, SETITEM
	0x8c: {1, true}, 'X': {4, true}, 0x8d: {8, true}, // SHORT_BINUNICODE, BINUNICODE, BINUNICODE8
}

// pickledText returns the last string of a pickle. It builds no object, and refuses any opcode that would.
func pickledText(pickle []byte) (text []byte, err error) {
	for count := 0; len(pickle) > 0 && count <= 2; {
		if pickle[0] == '.' && count > 0 {
			return text, nil
		}
		operand, known := pickleOperands[pickle[0]]
		if !known || len(pickle) <= operand.size {
			break
		}
		var number [8]byte
		copy(number[:], pickle[1:1+operand.size])
		pickle = pickle[1+operand.size:]
		if operand.isText {
			length := min(binary.LittleEndian.Uint64(number[:]), uint64(len(pickle)))
			text, pickle, count = pickle[:length], pickle[length:], count+1
		}
	}
	return nil, errors.New("its pickle is cut off, or holds more than a string")
}
