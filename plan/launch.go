package plan

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"sort"
	"time"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/temporal"
)

const launchPrefix = "launches/"

// Launch is one start, or resumption, of a run. It never changes, and is all that a worker needs.
type Launch struct {
	Manifest
	// Number counts a run's launches from 1.
	Number    int       `json:"launch"`
	StartedAt time.Time `json:"started_at"`
	Host      string    `json:"host"`
	// Lock stands for the host and the folder that hold the lock of a launch with an embedded server.
	Lock string `json:"lock,omitempty"`
	// Images holds the copies of local archives and of folders with a Dockerfile, by the --image that names them, for workers elsewhere.
	Images map[string]Input `json:"images,omitempty"`
	// Unresolved holds the keys of the environments that could not be resolved when the launch began. Their episodes are errors.
	Unresolved []string `json:"unresolved,omitempty"`
	// AgentStore, if set, is the location of another store that has the agents' archives: a service keeps one copy for all its rollouts.
	AgentStore string `json:"agent_store,omitempty"`
	// Temporal is the outside server that drives the launch; its address is empty for the embedded one.
	Temporal temporal.Server `json:"temporal,omitzero"`
	// Batched and Single are the episodes left to run: scripted ones, and all others.
	Batched Ranges `json:"batched"`
	Single  Ranges `json:"single"`
}

// Ranges is a rising list of episode numbers or of positions, as pairs of a first number and a count.
type Ranges [][2]int

func (r *Ranges) add(index int) {
	if n := len(*r); n > 0 && (*r)[n-1][0]+(*r)[n-1][1] == index {
		(*r)[n-1][1]++
		return
	}
	*r = append(*r, [2]int{index, 1})
}

// Len is the length of the list.
func (r Ranges) Len() int {
	total := 0
	for _, pair := range r {
		total += pair[1]
	}
	return total
}

func (r Ranges) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, pair := range r {
			for i := range pair[1] {
				if !yield(pair[0] + i) {
					return
				}
			}
		}
	}
}

func (r Ranges) has(number int) bool {
	i := sort.Search(len(r), func(i int) bool { return r[i][0]+r[i][1] > number })
	return i < len(r) && r[i][0] <= number
}

// Slice returns up to count numbers of the list, after skipping some.
func (r Ranges) Slice(skip, count int) (numbers []int) {
	for _, pair := range r {
		for i := skip; i < pair[1] && len(numbers) < count; i++ {
			numbers = append(numbers, pair[0]+i)
		}
		skip = max(0, skip-pair[1])
	}
	return numbers
}

// Pending returns the episodes that are not recorded yet, as Launch holds them.
func (p *Plan) Pending(ctx context.Context, runID string, recorded func(episodeID string) bool) (batched, single Ranges, _ error) {
	for _, c := range p.Combinations {
		s, err := c.survey(ctx)
		if err != nil {
			return nil, nil, err
		}
		next, scripted := c.First, c.Scripted()
		for position, attempts := range c.attempts() {
			task, err := c.set.Identity(position)
			if err != nil || ctx.Err() != nil {
				return nil, nil, cmp.Or(err, ctx.Err())
			}
			list := &single
			// An episode that waits for a person would hold up the commit of its batch.
			if scripted && !s.approving.has(position) {
				list = &batched
			}
			group := c.groupID(runID, task.ID)
			for attempt := range attempts {
				if !recorded(episodeID(group, attempt)) {
					list.add(next + attempt)
				}
			}
			next += attempts
		}
	}
	return batched, single, nil
}

func launchKey(number int) string { return fmt.Sprintf("%s%06d.json", launchPrefix, number) }

// Write stores the launch. If its number is taken, the error is fs.ErrExist.
func (l *Launch) Write(ctx context.Context, store blob.Store) error {
	return writeJSON(ctx, store.Create, launchKey(l.Number), l)
}

// ReadLaunch reads a launch by its number.
func ReadLaunch(ctx context.Context, store blob.Store, number int) (*Launch, error) {
	l := &Launch{}
	return l, readVersioned(ctx, store, launchKey(number), l)
}

// LastLaunch reads the newest launch. If there has been none, its Number is 0.
func LastLaunch(ctx context.Context, store blob.Store) (*Launch, error) {
	l := &Launch{}
	entries, err := store.List(ctx, launchPrefix)
	if err != nil || len(entries) == 0 {
		return l, err
	}
	return l, readVersioned(ctx, store, entries[len(entries)-1].Key, l)
}
