package viewer

import (
	"crypto/rand"
	"net/http"
	"syscall"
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
	measure(b, "open", func(b *testing.B) { get(b, f.view(), "/", http.StatusOK) })
	v := f.view()
	for _, page := range [][2]string{
		{"leaderboard", "/"}, {"tasks", "/tasks?sort=hardest"}, {"episodes", "/episodes?sort=task"},
		{"episode", "/episodes/" + last}, {"poll", "/version"},
	} {
		measure(b, page[0], func(b *testing.B) { get(b, v, page[1], http.StatusOK) })
	}
}

// measure also reports the processor time of all threads, which a busy host changes little.
func measure(b *testing.B, name string, work func(*testing.B)) {
	spent := func() float64 {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e6
	}
	b.Run(name, func(b *testing.B) {
		before := spent()
		for b.Loop() {
			work(b)
		}
		b.ReportMetric((spent()-before)/float64(b.N), "cpu-ms/op")
	})
}
