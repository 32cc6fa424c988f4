package snapshots

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	ledgerVersion = 1
	// leaseTime is how long hosts wait for a builder that has fallen silent.
	leaseTime = time.Minute
)

// States of a key in a remote.
const (
	stateFree      = "free"
	stateBuilding  = "building"
	statePublished = "published"
)

var (
	idPattern   = regexp.MustCompile(`^[0-9a-f]{64}$`)
	packPattern = regexp.MustCompile(`^[0-9a-f]{64}-[0-9A-Z]+$`)
)

// record is one change of state.
type record struct {
	Version int       `json:"version"`
	State   string    `json:"state"`
	Owner   string    `json:"owner"`
	Time    time.Time `json:"time"`
	// ID and Pack are the digest of what is published, and the name of its bytes.
	ID   string `json:"id,omitempty"`
	Pack string `json:"pack,omitempty"`
}

// ledger is the history of one key in a remote, as objects numbered from 0. The last is the state.
// Only one host can create the next number, which makes a compare-and-swap out of Remote.Create.
type ledger struct {
	remote Remote
	prefix string
	owner  string

	next int
	last record
	// published holds every copy that refresh has seen, withdrawn or not.
	published []record
	// expires is when the last record stops counting as a lease.
	expires time.Time
}

func (l *ledger) key() string { return fmt.Sprintf("%s/%d.json", l.prefix, l.next) }

// refresh reads the records that are new. One that makes no sense frees the key.
func (l *ledger) refresh(ctx context.Context) error {
	for {
		body, err := l.remote.Get(ctx, l.key())
		var data []byte
		if err == nil {
			data, err = io.ReadAll(io.LimitReader(body, 1<<16))
			_ = body.Close()
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return remoteError("reading", err)
		}
		var r record
		err = json.Unmarshal(data, &r)
		if r.Version > ledgerVersion {
			return fmt.Errorf("%s in the shared store has format version %d, and this Reprise reads version %d; upgrade it", l.key(), r.Version, ledgerVersion)
		}
		if err != nil || (r.State == statePublished && (!idPattern.MatchString(r.ID) || !packPattern.MatchString(r.Pack))) {
			r = record{State: stateFree}
		}
		if r.State == statePublished {
			l.published = append(l.published, r)
		}
		// A builder whose clock is ahead gets no longer a lease for it.
		l.next, l.last, l.expires = l.next+1, r, time.Now().Add(min(leaseTime, time.Until(r.Time)+leaseTime))
	}
}

// await returns the state once no other host holds the lease.
func (l *ledger) await(ctx context.Context) (record, error) {
	return backoff.Retry(ctx, func() (record, error) {
		err := l.refresh(ctx)
		if err == nil && l.last.State == stateBuilding && l.last.Owner != l.owner && time.Now().Before(l.expires) {
			return record{}, errors.New("another host is building it")
		}
		return l.last, backoff.Permanent(err)
	}, backoff.WithMaxElapsedTime(0), backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, Multiplier: 2, MaxInterval: 2 * time.Second}))
}

// append returns fs.ErrExist if another record was added since the last refresh.
func (l *ledger) append(ctx context.Context, r record) error {
	r.Version, r.Owner, r.Time = ledgerVersion, l.owner, time.Now().UTC()
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := l.remote.Create(ctx, l.key(), data); err != nil {
		return remoteError("writing to", err)
	}
	l.next, l.last = l.next+1, r
	return nil
}

// appendIfOwner changes the state unless another host has taken the lease over.
func (l *ledger) appendIfOwner(ctx context.Context, state string) {
	if l.refresh(ctx) == nil && l.last.Owner == l.owner && l.last.State == stateBuilding {
		_ = l.append(ctx, record{State: state}) // at worst the lease runs out
	}
}

// publish keeps the lease while build runs, and records the result unless another host's came first.
func (l *ledger) publish(ctx context.Context, build func() (record, error)) error {
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			case <-time.After(leaseTime / 3):
				l.appendIfOwner(ctx, stateBuilding)
			}
		}
	}()
	result, err := build()
	close(stop)
	<-stopped
	for err == nil && l.last.State != statePublished {
		if err = l.append(ctx, result); errors.Is(err, fs.ErrExist) {
			err = l.refresh(ctx)
		}
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		l.appendIfOwner(ctx, stateFree)
	}
	return err
}
