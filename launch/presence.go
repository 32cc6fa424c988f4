package launch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/workflows"
)

// Other hosts can see neither the lock nor the embedded server of a run in a bucket. So its process
// leaves a heartbeat there every presenceInterval, and counts as gone after presenceLife without one.
const (
	presenceInterval = 3 * time.Second
	presenceLife     = 30 * time.Second
)

func hostname() string {
	name, _ := os.Hostname()
	return name
}

// lockID stands for this host and the folder that holds the run's lock on it.
func (p *RunDir) lockID() string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(hostname()+" "+p.local)))
}

// isElsewhere reports whether a launch with an embedded server has a lock that cannot be seen from here.
func (p *RunDir) isElsewhere(launch *plan.Launch) bool {
	return launch.Number > 0 && blob.IsBucket(p.location) && launch.Lock != p.lockID()
}

// present reports whether a launch on another host is still going.
func (p *RunDir) present(ctx context.Context, launch *plan.Launch) (bool, error) {
	if !p.isElsewhere(launch) {
		return p.releaseClaim == nil && p.lockedElsewhere(), nil
	}
	seen, err := launch.LastSeen(ctx, p.blobs)
	return err == nil && time.Since(seen) < presenceLife, err
}

func (p *RunDir) checkAbsent(ctx context.Context, launch *plan.Launch) error {
	present, err := p.present(ctx, launch)
	if present {
		return refusef("%s is in use: %s is running it. Stop it with: reprise cancel %[1]s (if that host has died, wait %[3]v)",
			p.name, cmp.Or(launch.Host, "another host"), presenceLife)
	}
	return err
}

// awaitAbsence waits until no other host is running the last launch. A service that has been killed
// and has started again elsewhere thus takes up its rollouts once their heartbeats have run out.
func (p *RunDir) awaitAbsence(ctx context.Context) error {
	return poll(ctx, time.Second, func() (done bool, err error) {
		last, err := plan.LastLaunch(ctx, p.blobs)
		if err != nil {
			return false, err
		}
		present, err := p.present(ctx, last)
		return !present, err
	})
}

// poll calls check at intervals until it is done or fails, or ctx ends.
func poll(ctx context.Context, interval time.Duration, check func() (done bool, err error)) error {
	for {
		if done, err := check(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(interval):
		}
	}
}

// showPresence keeps the launch's heartbeat fresh until the returned function is called. It
// calls fail if another host cancels the run, or has resumed it while this one was silent.
func (d *driver) showPresence(ctx context.Context, fail func(error)) (leave func()) {
	setSeen := func(ctx context.Context, at time.Time) {
		if blob.IsBucket(d.location) { // A folder has the heartbeat of its claim.
			_ = d.launch.SetSeen(ctx, d.blobs, at)
		}
	}
	ctx = context.WithoutCancel(ctx) // The launch is there until its tables are written.
	showing, stop := context.WithCancel(ctx)
	var heartbeats sync.WaitGroup
	heartbeats.Go(func() {
		_ = poll(showing, presenceInterval, func() (done bool, err error) {
			// While the store is away, no other host can start either.
			setSeen(showing, time.Now())
			if asked, _ := d.launch.AskedToStop(showing, d.blobs); asked {
				fail(workflows.ErrCancelled)
			} else if taken, _ := d.launch.Superseded(showing, d.blobs); taken {
				fail(errors.New("another host has resumed the run"))
			}
			return false, nil
		})
	})
	return func() {
		stop()
		heartbeats.Wait()
		ctx, cancel := context.WithTimeout(ctx, presenceLife)
		defer cancel()
		setSeen(ctx, time.Time{}) // If this fails, the last heartbeat runs out.
	}
}
