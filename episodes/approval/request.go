// Package approval describes the actions that wait for a person, keeps the list of them in a run's
// store, and announces them by a signed webhook. The decision itself travels through Temporal.
package approval

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/internal/blob"
)

// MaxWait is how long an action waits before it is denied, unless the run sets less.
const MaxWait = 5 * time.Minute

const (
	version = 1
	prefix  = "approvals/"
	// maxShown is how much of an action a line on a terminal gives.
	maxShown = 2000
)

var idForm = regexp.MustCompile(`^[a-z2-7]{26}$`)

// Request is one action that waits for a decision.
type Request struct {
	Version int `json:"version"`
	// ID is random, and is never used for another action, or for this one again.
	ID string `json:"id"`
	// Run is the run's folder or bucket.
	Run       string    `json:"run"`
	RunID     string    `json:"run_id"`
	EpisodeID string    `json:"episode_id"`
	TaskID    string    `json:"task_id"`
	Policy    string    `json:"policy"`
	Step      int       `json:"step"`
	Action    string    `json:"action"`
	AskedAt   time.Time `json:"asked_at"`
	ExpiresAt time.Time `json:"expires_at"`
}

// New returns a request with a new id, for the caller to describe.
func New(wait time.Duration) Request {
	now := time.Now().UTC()
	return Request{Version: version, ID: strings.ToLower(rand.Text()[:26]), AskedAt: now, ExpiresAt: now.Add(wait)}
}

// ValidID reports whether New could have made an id.
func ValidID(id string) bool { return idForm.MatchString(id) }

// Describe is for a terminal. The action is quoted, so that it cannot move the cursor or hide a part of itself.
func (r Request) Describe() string {
	return fmt.Sprintf("%s  task %q, step %d, until %s: %+q", r.ID, r.TaskID, r.Step, r.ExpiresAt.Local().Format(time.TimeOnly), r.Action)
}

// Notice tells a person of the request and how to answer it. run is their name for the run.
func (r Request) Notice(run string) string {
	cut := ""
	if len(r.Action) > maxShown {
		r.Action, cut = r.Action[:maxShown], fmt.Sprintf("\n  That is only its start; see all of it with: reprise approvals %s", run)
	}
	return fmt.Sprintf("an action needs approval: %s%s\n  Answer with: reprise approve %s %s (or deny)", r.Describe(), cut, run, r.ID)
}

func (r Request) key() string { return prefix + r.ID + ".json" }

// Post adds the request to a run's list.
func (r Request) Post(ctx context.Context, store blob.Store) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return store.Put(ctx, r.key(), data)
}

// Withdraw takes the request off the list.
func (r Request) Withdraw(ctx context.Context, store blob.Store) error {
	return store.Delete(ctx, r.key())
}

// Posted returns a run's requests that have not expired, oldest first. A killed worker's are among them.
func Posted(ctx context.Context, store blob.Store) ([]Request, error) {
	entries, err := store.List(ctx, prefix)
	if err != nil {
		return nil, err
	}
	requests := []Request{}
	for _, entry := range entries {
		data, err := store.ReadFile(ctx, entry.Key)
		if errors.Is(err, fs.ErrNotExist) {
			continue // It has just been decided.
		} else if err != nil {
			return nil, err
		}
		var r Request
		switch err := json.Unmarshal(data, &r); {
		case r.Version > version:
			return nil, fmt.Errorf("%s has format version %d, and this reprise reads up to %d; upgrade it", entry.Key, r.Version, version)
		case err != nil || !ValidID(r.ID) || r.key() != entry.Key:
			return nil, fmt.Errorf("%s is damaged, or is not a request for approval; remove it", entry.Key)
		case time.Now().Before(r.ExpiresAt):
			requests = append(requests, r)
		}
	}
	slices.SortFunc(requests, func(a, b Request) int { return a.AskedAt.Compare(b.AskedAt) })
	return requests, nil
}
