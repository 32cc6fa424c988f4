package workflows

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyABusyWorkerWaitsForItsWorkflowTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := new(Worker)
		tuner, err := w.controlTuner()
		if err != nil {
			t.Fatal(err)
		}
		slots := tuner.GetWorkflowTaskSlotSupplier()
		for activities, want := range map[int64]time.Duration{0: 0, 10: 10 * pacePerActivity, 5000: slowestPace} {
			w.activities.Store(activities)
			began := time.Now()
			if _, err := slots.ReserveSlot(t.Context(), nil); err != nil || time.Since(began) != want {
				t.Errorf("with %d activities it waited %v, want %v (%v)", activities, time.Since(began), want, err)
			}
		}
		w.activities.Store(5000)
		stopping, stop := context.WithTimeout(t.Context(), slowestPace/2)
		defer stop()
		if _, err := slots.ReserveSlot(stopping, nil); err == nil {
			t.Error("a worker that is stopping took a slot")
		}
	})
}
