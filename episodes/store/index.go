package store

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"sync"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
)

// catchUpWidth is how many parts or manifests are read at once.
const catchUpWidth = 8

// index maps names to the numbered object that holds each. It covers objects 1 to last, and only grows.
type index struct {
	mu      sync.RWMutex
	last    int
	numbers digestMap
	counts  Counts
}

// find returns the number of the object that holds a name, or 0.
func (x *index) find(name digest) int {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.numbers.get(name)
}

func (x *index) has(name digest) bool { return x.find(name) > 0 }

// within reports whether one of the objects 1 to last holds a name.
func (x *index) within(name digest, last int) bool {
	number := x.find(name)
	return number > 0 && number <= last
}

func (x *index) state() (last int, counts Counts) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.last, x.counts
}

// add takes in an object's names, unless another goroutine has done so.
func (x *index) add(number int, names []digest, counts Counts) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if number != x.last+1 {
		return
	}
	for _, name := range names {
		x.numbers.put(name, number)
	}
	x.last = number
	x.counts.Pass += counts.Pass
	x.counts.Fail += counts.Fail
	x.counts.Error += counts.Error
}

// catchUp adds objects in order until read finds none. The further it has come, the more it reads at once.
func (x *index) catchUp(read func(number int) ([]digest, Counts, error)) error {
	type object struct {
		names  []digest
		counts Counts
		err    error
	}
	for found := 0; ; {
		last, _ := x.state()
		objects := make([]object, min(max(found, 1), catchUpWidth))
		var readers sync.WaitGroup
		for i := range objects {
			readers.Go(func() { objects[i].names, objects[i].counts, objects[i].err = read(last + 1 + i) })
		}
		readers.Wait()
		for i, o := range objects {
			if o.err != nil {
				return ignore(fs.ErrNotExist, o.err)
			}
			x.add(last+1+i, o.names, o.counts)
			found++
		}
	}
}

func (s *Store) readManifests(ctx context.Context) error {
	return s.claimed.catchUp(func(number int) ([]digest, Counts, error) {
		var m manifest
		_, err := s.readJSON(ctx, manifestKey(number), &m)
		return m.names(), Counts{}, err
	})
}

// readFlushed brings the index of episodes up to date. It reads only the episodes table.
func (s *Store) readFlushed(ctx context.Context) error {
	err := s.flushed.catchUp(func(number int) (ids []digest, counts Counts, err error) {
		p, err := s.openPart(ctx, partName(number), []string{episodesTable.name}, "episode_id", "verdict")
		for i := range p.rows {
			ids = append(ids, digestOf(p.rows[i].EpisodeID))
			counts.count(p.rows[i].Verdict)
		}
		if errors.Is(err, errMissing) {
			err = fs.ErrNotExist
		}
		return ids, counts, err
	})
	if err != nil {
		return err
	}
	last, _ := s.flushed.state()
	return s.checkNotLost(ctx, last+1)
}

func (c *Counts) count(verdict string) {
	switch verdict {
	case episodes.Pass:
		c.Pass++
	case episodes.Fail:
		c.Fail++
	default:
		c.Error++
	}
}

// Recorded returns a test for whether an episode has its final verdict, in the tables or the
// journal, and the counts. Both describe the moment of the call. It writes nothing.
func (s *Store) Recorded(ctx context.Context) (func(episodeID string) bool, Counts, error) {
	// The journal is read first, so that what a flush takes out of it meanwhile is found in a part.
	waiting, err := s.journalVerdicts(ctx)
	if err == nil {
		err = s.readFlushed(ctx)
	}
	if err != nil {
		return nil, Counts{}, err
	}
	last, counts := s.flushed.state()
	for id, verdict := range waiting {
		if !s.flushed.within(id, last) {
			counts.count(verdict)
		}
	}
	recorded := func(id digest) bool { return waiting[id] != "" || s.flushed.within(id, last) }
	aside, err := s.countErrors(ctx, recorded)
	if err != nil {
		return nil, Counts{}, err
	}
	counts.Error += aside
	return func(episodeID string) bool { return recorded(digestOf(episodeID)) }, counts, nil
}

// Progress counts the episodes committed so far, flushed or not. It writes nothing.
func (s *Store) Progress(ctx context.Context) (Counts, error) {
	_, counts, err := s.Recorded(ctx)
	return counts, err
}

// journalVerdicts returns the verdict of each episode in the journal that a flush would keep.
func (s *Store) journalVerdicts(ctx context.Context) (map[digest]string, error) {
	listed, err := s.listBatches(ctx, journalDir)
	if err != nil {
		return nil, err
	}
	parts, _, err := s.catchUp(ctx)
	if err != nil {
		return nil, err
	}
	_, waiting := s.splitFlushed(listed, parts)
	outlines, err := s.journal.update(ctx, s, waiting)
	verdicts := map[digest]string{}
	for _, o := range outlines {
		for _, episode := range o.episodes {
			verdicts[episode.id] = cmp.Or(verdicts[episode.id], episode.verdict)
		}
	}
	return verdicts, err
}

// catchUp returns the numbers of parts and manifests. It reads them in that order, so that it has
// seen the manifest of every part.
func (s *Store) catchUp(ctx context.Context) (parts, manifests int, err error) {
	if err := s.readFlushed(ctx); err != nil {
		return 0, 0, err
	}
	parts, _ = s.flushed.state()
	err = s.readManifests(ctx)
	manifests, _ = s.claimed.state()
	return parts, manifests, err
}

// splitFlushed divides journal objects into those that the first parts cover, and the rest.
func (s *Store) splitFlushed(entries []blob.Entry, parts int) (done, waiting []blob.Entry) {
	for _, entry := range entries {
		if s.claimed.within(digestOf(entry.Key), parts) {
			done = append(done, entry)
		} else {
			waiting = append(waiting, entry)
		}
	}
	return done, waiting
}
