package models

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"
	"net/http"
	"strings"

	"github.com/openai/openai-go/v3/packages/ssestream"
)

var errStreamEnded = errors.New("the stream ended before the reply did")

// isStream reports whether a body starts as server-sent events do. It discards white space and a byte order mark before that.
func isStream(body *bufio.Reader) bool {
	for range body.Size() {
		if r, _, err := body.ReadRune(); err != nil || !strings.ContainsRune("\ufeff \t\r\n", r) {
			_ = body.UnreadRune() // It fails only if nothing was read.
			break
		}
	}
	start, _ := body.Peek(len("event:"))
	for _, prefix := range []string{"data:", "event:", "id:", "retry:", ":"} {
		if bytes.HasPrefix(start, []byte(prefix)) {
			return true
		}
	}
	return false
}

// events yields the data of each event. A failed read only ends it: each API has a last event, whose absence shows the loss.
func events(body io.Reader) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		// Some servers leave out the blank line after the last event.
		decoder := ssestream.NewDecoder(&http.Response{Body: io.NopCloser(io.MultiReader(body, strings.NewReader("\n\n")))})
		for decoder.Next() {
			if data := bytes.TrimSpace(decoder.Event().Data); len(data) > 0 && !yield(data) {
				return
			}
		}
	}
}
