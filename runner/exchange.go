package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"time"

	"github.com/reprise/reprise/runner/internal/wire"
)

// exchange is one request and its answer.
type exchange struct {
	request wire.Request
	// limit is on the guest's own clock: see stopwatch.
	limit time.Duration
	// upload follows the request, and download takes what follows the response.
	upload   io.Reader
	download io.Writer
	// compact has the request sent in that form.
	compact bool
}

type answer struct {
	wire.Response
	timedOut bool
	took     time.Duration
	// conn is the stream of a Dial.
	conn net.Conn
}

// exchange sends a request and waits for its answer. At the limit, or when the context ends, it asks
// the guest to stop that request alone. Only a guest that does not answer even then is stopped whole.
func (s *Sandbox) exchange(ctx context.Context, x exchange) (answer, error) {
	if err := s.calls.Acquire(ctx, 1); err != nil {
		return answer{}, err
	}
	defer s.calls.Release(1)
	return s.roundTrip(ctx, x)
}

// roundTrip is exchange for a caller that no checkpoint can interrupt.
func (s *Sandbox) roundTrip(ctx context.Context, x exchange) (a answer, err error) {
	stream, err := s.stream()
	if err != nil {
		return a, s.broken()
	}
	hangUp, abandon := func() { _ = stream.Close() }, func() { _, _ = s.stop() }
	finished := make(chan struct{})
	defer close(finished)
	unwatch := context.AfterFunc(ctx, func() {
		defer startStopwatch(s.machine, stopTimeout, abandon, abandon).stop()
		if !x.request.Stoppable() { // No process is to be killed, so the answer is not worth waiting for.
			_ = stream.SetDeadline(time.Now())
		}
		hangUp()
		<-finished
	})
	watch := x.startStopwatch(s.machine, hangUp, abandon)
	x.compact = s.sendsCompact(x.request)
	err = x.talk(stream, &a.Response)
	if errors.Is(err, errCutShort) && ctx.Err() == nil {
		if _, silent := s.currentSession().Ping(); silent == nil { // The guest is sound, and only the packing failed.
			err = localError{err}
		}
	}
	a.took, a.timedOut = watch.stop()
	if a.Broken != "" {
		s.reuse.forgo()
	}
	cancelled := !unwatch() || ctx.Err() != nil
	switch intact := err == nil && !a.timedOut && !cancelled; {
	case intact && x.request.Plain(&a.Response):
		s.keep(stream)
	case intact && x.request.Dial != nil && a.failure() == nil:
		a.conn = stream
	default:
		hangUp()
	}
	if local, ok := errors.AsType[localError](err); ok {
		return a, local.error
	}
	switch {
	case cancelled:
		return a, ctx.Err()
	case err != nil:
		return a, s.broken()
	}
	if sharer, ok := s.machine.(MemorySharer); ok && sharer.Starved(a.Broken == wire.OutOfMemory) {
		return a, errStarved
	}
	return a, a.failure()
}

// startStopwatch times the request. Nobody is charged for one that runs no command, so its samples begin late.
func (x exchange) startStopwatch(machine Machine, expire, abandon func()) *stopwatch {
	if x.limit <= 0 && !x.request.Stoppable() {
		return startStopwatchAfter(requestTimeout/minSamples, machine, requestTimeout, expire, abandon)
	}
	return startStopwatch(machine, cmp.Or(max(x.limit, 0), requestTimeout), expire, abandon)
}

// failure returns the error that the guest answered with, if any.
func (a answer) failure() error {
	switch {
	case a.Broken == wire.HostDiskFull:
		return errHostDiskFull
	case a.Broken == wire.OutOfMemory || a.Broken == wire.ProcessLimit || a.Broken == wire.DiskFull:
		return BrokenError(a.Broken)
	case a.Broken != "":
		return BrokenError(wire.Crashed)
	case a.Missing:
		return guestError{fmt.Errorf("%s: %w", a.Error, fs.ErrNotExist)}
	case a.Error != "":
		return guestError{errors.New(a.Error)}
	}
	return nil
}

// stream spares most requests the opening and closing of one, which wake the guest four more times.
func (s *Sandbox) stream() (stream net.Conn, err error) {
	s.mu.Lock()
	if last := len(s.idle) - 1; last >= 0 {
		stream, s.idle = s.idle[last], s.idle[:last]
	}
	s.mu.Unlock()
	if stream != nil {
		return stream, nil
	}
	return s.currentSession().Open()
}

func (s *Sandbox) keep(stream net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, stream)
}

// localError is a failure of the host's own reader or writer, and no sign of the guest's state.
type localError struct{ error }

type localReader struct{ io.Reader }

func (l localReader) Read(p []byte) (int, error) {
	n, err := l.Reader.Read(p)
	if err != nil && err != io.EOF {
		err = localError{err}
	}
	return n, err
}

type localWriter struct{ io.Writer }

func (l localWriter) Write(p []byte) (int, error) {
	n, err := l.Writer.Write(p)
	if err != nil {
		err = localError{err}
	}
	return n, err
}

func (x exchange) talk(stream io.ReadWriter, response *wire.Response) error {
	send := wire.Send
	if x.compact {
		send = wire.SendTagged
	}
	if err := send(stream, x.request); errors.Is(err, wire.ErrTooLarge) {
		return localError{err}
	} else if err != nil {
		return err
	}
	if x.upload != nil {
		err := wire.SendChunks(stream, func(w io.Writer) error {
			_, err := io.Copy(w, localReader{x.upload})
			return err
		})
		if err != nil {
			return err
		}
	}
	if _, err := wire.ReceiveTagged(stream, response, wire.MaxMessage); err != nil {
		return err
	}
	if x.download == nil || response.Error != "" || response.Broken != "" {
		return nil
	}
	_, err := io.Copy(localWriter{x.download}, wire.Chunks(stream))
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errCutShort
	}
	return err
}

// broken stops a machine whose guest no longer answers, and says who is to blame.
func (s *Sandbox) broken() error {
	ending, _ := s.stop() // Close reports a failure to clean up.
	switch {
	case s.life.Err() != nil:
		return errors.New("the sandbox is closed")
	case ending.OutOfMemory:
		return BrokenError(wire.OutOfMemory)
	case ending.Killed:
		return ErrKilled
	}
	slog.Debug("a guest stopped answering", "console", ending.Console)
	return BrokenError(wire.Crashed)
}

func (s *Sandbox) download(ctx context.Context, request wire.Request, w io.Writer) error {
	_, err := s.exchange(ctx, exchange{request: request, download: w})
	return err
}
