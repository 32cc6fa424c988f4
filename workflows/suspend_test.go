package workflows

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/reprise/reprise/episodes"
)

func TestOnlyATimeOutDuringAPauseSpoilsAnEpisode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p suspensions
		ended := func(verdict, reason string) *episodes.Record {
			return &episodes.Record{Episode: episodes.Row{Verdict: verdict, StopReason: reason}}
		}
		started, late := time.Now(), ended(episodes.Fail, "timeout")
		if p.spoiled(late, started) {
			t.Error("there was no pause")
		}
		time.Sleep(time.Minute)
		if !p.spoiled(late, started) || p.spoiled(ended(episodes.Fail, "done"), started) || p.spoiled(late, time.Now()) {
			t.Error("only the time-out that overlaps the pause should be run again")
		}
	})
}
