package guest

import (
	"errors"
	"io"
	"io/fs"
	"sync/atomic"

	"github.com/hashicorp/yamux"

	"github.com/reprise/reprise/runner/internal/wire"
)

// stream carries one request after another, until one that is not wire.Request.Plain.
type stream struct {
	Conn io.ReadWriteCloser
	// inCell says that the other side is the guest, and so that messages have the compact form.
	inCell bool
	// tagged says that the host has sent the present request in the compact form.
	tagged bool
	// ahead gets the byte that hangup reads, which begins the next request, or else nothing.
	ahead chan []byte
	// answer is the latest response, and cut says that what followed one was not sent whole.
	answer wire.Response
	cut    bool
	// inner holds the streams on which this one's requests went on to cells.
	inner map[string]*cellConn
}

// serveSession answers each stream of a session in a goroutine of its own, until the session ends.
// It keeps count of those goroutines in open.
func serveSession(session *yamux.Session, open *atomic.Int32, handle func(*stream, wire.Request)) {
	defer func() { _ = session.Close() }()
	for {
		conn, err := session.Accept()
		if err != nil {
			return
		}
		open.Add(1)
		go func() {
			defer open.Add(-1)
			(&stream{Conn: conn, inner: map[string]*cellConn{}}).serve(handle)
		}()
	}
}

func (s *stream) serve(handle func(*stream, wire.Request)) {
	defer func() {
		_ = s.Close()
		for _, inner := range s.inner {
			_ = inner.Close()
		}
	}()
	for {
		var request wire.Request
		if err := s.receive(&request); errors.Is(err, wire.ErrOtherLayout) {
			reply(s, wire.Response{}, err)
			continue
		} else if err != nil {
			return
		}
		if request.Get != nil || request.Layer != nil { // Closing this side too ends a write that waits for the host to read.
			s.onHangup(func() { _ = s.Close() })
		}
		handle(s, request)
		if s.cut || !request.Plain(&s.answer) {
			return
		}
	}
}

func (s *stream) receive(request *wire.Request) (err error) {
	if s.inCell {
		return wire.ReceiveCompact(s, request, wire.MaxMessage)
	}
	s.tagged, err = wire.ReceiveTagged(s, request, wire.MaxMessage)
	return err
}

func (s *stream) Write(p []byte) (int, error) { return s.Conn.Write(p) }
func (s *stream) Close() error                { return s.Conn.Close() }

func (s *stream) Read(p []byte) (int, error) {
	if s.ahead == nil {
		return s.Conn.Read(p)
	}
	n := copy(p, <-s.ahead)
	if s.ahead = nil; n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

// hangup returns a channel that closes when the host asks for the present request's command to stop.
func (s *stream) hangup() <-chan struct{} {
	stop := make(chan struct{})
	s.onHangup(func() { close(stop) })
	return stop
}

func (s *stream) onHangup(do func()) {
	ahead := make(chan []byte, 1)
	s.ahead = ahead
	go func() {
		first := make([]byte, 1)
		n, _ := io.ReadFull(s.Conn, first)
		if n == 0 {
			do()
		}
		ahead <- first[:n]
	}()
}

// sendChunks sends what follows a response. The host sees a failure as a cut stream.
func (s *stream) sendChunks(write func(io.Writer) error) {
	s.cut = wire.SendChunks(s, write) != nil
}

func reply(stream *stream, response wire.Response, err error) {
	if err != nil {
		response.Error, response.Missing = err.Error(), errors.Is(err, fs.ErrNotExist)
	}
	stream.answer = wire.Response{Error: response.Error, Broken: response.Broken}
	send := wire.Send
	if stream.inCell {
		send = wire.SendCompact
	} else if stream.tagged && response.Error == "" { // JSON makes an error's text valid UTF-8.
		send = wire.SendTagged
	}
	_ = send(stream, response) // If the host is gone, no one is left to tell.
}
