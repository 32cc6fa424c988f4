package telemetry

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	sdklog "go.opentelemetry.io/otel/sdk/log"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	maxQueuedBytes = 32 << 20
	// maxRequestBytes keeps a request well within the 4 MiB that a gRPC server takes by default.
	maxRequestBytes = 1 << 20
	// recordOverhead is about what a record takes beside its body.
	recordOverhead = 1 << 10
	sendInterval   = 250 * time.Millisecond
	// attemptTimeout is under the minute after which the exporters stop retrying by themselves, so
	// that a collector which is overloaded shows as a timeout.
	attemptTimeout = 20 * time.Second
)

// logQueue is the processor between audit logs and a collector. The SDK's own is bounded by records
// and not by bytes, forgets a batch whose collector is away, and does not say what it has dropped.
//
// One goroutine sends the queue from its front. A batch stays there for as long as the collector
// cannot be reached, and new records are dropped while the queue is full.
type logQueue struct {
	exporter sdklog.Exporter
	warn     func(message string, pairs ...any)
	// closing is closed by Shutdown, and done when the goroutine has ended. abort ends a request.
	closing, done chan struct{}
	abort         context.CancelFunc

	mu      sync.Mutex
	records []sdklog.Record
	bytes   int
	dropped int
}

func newLogQueue(exporter sdklog.Exporter, warn func(string, ...any)) *logQueue {
	ctx, abort := context.WithCancel(context.Background())
	q := &logQueue{exporter: exporter, warn: warn, closing: make(chan struct{}), done: make(chan struct{}), abort: abort}
	go q.run(ctx)
	return q
}

func sizeOf(record *sdklog.Record) int { return len(record.Body().AsString()) + recordOverhead }

func (q *logQueue) Enabled(context.Context, sdklog.EnabledParameters) bool { return true }

// ForceFlush has nothing to add: the goroutine is always sending.
func (q *logQueue) ForceFlush(context.Context) error { return nil }

func (q *logQueue) OnEmit(_ context.Context, record *sdklog.Record) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if size := sizeOf(record); q.bytes+size > maxQueuedBytes {
		q.dropped++
	} else {
		q.records, q.bytes = append(q.records, record.Clone()), q.bytes+size
	}
	return nil
}

func (q *logQueue) run(ctx context.Context) {
	defer close(q.done)
	delays, losses, told := rate.Sometimes{Interval: time.Minute}, rate.Sometimes{Interval: time.Minute}, 0
	for closing := false; !closing; {
		select {
		case <-q.closing:
			closing = true
		case <-time.After(sendInterval):
		}
		for more := true; more; {
			var err error
			if more, err = q.sendFront(ctx); err != nil && ctx.Err() == nil {
				delays.Do(func() { q.warn("the collector is not taking audit records", "error", err) })
			}
			if dropped, _ := q.counts(); dropped > told && !closing {
				losses.Do(func() { q.warnOfLoss(dropped); told = dropped })
			}
		}
	}
}

// sendFront sends one request, and reports whether another should follow at once.
func (q *logQueue) sendFront(ctx context.Context) (more bool, err error) {
	q.mu.Lock()
	count, size := 0, 0
	for ; count < len(q.records) && size < maxRequestBytes; count++ {
		size += sizeOf(&q.records[count])
	}
	batch := slices.Clone(q.records[:count])
	q.mu.Unlock()
	if count == 0 {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	if err = q.exporter.Export(ctx, batch); err != nil && (ctx.Err() != nil || isUnreachable(err)) {
		return false, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.records, q.bytes = slices.Delete(q.records, 0, count), q.bytes-size; err != nil {
		q.dropped += count
	}
	return size >= maxRequestBytes, err
}

func isUnreachable(err error) bool {
	code := status.Code(err)
	return errors.As(err, new(net.Error)) || code == codes.Unavailable || code == codes.DeadlineExceeded
}

func (q *logQueue) counts() (dropped, waiting int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.dropped, len(q.records)
}

func (q *logQueue) warnOfLoss(count int) {
	q.warn(fmt.Sprintf("%d audit records were dropped on their way to the collector; the runs' audit folders have them", count))
}

// Shutdown makes a last try to send what waits, until ctx ends. The provider calls it once.
func (q *logQueue) Shutdown(ctx context.Context) error {
	defer q.abort()
	defer context.AfterFunc(ctx, q.abort)()
	close(q.closing)
	<-q.done
	if dropped, waiting := q.counts(); dropped+waiting > 0 {
		q.warnOfLoss(dropped + waiting)
	}
	return q.exporter.Shutdown(ctx)
}
