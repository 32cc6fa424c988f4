// Package telemetry tells operators what a process is doing: Prometheus metrics, health checks and
// OpenTelemetry traces. A nil *Metrics or *Tracer records nothing.
package telemetry

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/reprise/reprise/episodes"
)

// Fault is a kind of trouble that records no episode.
type Fault string

// The kinds of Fault.
const (
	// StoreFault is a request to a store that was away.
	StoreFault Fault = "store"
	// HostFault is a failed self-test.
	HostFault Fault = "host"
	// RunFault is work for a run that this process cannot serve.
	RunFault Fault = "run"
	// PauseFault is an episode that is run again because the process was suspended under it.
	PauseFault Fault = "pause"
)

// Metrics are those of one process. No label names a run or a task, so their number is fixed.
type Metrics struct {
	// Registry takes further collectors.
	Registry *prometheus.Registry

	episodes, tokens, faults *prometheus.CounterVec
	denied                   prometheus.Counter
	restore, step, queue     prometheus.Histogram
}

// NewMetrics returns metrics that stand at zero, along with those of the Go runtime and the process.
func NewMetrics() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(registry)
	counters := func(name, help, label string, values ...string) *prometheus.CounterVec {
		vector := add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
		for _, value := range values { // Otherwise rate() would miss the first increase.
			vector.WithLabelValues(value)
		}
		return vector
	}
	seconds := func(name, help string) prometheus.Histogram {
		return add.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 2, 22)})
	}
	return &Metrics{
		Registry: registry,
		episodes: counters("reprise_episodes_total", "Episodes committed.", "verdict", episodes.Pass, episodes.Fail, episodes.Error),
		tokens:   counters("reprise_tokens_total", "Model tokens of committed episodes.", "direction", "input", "output"),
		faults: counters("reprise_faults_total", "Faults that recorded no episode.", "kind",
			string(StoreFault), string(HostFault), string(RunFault), string(PauseFault)),
		denied:  add.NewCounter(prometheus.CounterOpts{Name: "reprise_egress_denied_total", Help: "Network attempts that were denied."}),
		restore: seconds("reprise_restore_seconds", "Time to restore an episode's first sandbox."),
		step:    seconds("reprise_step_seconds", "Time of one tool call."),
		queue:   seconds("reprise_queue_wait_seconds", "Time from the queueing of work to its start."),
	}
}

// Episode counts a finished episode.
func (m *Metrics) Episode(record *episodes.Record) {
	if m == nil {
		return
	}
	row := &record.Episode
	m.episodes.WithLabelValues(row.Verdict).Inc()
	// A model's server may report anything, and a counter panics if it is told to go down.
	m.tokens.WithLabelValues("input").Add(float64(max(row.InputTokens, 0)))
	m.tokens.WithLabelValues("output").Add(float64(max(row.OutputTokens, 0)))
	if row.RestoreMS > 0 {
		m.restore.Observe(row.RestoreMS / 1000)
	}
	for i := range record.Steps {
		if step := &record.Steps[i]; step.Tool != "" {
			m.step.Observe(step.DurationMS / 1000)
		}
	}
	for i := range record.Events {
		if event := &record.Events[i]; event.Kind == "egress" && event.Decision == "denied" {
			m.denied.Inc()
		}
	}
}

// Queued records how long some work waited before it started.
func (m *Metrics) Queued(wait time.Duration) {
	if m != nil {
		m.queue.Observe(max(wait, 0).Seconds())
	}
}

// Fault counts a fault.
func (m *Metrics) Fault(kind Fault) {
	if m != nil {
		m.faults.WithLabelValues(string(kind)).Inc()
	}
}

// Gauge adds a metric that is read at each scrape. It does nothing if the name is taken.
func (m *Metrics) Gauge(name, help string, read func() float64) {
	if m != nil {
		_ = m.Registry.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, read))
	}
}

// Handler serves the metrics to Prometheus.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.Registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}
