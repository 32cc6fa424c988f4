package redact

import (
	"bytes"
	"io"
)

// Reader returns the stream with its secrets replaced, however it is cut into reads. Patterns are
// not applied. Whole lines pass at once. The end of an unfinished line is held back whatever it
// holds, so that the delay tells nothing about a secret; it is dropped if the source fails.
func (r *Redactor) Reader(source io.Reader) io.Reader {
	if r = r.fixed(); r == nil || len(r.needles) == 0 {
		return source
	}
	return &stream{redactor: r, source: source, held: make([]byte, 0, 32<<10+len(r.needles[0].text))}
}

type stream struct {
	redactor *Redactor
	source   io.Reader
	held     []byte
	ready    string
	err      error
}

func (s *stream) Read(p []byte) (int, error) {
	for s.ready == "" {
		if s.err != nil {
			return 0, s.err
		}
		s.fill()
	}
	n := copy(p, s.ready)
	s.ready = s.ready[n:]
	return n, nil
}

func (s *stream) fill() {
	var n int
	n, s.err = s.source.Read(s.held[len(s.held):cap(s.held)])
	s.held = s.held[:len(s.held)+n]

	// A secret that starts before limit has arrived whole.
	limit := max(0, len(s.held)-len(s.redactor.needles[0].text)+1)
	if s.err == io.EOF {
		limit = len(s.held)
	} else if !s.redactor.multiline {
		limit += bytes.LastIndexByte(s.held[limit:], '\n') + 1
	}
	s.ready, n = s.redactor.replace(string(s.held), limit)
	s.held = s.held[:copy(s.held, s.held[n:])]
}
