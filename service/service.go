// Package service is the HTTP service for trainers: scoring, rollouts and step-by-step episodes. All
// that it serves goes into one run's tables. The packages beneath it each add another product's
// API, as a Protocol.
package service

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/runner"
)

// shutdownGrace is how long the requests under way may go on once the service is told to stop.
const shutdownGrace = 10 * time.Second

var errStopping = errors.New("the service stopped")

// Limits bound what requests can ask for. A zero field means its value in DefaultLimits.
type Limits struct {
	// Body is the size of a request or a WebSocket message, in bytes.
	Body int64
	// N is the most forks in a request, and the most episodes in a rollout's group.
	N int
	// Episodes and Rollouts count those that are open at once.
	Episodes, Rollouts int
	// Idle is how long an open episode lasts without a request.
	Idle time.Duration
	// Added is the size of all the rows that have been added to datasets, in bytes.
	Added int64
}

// DefaultLimits are those of `reprise serve`.
var DefaultLimits = Limits{Body: 32 << 20, N: 64, Episodes: 256, Rollouts: 64, Idle: 10 * time.Minute, Added: 1 << 30}

// Config describes a Service.
type Config struct {
	Catalog   *Catalog
	Access    Access
	Limits    Limits
	Protocols []Protocol

	// Store, RunID and Audit are those of the run that records what is served.
	Store *store.Store
	RunID string
	Audit *audit.Log

	Sandboxes *runner.Runner
	Engine    *episodes.Engine
	// Capacity admits the work of every route. The rollouts' worker in this process shares it.
	Capacity *capacity.Capacity
	Runs     Runs
	Metrics  *telemetry.Metrics
	Log      *slog.Logger
}

// Service answers requests. It is an http.Handler, which Serve puts on a listener, and it is safe
// for concurrent use.
//
// Every route that runs something makes an episodes.Job, has the Capacity admit it, and gives it
// to the Engine. No outcome is answered before the recorder has made it durable. A rollout is a run
// of its own, which Runs carries out and the service follows.
//
// A Service is serving, draining or closed. It drains once Serve's context ends: new requests get
// 503, streams and rollouts stop, and the other requests have a grace period to finish. Close then
// cancels all work, waits for every request and follower to return, records the open episodes as
// errors, and writes the tables, in that order. The Service owns its sessions, its recorder and
// the goroutines that follow rollouts. All that is in its Config is the caller's, to close after it.
type Service struct {
	Config
	handler  http.Handler
	blobs    blob.Store
	recorder *recorder
	tally    *tally
	worker   string

	// serving ends when the service starts to drain, and lifetime when it is closed.
	serving, lifetime context.Context
	drain, cancelAll  context.CancelCauseFunc
	// inFlight is held for reading by each request and each rollout's follower, so that Close can wait for them.
	inFlight sync.RWMutex

	openEpisodes atomic.Int64
	sessions     sessions
	rollouts     rollouts
	additions    additions
}

// New starts a Service, and resumes the rollouts that an earlier one left unfinished. The caller closes it.
func New(ctx context.Context, config Config) (s *Service, err error) {
	l, d := config.Limits, DefaultLimits
	config.Limits = Limits{
		cmp.Or(l.Body, d.Body), cmp.Or(l.N, d.N), cmp.Or(l.Episodes, d.Episodes), cmp.Or(l.Rollouts, d.Rollouts), cmp.Or(l.Idle, d.Idle), cmp.Or(l.Added, d.Added),
	}
	config.Catalog.limits = config.Limits
	config.Log = cmp.Or(config.Log, slog.Default())
	if config.Metrics == nil {
		config.Metrics = telemetry.NewMetrics()
	}
	host, _ := os.Hostname()
	s = &Service{
		Config: config, worker: fmt.Sprintf("%s:%d", cmp.Or(host, "localhost"), os.Getpid()),
		sessions: sessions{open: map[string]*session{}, closed: map[string]Outcome{}},
		rollouts: rollouts{open: map[string]*rollout{}},
		tally:    newTally(config.Catalog),
	}
	if s.blobs, err = blob.Open(ctx, s.Store.Location()); err != nil {
		return nil, err
	}
	if err := s.Catalog.upload(ctx, s.blobs); err != nil {
		return nil, err
	}
	if err := s.restoreAdded(ctx); err != nil {
		return nil, err
	}
	if s.recorder, err = startRecorder(ctx, &s.Config, s.tally); err != nil {
		return nil, err
	}
	s.lifetime, s.cancelAll = context.WithCancelCause(context.WithoutCancel(ctx))
	s.serving, s.drain = context.WithCancelCause(s.lifetime)
	s.handler = s.routes()
	if err := s.resumeRollouts(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if s.serving.Err() != nil || !s.inFlight.TryRLock() {
		writeProblem(w, unavailable(errStopping))
		return
	}
	defer s.inFlight.RUnlock()
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	defer context.AfterFunc(s.lifetime, func() { cancel(errStopping) })()
	s.handler.ServeHTTP(w, r.WithContext(ctx))
}

// Serve answers on a listener until ctx ends, and then lets the requests under way finish for a while.
func (s *Service) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler: s, ReadHeaderTimeout: time.Minute, IdleTimeout: 10 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	s.drain(errStopping)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	_ = server.Shutdown(ctx) // What has not finished by now is cut off.
	return server.Close()
}

// Close cuts off all work, records the open episodes as errors, and writes the tables. Rollouts
// that have not ended go on when a Service starts on the same run.
func (s *Service) Close() error {
	s.cancelAll(errStopping)
	s.inFlight.Lock()
	defer s.inFlight.Unlock()
	s.closeSessions()
	return s.recorder.close()
}

// CatchPanic calls do, and logs and returns its panic as an error. Only a request's own goroutine
// is guarded by net/http: a panic in any other would end the process, and every client's work.
func CatchPanic(log *slog.Logger, do func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("a bug in reprise: panic: %v", value)
			log.Error(err.Error(), "stack", string(debug.Stack()))
		}
	}()
	return do()
}

func newID() string { return strings.ToLower(rand.Text()[:20]) }
