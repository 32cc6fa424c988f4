package store

import (
	"context"
	"crypto/rand"
	"fmt"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/blob/blobtest"
)

const addedDelay = 20 * time.Millisecond

// BenchmarkFlush times one flush of a long journal, with addedDelay on each request: to SeaweedFS,
// which shares the host's cores, and to a folder, which costs almost nothing.
func BenchmarkFlush(b *testing.B) {
	server := blobtest.Start(b)
	front := server.Front(addedDelay)
	for _, shape := range []struct{ batches, size int }{{10_000, 1}, {5_000, 10}, {200, 1_000}} {
		name := fmt.Sprintf("%d batches of %d", shape.batches, shape.size)
		b.Run("SeaweedFS/"+name, func(b *testing.B) {
			timeFlushes(b, shape.batches, shape.size, func() (near, far *Store) {
				location := server.Location(rand.Text())
				near = open(b, location)
				b.Setenv("AWS_ENDPOINT_URL", front.URL)
				defer b.Setenv("AWS_ENDPOINT_URL", "http://"+server.Address)
				return near, open(b, location)
			})
		})
		b.Run("folder/"+name, func(b *testing.B) {
			timeFlushes(b, shape.batches, shape.size, func() (near, far *Store) {
				near = open(b, b.TempDir())
				far = open(b, near.Location())
				far.blobs = delayed{far.blobs}
				return near, far
			})
		})
	}
}

// timeFlushes fills a new run's journal through near, and flushes it through far.
func timeFlushes(b *testing.B, batches, size int, newRun func() (near, far *Store)) {
	var cpu time.Duration
	for range b.N {
		b.StopTimer()
		near, far := newRun()
		fillJournal(b, near, batches, size)
		before := cpuTime(b)
		b.StartTimer()
		counts := flush(b, far)
		b.StopTimer()
		cpu += cpuTime(b) - before
		left, err := near.listBatches(b.Context(), journalDir)
		if counts.Total() != batches*size || len(left) > 0 || err != nil {
			b.Fatalf("%+v, and %d batches are left: %v", counts, len(left), err)
		}
	}
	all := float64(b.N * batches)
	b.ReportMetric(all/b.Elapsed().Seconds(), "batches/s")
	b.ReportMetric(all*float64(size)/b.Elapsed().Seconds(), "episodes/s")
	b.ReportMetric(float64(cpu.Microseconds())/all/float64(size), "CPU-µs/episode")
}

// delayed adds the delay to what a flush asks of a store. As in S3, a request lists or deletes up to 1,000 objects.
type delayed struct{ blob.Store }

func (d delayed) ReadFile(ctx context.Context, key string) ([]byte, error) {
	time.Sleep(addedDelay)
	return d.Store.ReadFile(ctx, key)
}

func (d delayed) Exists(ctx context.Context, key string) (bool, error) {
	time.Sleep(addedDelay)
	return d.Store.Exists(ctx, key)
}

func (d delayed) Create(ctx context.Context, key string, data []byte) error {
	time.Sleep(addedDelay)
	return d.Store.Create(ctx, key, data)
}

func (d delayed) List(ctx context.Context, prefix string) ([]blob.Entry, error) {
	entries, err := d.Store.List(ctx, prefix)
	time.Sleep(addedDelay * time.Duration(1+len(entries)/1000))
	return entries, err
}

func (d delayed) Delete(ctx context.Context, keys ...string) error {
	time.Sleep(addedDelay * time.Duration(1+len(keys)/1000))
	return d.Store.Delete(ctx, keys...)
}

// fillJournal gives an episode that is a batch of its own a log too, as a model's has.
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
