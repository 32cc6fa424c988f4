package store

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reprise/reprise/episodes"
)

// conversation returns an episode whose prompts have 400 more token ids at each step, but for one that has others.
func conversation(id string, steps int) episodes.Record {
	r, random := record(id, episodes.Pass, ""), rand.New(rand.NewPCG(1, 2))
	r.Steps = make([]episodes.Step, steps)
	var ids []int32
	for i := range r.Steps {
		for range 400 {
			ids = append(ids, random.Int32N(150_000))
		}
		r.Steps[i] = episodes.Step{Step: i, PromptTokenIDs: ids}
	}
	r.Steps[7].PromptTokenIDs = slices.Concat([]int32{1}, ids[500:900])
	return r
}

func wantPrompts(t *testing.T, s *Store, want episodes.Record) {
	t.Helper()
	got, err := s.Record(t.Context(), want.Episode.EpisodeID)
	must(t, err)
	if !slices.EqualFunc(got.Steps, want.Steps, func(a, b episodes.Step) bool { return slices.Equal(a.PromptTokenIDs, b.PromptTokenIDs) }) {
		t.Errorf("%s has other prompts than it was given", want.Episode.EpisodeID)
	}
}

func TestTwiceTheStepsTakeAboutTwiceTheBytes(t *testing.T) {
	sizes := map[string][]int64{}
	for _, steps := range []int{50, 100} {
		s := open(t, t.TempDir())
		note := func(dir string) {
			entries, err := s.blobs.List(t.Context(), dir)
			must(t, err)
			sizes[dir] = append(sizes[dir], 0)
			for _, entry := range entries {
				sizes[dir][len(sizes[dir])-1] += entry.Size
			}
		}
		ended, unended := conversation("ended", steps), conversation("open", steps)
		commit(t, s, "1", ended)
		note(journalDir)
		flush(t, s)
		note("steps/")
		wantPrompts(t, s, ended)

		unended.Episode.Verdict = episodes.Error
		var coder episodes.PromptCoder
		for i := range steps {
			must(t, s.SaveOpen(t.Context(), i, NewOpenPart(episodes.Record{Episode: unended.Episode, Steps: unended.Steps[i : i+1]}, &coder)))
		}
		note(openDir)
		must(t, s.RecoverOpen(t.Context()))
		note(asideDir)
		wantPrompts(t, s, unended)
	}
	for dir, size := range sizes {
		if size[0] == 0 || size[1] > size[0]*22/10 {
			t.Errorf("%s has %d bytes after 50 steps, and %d after 100", dir, size[0], size[1])
		}
	}
}
