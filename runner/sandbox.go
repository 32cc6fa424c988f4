package runner

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sync/semaphore"

	"github.com/reprise/reprise/runner/internal/wire"
)

const (
	// startTimeout is how long a guest may take to answer its first request.
	startTimeout = 2 * time.Minute
	// stopTimeout is how long it may take to stop a command that has run out of time.
	stopTimeout = 15 * time.Second
	// requestTimeout limits a request that has no limit of its own.
	requestTimeout = 10 * time.Minute
)

// ErrKilled says that something outside ended the sandbox. It is no fault of the code inside.
var ErrKilled = errors.New("the sandbox was killed from outside")

var errStarved = fmt.Errorf("%w: its host, pod or job ran out of memory; give that more, or lower --concurrency", ErrKilled)

// ErrUnpackable says that a sandbox's files could not be packed, or put back from a checkpoint, because
// of what they are: nested thousands of folders deep, say, or too large once their holes are filled.
var ErrUnpackable = errors.New("the sandbox's files cannot be copied")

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

// Sandbox is a running machine and the session with its guest, the same on every backend. It runs
// commands and copies files through its Cells, runs Python, dials ports, and holds the services that
// its environment started.
//
// It is safe for concurrent use. A call whose context ends, or that reaches its time limit, kills only
// the processes that it started, and the sandbox goes on. All processes share the sandbox's Limits,
// though: once one is broken, or the machine is killed from outside, every call returns a BrokenError
// or ErrKilled, and the sandbox is good only for closing.
//
// Whoever restores a Sandbox closes it. Close stops the machine, or clears it for the next sandbox of its
// group (see Snapshot.RestoreIn). Either ends every Cell, Process and connection and fails the calls that
// are under way. Close then waits for the Networks' handlers.
type Sandbox struct {
	from *Snapshot
	// machine may be another sandbox's after Close, so only stop ends it.
	machine Machine
	reuse   reuse
	// shellState is a checkpoint's script, for the policy's shell to begin with.
	shellState string
	// startDenials lists the targets that its services were denied while they started.
	startDenials []string
	chain        chainEnd
	// compact says that the guest is taken to read compact requests: see sendsCompact.
	compact atomic.Bool

	// life ends at Close, which waits for the relays.
	life   context.Context
	end    context.CancelFunc
	relays sync.WaitGroup

	// Each request holds one of calls. A checkpoint holds allCalls while it replaces the session.
	calls *semaphore.Weighted
	// pythonTurn is held while a Program runs.
	pythonTurn *semaphore.Weighted

	mu       sync.Mutex
	session  *yamux.Session
	cells    map[string]*Cell
	networks map[int]func(net.Conn)
	// idle holds the streams that can take another request.
	idle []net.Conn
}

const allCalls = 1 << 30

// attach takes over a machine, and stops it on failure.
func (s *Snapshot) attach(ctx context.Context, machine Machine) (*Sandbox, error) {
	sandbox := &Sandbox{
		from: s, machine: machine, calls: semaphore.NewWeighted(allCalls), pythonTurn: semaphore.NewWeighted(1),
		cells: map[string]*Cell{}, networks: map[int]func(net.Conn){},
	}
	sandbox.life, sandbox.end = context.WithCancel(context.Background())
	sandbox.compact.Store(s.isRehearsed())
	err := sandbox.connect(ctx)
	if err == nil {
		sandbox.chain.moveTo(s.runner.store, s.stored)
		return sandbox, nil
	}
	ending, _ := machine.Stop()
	if _, broken := errors.AsType[BrokenError](err); broken { // No policy has run yet.
		err = errors.New("the guest did not answer")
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
	s.reuse.greeted(hello)
	greeting := exchange{request: wire.Request{Hello: &hello}, limit: startTimeout}
	_, err = s.roundTrip(ctx, greeting)
	if _, refused := errors.AsType[guestError](err); refused && s.compact.Swap(false) { // It may be another build.
		_, err = s.roundTrip(ctx, greeting)
	}
	return err
}

func (s *Sandbox) disconnect() {
	if session := s.currentSession(); session != nil {
		_ = session.Close()
	}
}

func (s *Sandbox) currentSession() *yamux.Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.session
}

// Close ends the sandbox and every process in it. It may be called more than once.
func (s *Sandbox) Close() error {
	s.end()
	s.reuse.once.Do(s.handOn)
	_, err := s.stop()
	s.disconnect()
	s.relays.Wait()
	s.chain.close()
	return err
}

// Change is a path that was "created", "changed" or "deleted".
type Change = wire.Change

// Changes returns up to limit of the paths that changed since it was last called, or else since the
// image, and the number that it left out.
func (s *Sandbox) Changes(ctx context.Context, limit int) (changes []Change, more int, err error) {
	a, err := s.exchange(ctx, exchange{request: wire.Request{Changes: &wire.Changes{Max: limit}}})
	return a.Changes, a.More, err
}
