package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/reprise/reprise/episodes"
)

const (
	// commitInterval is how long an answer may be without a durable record.
	commitInterval = 500 * time.Millisecond
	// The tables gain a part every few seconds at first, and less often as the service ages.
	minFlushInterval, maxFlushInterval = 2 * time.Second, 30 * time.Second
	// maxBacklog is the number of uncommitted episodes at which requests start to wait for the store.
	maxBacklog   = 10_000
	storeTimeout = 2 * time.Minute
)

// recorder commits finished episodes in batches, off the path of any request.
type recorder struct {
	config     *Config
	stop, done chan struct{}

	mu      sync.Mutex
	backlog []episodes.Record
	// unflushed and errored say what has been committed since the last flush.
	unflushed, errored bool
	// fault is why the last round failed.
	fault error
}

// startRecorder first puts into the tables whatever a killed service had committed.
func startRecorder(ctx context.Context, config *Config) (*recorder, error) {
	if _, err := config.Store.Finish(ctx); err != nil {
		return nil, err
	}
	r := &recorder{config: config, stop: make(chan struct{}), done: make(chan struct{})}
	go r.loop()
	return r, nil
}

// add takes a record. It waits while the store is far behind, unless ctx ends.
func (r *recorder) add(ctx context.Context, record episodes.Record) {
	r.config.Metrics.Episode(&record)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.backlog = append(r.backlog, record)
	for len(r.backlog) > maxBacklog && ctx.Err() == nil {
		r.mu.Unlock()
		time.Sleep(commitInterval)
		r.mu.Lock()
	}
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
		err := r.round(due)
		if err != nil && r.health() == nil {
			r.config.Log.Error("episodes cannot be recorded; will try again", "error", err)
		}
		r.mu.Lock()
		r.fault = err
		r.mu.Unlock()
	}
}

func (r *recorder) round(flush bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	r.mu.Lock()
	batch := slices.Clip(r.backlog)
	r.mu.Unlock()
	if err := r.config.Audit.Commit(ctx); err != nil {
		return fmt.Errorf("the audit log: %w", err)
	}
	if err := r.commit(ctx, batch); err != nil {
		return err
	}
	r.mu.Lock()
	r.backlog = slices.Clone(r.backlog[len(batch):])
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
		r.note(errored)
	}
	return err
}

// commit makes records durable now. The store drops a second copy of an episode.
func (r *recorder) commit(ctx context.Context, records []episodes.Record) error {
	if len(records) == 0 {
		return nil
	}
	err := r.config.Store.Commit(ctx, newID(), records)
	r.note(slices.ContainsFunc(records, func(record episodes.Record) bool { return record.Episode.Verdict == episodes.Error }))
	return err
}

func (r *recorder) note(errored bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unflushed, r.errored = true, r.errored || errored
}

func (r *recorder) close() error {
	close(r.stop)
	<-r.done
	if err := r.round(true); err != nil {
		return errors.Join(errors.New("the last episodes may be missing from the tables"), err)
	}
	return nil
}
