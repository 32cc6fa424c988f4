package store

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"slices"
	"sync"

	"github.com/reprise/reprise/internal/blob"
)

// readWidth is how many batches are read at once. At 20 ms a request it allows 6,400 a second.
const readWidth = 128

// reading is a batch that is on its way, decoded as a B.
type reading[B any] struct {
	batch B
	key   string
	size  int
	err   error
	done  chan struct{}
}

// readAhead yields batches in the order given, while it reads and decodes the next ones side by side:
// up to readWidth, or half a part by their listed sizes. A missing one is left out, and a failure is yielded last.
func readAhead[B any](ctx context.Context, s *Store, entries []blob.Entry) iter.Seq2[*reading[B], error] {
	return func(yield func(*reading[B], error) bool) {
		var readers sync.WaitGroup
		defer readers.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var queue []*reading[B]
		var queuedBytes int64
		for i := range entries {
			for next := i + len(queue); next < len(entries) && len(queue) < readWidth && queuedBytes <= int64(s.partBytes/2); next++ {
				r := &reading[B]{key: entries[next].Key, done: make(chan struct{})}
				readers.Go(func() {
					defer close(r.done)
					r.size, r.err = s.readJSON(ctx, r.key, &r.batch)
				})
				queue, queuedBytes = append(queue, r), queuedBytes+entries[next].Size
			}
			r := queue[0]
			<-r.done
			queue, queuedBytes = slices.Delete(queue, 0, 1), queuedBytes-entries[i].Size
			if !errors.Is(r.err, fs.ErrNotExist) && (!yield(r, r.err) || r.err != nil) {
				return
			}
		}
	}
}

// readBatches is readAhead for whole batches. It unpacks each only as it yields it, and adds to its size what that makes.
func (s *Store) readBatches(ctx context.Context, entries []blob.Entry) iter.Seq2[*reading[batch], error] {
	return func(yield func(*reading[batch], error) bool) {
		for r, err := range readAhead[batch](ctx, s, entries) {
			if err == nil {
				size, fault := r.batch.unpack()
				r.batch.key, r.size, err = r.key, r.size+size, s.named(r.key, fault)
			}
			if !yield(r, err) || err != nil {
				return
			}
		}
	}
}

// readParts yields batches in groups that each fill a part, and are sorted by age. A failure is yielded last.
func (s *Store) readParts(ctx context.Context, entries []blob.Entry) iter.Seq2[[]batch, error] {
	return func(yield func([]batch, error) bool) {
		var group []batch
		total := 0
		for r, err := range s.readBatches(ctx, entries) {
			if err != nil {
				yield(nil, err)
				return
			}
			group, total = append(group, r.batch), total+max(r.size, len(r.batch.Records)*leastRecord)
			if total >= s.partBytes {
				if !yield(byAge(group), nil) {
					return
				}
				group, total = nil, 0
			}
		}
		if len(group) > 0 {
			yield(byAge(group), nil)
		}
	}
}

// readManifested returns those of a manifest's batches that are still in the journal, sorted by age.
func (s *Store) readManifested(ctx context.Context, m manifest) (batches []batch, err error) {
	entries := make([]blob.Entry, len(m.Journal))
	for i, key := range m.Journal {
		entries[i].Key = key
	}
	for r, err := range s.readBatches(ctx, entries) {
		if err != nil {
			return nil, err
		}
		batches = append(batches, r.batch)
	}
	return byAge(batches), nil
}

// byAge sorts batches by their own times. The store's are too coarse to tell which of two commits was the first.
func byAge(batches []batch) []batch {
	slices.SortStableFunc(batches, func(a, b batch) int { return a.Committed.Compare(b.Committed) })
	return batches
}
