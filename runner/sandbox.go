package runner

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/reprise/reprise/runner/internal/wire"
)

const (
	// startPatience is how long a guest may take to answer its first request.
	startPatience = 2 * time.Minute
	// stopPatience is how long it may take to stop a command that has run out of time.
	stopPatience = 15 * time.Second
	// requestPatience limits a request that has no limit of its own.
	requestPatience = 10 * time.Minute
)

// ErrKilled says that something outside ended the sandbox. It is no fault of the code inside.
var ErrKilled = errors.New("the sandbox was killed from outside")

// ErrUnpackable says that a sandbox's files could not be packed, or put back from a checkpoint, because
// of what they are: nested thousands of folders deep, say, or too large once their holes are filled.
var ErrUnpackable = errors.New("the sandbox's files cannot be copied")

// ErrServiceFailed says that a Start command or the health check failed when a checkpoint without
// memory was restored. Both had worked at the environment's start, so the checkpoint's files broke them.
var ErrServiceFailed = errors.New("a service of the task failed to start again")

var errCutShort = fmt.Errorf("%w: the guest gave up packing them, as when folders are nested too deep", ErrUnpackable)

// guestError is the guest's answer to a request that it could not carry out. The sandbox is still sound.
type guestError struct{ error }

func (e guestError) Unwrap() error { return e.error }

var errHostDiskFull = &fs.PathError{Op: "write", Path: "the sandbox's disk in the cache", Err: syscall.ENOSPC}

// BrokenError is the error of a sandbox that its own processes have made useless. Its value is the
// reason: "out_of_memory", "process_limit", "disk_full" or "crashed".
type BrokenError string

func (w BrokenError) Error() string {
	return "the sandbox was stopped: " + strings.ReplaceAll(string(w), "_", " ")
}

// Sandbox is a running guest, the same on every backend. Its methods are for one goroutine at a
// time, except Close. After ErrKilled or a BrokenError, it is good only for closing.
type Sandbox struct {
	from    *Snapshot
	machine Machine
	cells   map[string]*Cell
	// shellState is a checkpoint's script, for the policy's shell to begin with.
	shellState string

	// life ends at Close, which waits for the relays.
	life   context.Context
	end    context.CancelFunc
	relays sync.WaitGroup

	mu       sync.Mutex
	session  *yamux.Session
	networks map[int]func(net.Conn)
	// idle is a stream that can take another request.
	idle net.Conn
}

// attach takes over a machine, and stops it on failure.
func (s *Snapshot) attach(ctx context.Context, machine Machine) (*Sandbox, error) {
	sandbox := &Sandbox{from: s, machine: machine, cells: map[string]*Cell{}}
	sandbox.life, sandbox.end = context.WithCancel(context.Background())
	err := sandbox.connect(ctx)
	if err == nil {
		return sandbox, nil
	}
	ending, _ := machine.Stop()
	if _, broken := errors.AsType[BrokenError](err); broken { // No policy has run yet.
		err = errors.New("the guest agent did not answer")
	}
	if said := strings.TrimSpace(ending.Console); said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return nil, errors.Join(fmt.Errorf("starting a %s sandbox: %w", s.runner.Backend(), err), sandbox.Close())
}

// connect opens a session, and has the guest's clock and entropy set before anything else.
func (s *Sandbox) connect(ctx context.Context) error {
	conn, err := s.machine.Connect(ctx)
	if err != nil {
		return err
	}
	session, err := wire.Client(conn)
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	s.mu.Lock()
	s.session, s.idle = session, nil
	s.mu.Unlock()
	s.relays.Go(func() { s.relay(session) })
	hello := wire.Hello{Version: wire.Version, UnixNano: time.Now().UnixNano(), Entropy: make([]byte, 32)}
	_, _ = rand.Read(hello.Entropy) // It never fails.
	_, err = s.exchange(ctx, exchange{request: wire.Request{Hello: &hello}, limit: startPatience})
	return err
}

func (s *Sandbox) disconnect() {
	s.mu.Lock()
	session := s.session
	s.mu.Unlock()
	if session != nil {
		_ = session.Close()
	}
}

// Close ends the sandbox and every process in it. It may be called more than once.
func (s *Sandbox) Close() error {
	s.end()
	_, err := s.machine.Stop()
	s.disconnect()
	s.relays.Wait()
	return err
}

// exchange is one request and its answer.
type exchange struct {
	request wire.Request
	// limit is on the guest's own clock: see stopwatch.
	limit time.Duration
	// upload follows the request, and download takes what follows the response.
	upload   io.Reader
	download io.Writer
	// meanwhile, if set, writes to the stream while the answer is read.
	meanwhile func(io.Writer)
}

type answer struct {
	wire.Response
	timedOut bool
	took     time.Duration
}

func (a answer) paths() (paths []string) {
	for _, change := range a.Changes {
		paths = append(paths, change.Path)
	}
	return paths
}

// exchange sends a request and waits. At the limit it asks the guest to stop the command, and a
// guest that does not answer even then has been broken.
func (s *Sandbox) exchange(ctx context.Context, x exchange) (answer, error) {
	if x.limit <= 0 {
		x.limit = requestPatience
	}
	stream, err := s.stream()
	if err != nil {
		return answer{}, s.broken(ctx)
	}
	abandon := func() { _, _ = s.machine.Stop() }
	defer context.AfterFunc(ctx, abandon)()
	watch := startStopwatch(s.machine, x.limit, func() { _ = stream.Close() }, abandon)
	var a answer
	err = x.talk(stream, &a.Response)
	if errors.Is(err, errCutShort) {
		if _, silent := s.session.Ping(); silent == nil { // The guest is sound, and only the packing failed.
			err = localError{err}
		}
	}
	a.took, a.timedOut = watch.stop()
	if err == nil && !a.timedOut && x.request.Plain() {
		s.keep(stream)
	} else {
		_ = stream.Close()
	}
	if local, ok := errors.AsType[localError](err); ok {
		return a, local.error
	}
	switch {
	case err != nil || ctx.Err() != nil:
		return a, s.broken(ctx)
	case a.Broken == wire.HostDiskFull:
		return a, errHostDiskFull
	case a.Broken != "":
		return a, brokenBy(a.Broken)
	case a.Missing:
		return a, guestError{fmt.Errorf("%s: %w", a.Error, fs.ErrNotExist)}
	case a.Error != "":
		return a, guestError{errors.New(a.Error)}
	}
	return a, nil
}

// stream spares most requests the opening and closing of one, which wake the guest four more times.
func (s *Sandbox) stream() (net.Conn, error) {
	s.mu.Lock()
	stream, session := s.idle, s.session
	s.idle = nil
	s.mu.Unlock()
	if stream != nil {
		return stream, nil
	}
	return session.Open()
}

func (s *Sandbox) keep(stream net.Conn) {
	s.mu.Lock()
	stream, s.idle = s.idle, stream
	s.mu.Unlock()
	if stream != nil {
		_ = stream.Close()
	}
}

func brokenBy(reason string) BrokenError {
	switch reason {
	case wire.OutOfMemory, wire.ProcessLimit, wire.DiskFull:
		return BrokenError(reason)
	}
	return wire.Crashed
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
	if err := wire.Send(stream, x.request); errors.Is(err, wire.ErrTooLarge) {
		return localError{err}
	} else if err != nil {
		return err
	}
	if x.meanwhile != nil {
		go x.meanwhile(stream)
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
	if err := wire.Receive(stream, response, wire.MaxMessage); err != nil {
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

// broken stops a machine whose agent no longer answers, and says who is to blame.
func (s *Sandbox) broken(ctx context.Context) error {
	ending, _ := s.machine.Stop() // Close reports a failure to clean up.
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case s.life.Err() != nil:
		return errors.New("the sandbox is closed")
	case ending.OutOfMemory:
		return BrokenError(wire.OutOfMemory)
	case ending.Killed:
		return ErrKilled
	}
	return BrokenError(wire.Crashed)
}

func (s *Sandbox) download(ctx context.Context, request wire.Request, w io.Writer) error {
	_, err := s.exchange(ctx, exchange{request: request, download: w})
	return err
}

// Change is a path that was "created", "changed" or "deleted".
type Change struct {
	Path, Kind string
}

// Changes returns up to limit of the paths that changed since it was last called, or else since the
// image, and the number that it left out.
func (s *Sandbox) Changes(ctx context.Context, limit int) (changes []Change, more int, err error) {
	a, err := s.exchange(ctx, exchange{request: wire.Request{Changes: &wire.Changes{Max: limit}}})
	for _, change := range a.Changes {
		changes = append(changes, Change(change))
	}
	return changes, a.More, err
}
