package runner

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/runner/internal/wire"
)

// Docker says nothing of when a container without a health check is ready. Under Harbor it has the
// time that an agent takes to install and to think. A scripted policy gives it none, and a snapshot would
// freeze it half way. So a start waits until all containers have been idle for one of these times.
const (
	// idleWhenReady is for a container that listens, is healthy, or has come as far as at its first start.
	idleWhenReady = 300 * time.Millisecond
	// idleWhenUnknown is for one that gives no sign.
	idleWhenUnknown = 3 * time.Second
	// idleWhenPending is for one that has yet to open a port that it declares, or to run its arguments.
	idleWhenPending = 10 * time.Second

	// busyLimit ends the wait for a container that never idles, and pendingLimit for one that is also pending.
	busyLimit, pendingLimit = 20 * time.Second, 90 * time.Second
	// maxSleeps is how many runs of sleep count as work. More are taken for a loop.
	maxSleeps = 5
)

// settling is what has been seen of one container.
type settling struct {
	*startup
	now wire.Activity
	// sleeps counts its runs of sleep, and load is a moving average of how often it was found running.
	sleeps int
	load   float64
}

// observe takes another look, and reports whether the container is at work.
func (w *settling) observe(ctx context.Context) (busy bool, err error) {
	before := w.now
	if w.now, err = w.look(ctx); err != nil {
		return false, err
	}
	if w.now.Sleep != 0 && w.now.Sleep != before.Sleep {
		w.sleeps++
	}
	if w.load *= 0.7; w.now.Running { // A server that wakes now and then is idle.
		w.load += 0.3
	}
	restarting := w.now.Failures > 0 && w.now.Processes == 0 && !w.now.Ended
	return w.load > 0.5 || restarting || len(w.now.Ports) > len(before.Ports) || w.now.Sleep != 0 && w.sleeps <= maxSleeps, nil
}

// patience returns how long all containers must be idle before this one counts as up, and how long
// to wait for that. first is how its first start ended, or nil during that.
func (w *settling) patience(first *wire.Activity) (idle, limit time.Duration) {
	now := w.now
	_, check := w.health()
	declared := slices.Concat(w.Ports, w.image.Process.Ports)
	switch {
	case now.Processes == 0 && (now.Ended || now.KeptAlive), check != nil && !w.isMain():
		return 0, 0
	case first != nil && (len(now.Ports) < len(first.Ports) || w.checkAgainst(*first) != nil ||
		first.KeptAlive && !now.KeptAlive || first.Ended && !now.Ended):
		return idleWhenPending, pendingLimit
	case first != nil && len(first.Ports) > 0:
		return 0, 0
	case first != nil && first.KeptAlive:
		return idleWhenReady, busyLimit
	case first != nil:
		return idleWhenUnknown, busyLimit
	case now.PassesOn && !now.KeptAlive && !now.Ended, slices.ContainsFunc(declared, func(port int) bool { return !slices.Contains(now.Ports, port) }):
		return idleWhenPending, pendingLimit
	case len(now.Ports) > 0 && (len(declared) > 0 || now.Processes == 1), check != nil:
		return idleWhenReady, busyLimit
	}
	if len(now.Ports) == 0 && !w.isMain() { // Nearly every service is there to listen.
		return idleWhenUnknown, pendingLimit
	}
	return idleWhenUnknown, busyLimit
}

// downloads counts the connections that containers have open to a Network.
type downloads struct{ open atomic.Int32 }

// watch returns a copy of the network, which may be nil, whose connections are counted.
func (d *downloads) watch(network *Network) *Network {
	if network == nil {
		return nil
	}
	watched := *network
	watched.Serve = func(ctx context.Context, conn net.Conn) {
		d.open.Add(1)
		defer d.open.Add(-1)
		network.Serve(ctx, conn)
	}
	return &watched
}

// checkAgainst fails if the container has not opened a port that it declares, and had at its first start.
func (w *settling) checkAgainst(first wire.Activity) error {
	if _, check := w.health(); check != nil { // That has the last word.
		return nil
	}
	for _, port := range slices.Concat(w.Ports, w.image.Process.Ports) {
		if slices.Contains(first.Ports, port) && !slices.Contains(w.now.Ports, port) {
			return fmt.Errorf("%s did not open port %d, as it did when it first started: %s", w.startup, port, outputOf(w.now))
		}
	}
	return nil
}

// settle waits until the containers are up, or have failed. Its limits do not count time spent waiting for a CPU.
func (s *Sandbox) settle(ctx context.Context, startups []*startup, fetching *downloads) error {
	var passed atomic.Int64
	for _, limit := range []time.Duration{busyLimit, pendingLimit} {
		defer startStopwatch(s.machine, limit, func() { passed.Store(int64(limit)) }, func() {}).stop()
	}
	first, watched := s.from.first.load(), make([]settling, len(startups))
	for i, u := range startups {
		watched[i].startup = u
	}
	for lastBusy, waiting := time.Now(), true; waiting; {
		for i := range watched {
			if busy, err := watched[i].observe(ctx); err != nil {
				return err
			} else if busy {
				lastBusy = time.Now()
			}
		}
		isFetching := fetching.open.Load() > 0
		if isFetching {
			lastBusy = time.Now()
		}
		waiting = slices.ContainsFunc(watched, func(w settling) bool {
			idle, limit := w.patience(first[w.Name])
			if isFetching && limit > 0 {
				limit = pendingLimit
			}
			return time.Since(lastBusy) < idle && time.Duration(passed.Load()) < limit
		})
		if waiting {
			time.Sleep(pollInterval)
		}
	}
	ends := map[string]*wire.Activity{}
	for _, w := range watched {
		if err := w.checkAgainst(*cmp.Or(first[w.Name], new(wire.Activity))); err != nil {
			return err
		}
		ends[w.Name] = &w.now
	}
	s.from.first.store(ends)
	return nil
}
