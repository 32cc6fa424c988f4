package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/reprise/reprise/internal/blob"
)

// outline is what counting needs of a batch.
type outline struct {
	committed time.Time
	episodes  []outcome
}

type outcome struct {
	id      digest
	verdict string
}

// batchVerdicts decodes only what an outline takes from a batch. Whole records would take several times its size.
type batchVerdicts struct {
	Committed time.Time `json:"committed"`
	Records   []struct {
		Episode struct {
			ID      string `json:"episode_id"`
			Verdict string `json:"verdict"`
		} `json:"episode"`
	} `json:"records"`
}

// outlines remembers those of a folder of batches, so that following a run reads each batch once.
type outlines struct {
	mu    sync.Mutex
	byKey map[string]outline
}

// update returns the outlines of the listed batches, oldest first, and forgets all others.
func (o *outlines) update(ctx context.Context, s *Store, listed []blob.Entry) ([]outline, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	kept := make(map[string]outline, len(listed))
	var unread []blob.Entry
	for _, entry := range listed {
		if known, ok := o.byKey[entry.Key]; ok {
			kept[entry.Key] = known
		} else {
			unread = append(unread, entry)
		}
	}
	o.byKey = kept
	for r, err := range readAhead[batchVerdicts](ctx, s, unread) {
		if err != nil {
			return nil, err
		}
		read := outline{r.batch.Committed, make([]outcome, len(r.batch.Records))}
		for i, record := range r.batch.Records {
			read.episodes[i] = outcome{digestOf(record.Episode.ID), record.Episode.Verdict}
		}
		kept[r.key] = read
	}
	all := make([]outline, len(listed)) // That of a batch which has gone is empty.
	for i, entry := range listed {
		all[i] = kept[entry.Key]
	}
	slices.SortStableFunc(all, func(a, b outline) int { return a.committed.Compare(b.committed) })
	return all, nil
}
