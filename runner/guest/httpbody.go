package guest

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/reprise/reprise/runner/internal/wire"
)

var errNoRoom = errors.New("the body is too large")

// bodyRoom bounds the bodies of requests that the guest has in memory, which the sandbox's limit does not cover.
type bodyRoom struct{ used atomic.Int64 }

// read returns a request's body, which the caller releases even after an error.
func (b *bodyRoom) read(r *bufio.Reader, head *httpHead) (body []byte, err error) {
	if head.header("Transfer-Encoding") == "" {
		return b.append(nil, r, cmp.Or(head.header("Content-Length"), "0"), 10)
	}
	for before := -1; err == nil && len(body) > before; { // An empty chunk is the last.
		before = len(body)
		var line []byte
		if line, err = r.ReadSlice('\n'); err == nil {
			size, _, _ := strings.Cut(strings.TrimSpace(string(line)), ";")
			body, err = b.append(body, r, size, 16)
		}
		if err == nil {
			_, err = r.ReadSlice('\n')
		}
	}
	return body, err
}

// append reads as many more bytes as a number in the given base says.
func (b *bodyRoom) append(body []byte, r io.Reader, number string, base int) ([]byte, error) {
	size, err := strconv.ParseUint(number, base, 40)
	if err != nil {
		return body, err
	}
	if b.used.Add(int64(size)) > wire.MaxCalls {
		b.used.Add(-int64(size))
		return body, errNoRoom
	}
	start := len(body)
	body = slices.Grow(body, int(size))[:start+int(size)]
	_, err = io.ReadFull(r, body[start:])
	return body, err
}

func (b *bodyRoom) release(body []byte) { b.used.Add(-int64(len(body))) }
