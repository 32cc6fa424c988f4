package store

import (
	"fmt"
	"testing"

	"github.com/reprise/reprise/episodes"
)

func TestAFinalErrorKeepsItsPlaceAndItsVerdict(t *testing.T) {
	t.Parallel()
	ctx, dir := t.Context(), t.TempDir()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	commit := func(key, id, verdict string) *Store {
		s, err := Open(ctx, dir)
		check(err)
		check(s.CommitFinal(ctx, key, []episodes.Record{{Episode: episodes.Row{EpisodeID: id, Verdict: verdict, Reward: new(1.0)}}}))
		return s
	}
	s := commit("first", "a", episodes.Error)
	if recorded, counts, err := s.Recorded(ctx); err != nil || !recorded("a") || counts != (Counts{Error: 1}) {
		t.Errorf("the journal has %+v, %v", counts, err)
	}
	check(s.Reopen(ctx))
	commit("retry", "a", episodes.Pass)
	s = commit("second", "b", episodes.Pass)
	if counts, err := s.Finish(ctx); err != nil || counts != (Counts{Pass: 1, Error: 1}) {
		t.Errorf("the tables have %+v, %v", counts, err)
	}
	var got []string
	for item, err := range s.Records(ctx, Cursor{}) {
		check(err)
		got = append(got, fmt.Sprint(item.Episode.EpisodeID, " ", item.Episode.Verdict, " ", item.Episode.Reward != nil))
	}
	if aside, err := s.Errors(ctx); fmt.Sprint(got) != "[a error false b pass true]" || len(aside) > 0 || err != nil {
		t.Errorf("the parts have %q, and %d errors are set aside: %v", got, len(aside), err)
	}
}
