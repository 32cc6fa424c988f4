// Package measure takes a backend's figures, for `reprise doctor --bench` and for the benchmarks.
// Its snapshots must be of interactive environments. It closes every sandbox that it restores.
package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/runner"
)

// stepTimeout is a time limit that no sound step reaches, even under emulation.
const stepTimeout = 5 * time.Minute

// Median returns the middle one of some values, of which there must be at least one.
func Median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

// FirstOutput returns the time from asking for a sandbox to the output of its first shell step.
func FirstOutput(ctx context.Context, snapshot *runner.Snapshot) (time.Duration, error) {
	began := time.Now()
	sandbox, err := snapshot.Restore(ctx)
	if err != nil {
		return 0, err
	}
	err = step(ctx, sandbox)
	took := time.Since(began)
	return took, errors.Join(err, sandbox.Close())
}

func step(ctx context.Context, sandbox *runner.Sandbox) error {
	cell, err := sandbox.Policy(ctx)
	if err != nil {
		return err
	}
	result, err := cell.Shell(ctx, "echo first", nil, stepTimeout)
	if said := strings.TrimSpace(result.Stdout.Text()); err == nil && said != "first" {
		return fmt.Errorf("`echo first` printed %q", said)
	}
	return err
}

// Memory keeps some clones open at once, and returns what the median one uses after it has idled for
// a while: first straight from its restore, and then after a shell step.
func Memory(ctx context.Context, snapshot *runner.Snapshot, count int, idleFor time.Duration) (restored, used runner.MemoryUse, err error) {
	var clones []*runner.Sandbox
	defer func() {
		for _, clone := range clones {
			err = errors.Join(err, clone.Close())
		}
	}()
	for range count {
		clone, err := snapshot.Restore(ctx)
		if err != nil {
			return restored, used, err
		}
		clones = append(clones, clone)
	}
	restored = medianUse(ctx, clones, idleFor)
	for _, clone := range clones {
		if err := step(ctx, clone); err != nil {
			return restored, used, err
		}
	}
	return restored, medianUse(ctx, clones, idleFor), ctx.Err()
}

func medianUse(ctx context.Context, clones []*runner.Sandbox, idleFor time.Duration) runner.MemoryUse {
	select {
	case <-ctx.Done():
	case <-time.After(idleFor):
	}
	var private, proportional []int64
	for _, clone := range clones {
		use := clone.MemoryUse()
		private, proportional = append(private, use.Private), append(proportional, use.Proportional)
	}
	return runner.MemoryUse{Private: Median(private), Proportional: Median(proportional)}
}

// Throughput returns how many sandboxes a second are restored, run a shell step and are closed, with
// width of them at once. Past the first of each, it starts none after the period.
func Throughput(ctx context.Context, snapshot *runner.Snapshot, width int, period time.Duration) (float64, error) {
	var done atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for range width {
		group.Go(func() error {
			for {
				if _, err := FirstOutput(ctx, snapshot); err != nil {
					return err
				}
				if done.Add(1); time.Since(began) >= period {
					return nil
				}
			}
		})
	}
	err := group.Wait()
	return float64(done.Load()) / time.Since(began).Seconds(), err
}
