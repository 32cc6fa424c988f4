package runner

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// countedMachine counts as running until it is stopped.
type countedMachine struct {
	Machine
	running *atomic.Int32
}

func (m countedMachine) Stop() (Ending, error) {
	m.running.Add(-1)
	return Ending{}, nil
}

func TestIdleMachinesAreBoundedAndEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var idle idleMachines
		var running atomic.Int32
		key := machineKey{group: "run"}
		put := func(count int) {
			for range count {
				if running.Add(1); !idle.put(key, countedMachine{running: &running}, 1) {
					t.Fatal("a machine was refused")
				}
			}
		}
		expect := func(when string, want int) {
			t.Helper()
			if synctest.Wait(); int(running.Load()) != want {
				t.Errorf("%s: %d machines run, want %d", when, running.Load(), want)
			}
		}
		put(3 * maxIdle())
		expect("after too many", maxIdle())
		taken, _ := idle.take(key)
		time.Sleep(idleLife)
		expect("after their time, but for one that was taken", 1)
		put(2)
		if err := idle.close(); err != nil || running.Load() != 1 || idle.put(key, taken, 2) {
			t.Errorf("after closing: error %v, %d machines run, or another was taken over", err, running.Load())
		}
	})
}
