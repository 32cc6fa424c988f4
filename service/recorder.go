package service

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
)

const (
	// commitInterval is how soon a commit that failed is tried again, and one that no answer waits for is made.
	commitInterval = 500 * time.Millisecond
	// The tables gain a part every few seconds at first, and less often as the service ages.
	minFlushInterval, maxFlushInterval = 2 * time.Second, 30 * time.Second
	storeTimeout                       = 2 * time.Minute
)

// recorder makes episodes durable before they are answered, and moves them into the tables in the
// background. Requests that end together share one commit.
//
// A record is first in the backlog, in memory. A commit writes the whole backlog to the store's
// journal, after the audit log, so that no row outlives its audit records. A flush later moves the
// journal into Parquet. A step that fails loses nothing, and the loop tries it again.
type recorder struct {
	config     *Config
	tally      *tally
	stop, done chan struct{}
	// committing is held by one commit of the backlog at a time.
	committing chan struct{}

	mu      sync.Mutex
	backlog []episodes.Record
	// committed counts the records that have left the backlog.
	committed int
	// unflushed and errored say what has been committed since the last flush.
	unflushed, errored bool
	// fault is why the loop's last commit or flush failed.
	fault error
}

// startRecorder first puts into the tables whatever a killed service had on disk.
func startRecorder(ctx context.Context, config *Config, tally *tally) (*recorder, error) {
	if err := config.Store.RecoverOpen(ctx); err != nil {
		return nil, err
	}
	if _, err := config.Store.Finish(ctx); err != nil {
		return nil, err
	}
	r := &recorder{config: config, tally: tally, stop: make(chan struct{}), done: make(chan struct{}), committing: make(chan struct{}, 1)}
	go r.loop()
	return r, nil
}

// add puts a record in the backlog. The caller must call sync before it tells a client the outcome.
func (r *recorder) add(record episodes.Record) {
	r.config.Metrics.Episode(&record)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.backlog = append(r.backlog, record)
}

// sync returns when all records that were added before it are durable. It waits for a store that
// is away, for as long as ctx lasts and at most storeTimeout.
func (r *recorder) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	r.mu.Lock()
	wanted := r.committed + len(r.backlog)
	r.mu.Unlock()
	if err := (blob.Retrier{}).Do(ctx, func() error { return r.commitBacklog(ctx, wanted) }); err != nil {
		return fmt.Errorf("the episodes cannot be recorded: %w", err)
	}
	return nil
}

// commitBacklog commits the audit log and the backlog, unless the first wanted records have been committed already.
func (r *recorder) commitBacklog(ctx context.Context, wanted int) error {
	select {
	case r.committing <- struct{}{}:
		defer func() { <-r.committing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	r.mu.Lock()
	batch, done := slices.Clip(r.backlog), r.committed >= wanted
	r.mu.Unlock()
	if done {
		return nil
	}
	if err := r.config.Audit.Commit(ctx); err != nil {
		return fmt.Errorf("the audit log: %w", err)
	}
	if err := r.commit(ctx, batch); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.backlog, r.committed = slices.Clone(r.backlog[len(batch):]), r.committed+len(batch)
	return nil
}

func (r *recorder) health() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fault
}

func (r *recorder) loop() {
	defer close(r.done)
	started := time.Now()
	for flushed := started; ; {
		select {
		case <-r.stop:
			return
		case <-time.After(commitInterval):
		}
		due := r.health() != nil || time.Since(flushed) >= min(max(time.Since(started)/100, minFlushInterval), maxFlushInterval)
		if due {
			flushed = time.Now()
		}
		err := CatchPanic(r.config.Log, func() error { return r.commitAndFlush(due) })
		if err != nil && r.health() == nil {
			r.config.Log.Error("episodes cannot be recorded; will try again", "error", err)
		}
		r.mu.Lock()
		r.fault = err
		r.mu.Unlock()
	}
}

// commitAndFlush commits the backlog and, if flush is set, moves what is new into the tables.
func (r *recorder) commitAndFlush(flush bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	if err := r.commitBacklog(ctx, math.MaxInt); err != nil {
		return err
	}
	r.mu.Lock()
	unflushed, errored := r.unflushed, r.errored
	if flush {
		r.unflushed, r.errored = false, false
	}
	r.mu.Unlock()
	var err error
	if flush && errored { // No one retries a served episode, so its error is published at once.
		_, err = r.config.Store.Finish(ctx)
	} else if flush && unflushed {
		_, err = r.config.Store.Flush(ctx)
	}
	if err != nil {
		r.markUnflushed(errored)
	}
	return err
}

// commit makes records durable now, and then counts them. The store drops a second copy of an episode.
func (r *recorder) commit(ctx context.Context, records []episodes.Record) error {
	if len(records) == 0 {
		return nil
	}
	err := r.config.Store.Commit(ctx, newID(), records)
	r.markUnflushed(slices.ContainsFunc(records, func(record episodes.Record) bool { return record.Episode.Verdict == episodes.Error }))
	for i := 0; err == nil && i < len(records); i++ {
		r.tally.add(&records[i].Episode)
	}
	return err
}

func (r *recorder) markUnflushed(errored bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unflushed, r.errored = true, r.errored || errored
}

func (r *recorder) close() error {
	close(r.stop)
	<-r.done
	if err := r.commitAndFlush(true); err != nil {
		return errors.Join(errors.New("the last episodes may be missing from the tables"), err)
	}
	return nil
}
