package store

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob/blobtest"
)

// BenchmarkFlush times one flush of a long journal in SeaweedFS, with 20 ms added to each request.
// Batches of one episode are those of a model, and have a log to delete as well.
func BenchmarkFlush(b *testing.B) {
	server := blobtest.Start(b)
	front := server.Front(20 * time.Millisecond)
	for _, shape := range []struct{ batches, size int }{{10_000, 1}, {2_000, 10}, {200, 1_000}} {
		b.Run(fmt.Sprintf("%d batches of %d", shape.batches, shape.size), func(b *testing.B) {
			var cpu time.Duration
			for range b.N {
				b.StopTimer()
				location := server.Location(fmt.Sprint(time.Now().UnixNano()))
				b.Setenv("AWS_ENDPOINT_URL", "http://"+server.Address)
				fillJournal(b, open(b, location), shape.batches, shape.size)
				b.Setenv("AWS_ENDPOINT_URL", front.URL)
				s, before := open(b, location), cpuTime(b)
				b.StartTimer()
				counts := flush(b, s)
				b.StopTimer()
				cpu += cpuTime(b) - before
				left, err := s.listBatches(b.Context(), journalDir)
				if counts.Total() != shape.batches*shape.size || len(left) > 0 || err != nil {
					b.Fatalf("%+v, and %d batches are left: %v", counts, len(left), err)
				}
			}
			batches := float64(b.N * shape.batches)
			b.ReportMetric(batches/b.Elapsed().Seconds(), "batches/s")
			b.ReportMetric(batches*float64(shape.size)/b.Elapsed().Seconds(), "episodes/s")
			b.ReportMetric(float64(cpu.Microseconds())/batches/float64(shape.size), "CPU-µs/episode")
		})
	}
}

func fillJournal(b *testing.B, s *Store, batches, size int) {
	var writers errgroup.Group
	writers.SetLimit(16)
	for i := range batches {
		writers.Go(func() error {
			records := make([]episodes.Record, size)
			for j := range records {
				records[j] = record(fmt.Sprint(i, "-", j), episodes.Pass, "worker")
			}
			if size == 1 {
				if err := s.Log(records[0].Episode.EpisodeID).Append(b.Context(), 0, []byte("turn")); err != nil {
					return err
				}
			}
			return s.Commit(b.Context(), fmt.Sprint(i), records)
		})
	}
	must(b, writers.Wait())
}

// cpuTime is that of this process, which also runs the front.
func cpuTime(b *testing.B) time.Duration {
	var used syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &used))
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}
