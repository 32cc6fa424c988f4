package viewer

import (
	"crypto/rand"
	"net/http"
	"testing"

	"github.com/reprise/reprise/episodes"
)

// BenchmarkLargeRun reads 100,000 episodes: 5 policies, 2,000 tasks and 10 attempts, in 100 parts.
// "open" is from nothing to the first page, and the others are one page of a viewer that is open.
func BenchmarkLargeRun(b *testing.B) {
	f := newFixture(b, "large", 100_000)
	var last string
	for part := range 100 {
		var records []episodes.Record
		for i := part * 1000; i < (part+1)*1000; i++ {
			record := attempt(string(rune('a'+i/20_000)), i/10%2000, i%10, rune("PFF"[i*i/7%3]))
			last = rand.Text()
			record.Episode.EpisodeID, record.Episode.GraderOutput = last, rand.Text()
			records = append(records, record)
		}
		f.finish(records...)
	}
	b.Run("open", func(b *testing.B) {
		for b.Loop() {
			get(b, f.view(), "/", http.StatusOK)
		}
	})
	v := f.view()
	for name, path := range map[string]string{
		"leaderboard": "/", "tasks": "/tasks?sort=hardest", "episodes": "/episodes?sort=task", "episode": "/episodes/" + last, "poll": "/version",
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				get(b, v, path, http.StatusOK)
			}
		})
	}
}
