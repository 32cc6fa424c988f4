package launch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/workflows"
)

// Other hosts can see neither the lock nor the embedded server of a run in a bucket. So its process
// leaves a sign of life there every presenceInterval, and counts as gone after presenceLife without one.
const (
	presenceInterval = 3 * time.Second
	presenceLife     = 30 * time.Second
)

func (p *RunDir) lockID() string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(hostname()+" "+p.local)))
}

// hidden reports whether a launch with an embedded server has a lock that cannot be seen from here.
func (p *RunDir) hidden(launch *plan.Launch) bool {
	return launch.Number > 0 && blob.IsBucket(p.location) && launch.Lock != p.lockID()
}

// elsewhere is an error if the launch's embedded server cannot be reached from here.
func (p *RunDir) elsewhere(launch *plan.Launch) error {
	if p.hidden(launch) {
		return fmt.Errorf("the run was started on %q without --temporal, so only that host can reach its server", launch.Host)
	}
	return nil
}

// present reports whether a hidden launch is still going.
func (p *RunDir) present(ctx context.Context, launch *plan.Launch) (bool, error) {
	if !p.hidden(launch) {
		return false, nil
	}
	seen, err := launch.LastSeen(ctx, p.blobs)
	return err == nil && time.Since(seen) < presenceLife, err
}

func (p *RunDir) checkAbsent(ctx context.Context, launch *plan.Launch) error {
	present, err := p.present(ctx, launch)
	if present {
		return refusef("%s is in use: %s is running it. Stop it with: reprise cancel %[1]s (if that host has died, wait %[3]v)",
			p.name, launch.Host, presenceLife)
	}
	return err
}

// cancelElsewhere asks a hidden launch to stop, and waits until it has.
func (p *RunDir) cancelElsewhere(ctx context.Context, launch *plan.Launch) error {
	for {
		if present, err := p.present(ctx, launch); !present {
			return err
		}
		if err := launch.AskToStop(ctx, p.blobs); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(time.Second):
		}
	}
}

// showPresence keeps the launch's sign of life fresh until the returned function is called. It
// calls fail if another host cancels the run, or has resumed it while this one was silent.
func (l *launcher) showPresence(ctx context.Context, fail func(error)) (leave func()) {
	if !blob.IsBucket(l.location) {
		return func() {}
	}
	ctx = context.WithoutCancel(ctx) // The launch is there until its tables are written.
	showing, stop := context.WithCancel(ctx)
	var shower sync.WaitGroup
	shower.Go(func() {
		for {
			select {
			case <-showing.Done():
				return
			case <-time.After(presenceInterval):
			}
			// While the store is away, no other host can start either.
			_ = l.launch.SetSeen(showing, l.blobs, time.Now())
			if asked, _ := l.launch.AskedToStop(showing, l.blobs); asked {
				fail(workflows.ErrCancelled)
			} else if taken, _ := l.launch.Superseded(showing, l.blobs); taken {
				fail(errors.New("another host has resumed the run"))
			}
		}
	})
	return func() {
		stop()
		shower.Wait()
		ctx, cancel := context.WithTimeout(ctx, presenceLife)
		defer cancel()
		_ = l.launch.SetSeen(ctx, l.blobs, time.Time{}) // Otherwise it runs out.
	}
}
