package linger

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheGraceBeginsWhenTheContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithTimeout(t.Context(), time.Hour)
		defer stop()
		lingering, cancel := Context(ctx, time.Minute)
		defer cancel()
		began := time.Now()
		<-lingering.Done()
		if took := time.Since(began); took != time.Hour+time.Minute {
			t.Errorf("it ended after %s", took)
		}
	})
}
