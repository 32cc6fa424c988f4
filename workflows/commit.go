package workflows

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/linger"
)

const (
	// commitTimeout is how long a commit goes on after its batch is cancelled.
	commitTimeout = time.Minute
	// earlyCommitInterval is how long an episode of a streamed run waits for others of its batch to share a commit.
	earlyCommitInterval = 100 * time.Millisecond
)

// commitEarly commits the episodes that have finished every so often, so that a slow one keeps no
// other from the client. stop returns when no commit is under way.
func (b *batchRun) commitEarly(ctx context.Context) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stopping:
				return
			case <-time.After(earlyCommitInterval):
			}
			if b.commitFinished(ctx, b.partialKey()) != nil {
				return // The batch's last commit tries these episodes again, and reports the fault.
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

// partialKey returns a key that claims nothing but the episodes that are committed under it.
func (b *batchRun) partialKey() string { return b.key() + "-" + rand.Text() }

// commit records the episodes that finished, once all have ended. Only a whole batch claims the batch's key.
func (b *batchRun) commit(ctx context.Context) (batchResult, error) {
	key, result := b.key(), batchResult{Done: b.Count}
	if gap := slices.IndexFunc(b.records, unfinished); gap >= 0 {
		key, result.Done = b.partialKey(), gap
	}
	err := b.commitFinished(ctx, key)
	finished := slices.DeleteFunc(b.records, unfinished)
	if !b.Single {
		result.effort = effort{len(finished), b.busy}
	}
	if err == nil && len(finished) > 0 {
		b.worker.config.Tracer.Batch(b.Ref.trace(), b.started, finished)
	}
	return result, err
}

// isFull reports whether the batch holds so much that it should start no more episodes.
func (b *batchRun) isFull() bool { return !b.session.streamed && b.text.Load() >= maxBatchText }

// textSize counts the bytes of what a scripted episode has said and been told.
func textSize(r *episodes.Record) int64 {
	size := len(r.Episode.GraderOutput)
	for i := range r.Steps {
		step := &r.Steps[i]
		size += len(step.Message) + len(step.Reasoning) + len(step.Arguments) + len(step.Output)
	}
	return int64(size)
}

func unfinished(r episodes.Record) bool { return r.Episode.EpisodeID == "" }

// uncommitted returns the records of the episodes that have finished and are not committed, and their places.
func (b *batchRun) uncommitted() (records []episodes.Record, places []int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for place, record := range b.records {
		if !unfinished(record) && !b.committed[place] {
			records, places = append(records, record), append(places, place)
		}
	}
	return records, places
}

// commitFinished commits the records that are not yet, even if the batch is cancelled or the worker stops.
func (b *batchRun) commitFinished(batch context.Context, key string) error {
	fresh, places := b.uncommitted()
	if len(fresh) == 0 {
		return nil
	}
	batch, stop := context.WithCancel(batch)
	defer stop()
	defer context.AfterFunc(b.worker.running, stop)()
	ctx, cancel := linger.Context(batch, commitTimeout)
	defer cancel()
	write := b.session.store.Commit
	if b.session.streamed {
		write = b.session.store.CommitFinal
	}
	err := b.worker.retrier(b.session, storeTimeout).Do(ctx, func() error {
		if err := b.session.audit.Commit(ctx); err != nil { // No result is stored without its trail.
			return err
		}
		return write(ctx, key, fresh)
	})
	if err != nil {
		return err
	}
	for i, place := range places {
		b.worker.config.Metrics.Episode(&fresh[i])
		b.committed[place] = true
	}
	return nil
}
