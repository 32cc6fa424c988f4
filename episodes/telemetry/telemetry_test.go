package telemetry

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/telemetry/otlptest"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

var record = episodes.Record{
	Episode: episodes.Row{Verdict: episodes.Error, Error: "private", StartedAt: noon, RestoreMS: 250, InputTokens: 70, OutputTokens: -1},
	Steps: []episodes.Step{
		{Tool: "bash", Arguments: "private", Output: "private", StartedAt: noon, DurationMS: 1500},
		{Step: 1, Message: "private", StartedAt: noon.Add(2 * time.Second)},
	},
	Events: []episodes.Event{
		{Kind: "egress", Decision: "denied"}, {Kind: "egress", Decision: "allowed"}, {Kind: "approval", Decision: "denied"},
		{Kind: "lifecycle", Time: noon.Add(3 * time.Second)},
	},
}

func TestTheEndpointServesMetricsAndHealth(t *testing.T) {
	m := NewMetrics()
	var draining atomic.Bool
	endpoint, err := m.Listen("127.0.0.1:0", func(context.Context) error {
		if draining.Load() {
			return errors.New("draining")
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = endpoint.Close() }()
	expect := func(path string, status int, lines ...string) {
		t.Helper()
		response, err := http.Get("http://" + endpoint.Addr + path)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = response.Body.Close() }()
		body, _ := io.ReadAll(response.Body)
		for _, line := range lines {
			if response.StatusCode != status || !strings.Contains(string(body), line+"\n") {
				t.Errorf("%s: status %d, want %d and %q:\n%s", path, response.StatusCode, status, line, body)
			}
		}
	}
	m.Episode(&record)
	m.Queued(4 * time.Second)
	m.Fault(StoreFault)
	m.Gauge("reprise_answer", "A test.", func() float64 { return 42 })
	expect("/metrics", 200, `reprise_episodes_total{verdict="error"} 1`, `reprise_episodes_total{verdict="pass"} 0`,
		`reprise_tokens_total{direction="input"} 70`, `reprise_tokens_total{direction="output"} 0`, "reprise_egress_denied_total 1",
		"reprise_restore_seconds_sum 0.25", "reprise_step_seconds_sum 1.5", "reprise_step_seconds_count 1",
		"reprise_queue_wait_seconds_sum 4", `reprise_faults_total{kind="store"} 1`, "reprise_answer 42")
	expect("/readyz", 200, "ok")
	draining.Store(true)
	expect("/readyz", 503, "draining")
	expect("/healthz", 200, "ok")
}

// tracer returns what NewTracer makes of these variables and no others.
func tracer(t *testing.T, settings ...string) (*Tracer, error) {
	for _, name := range strings.Fields(`SDK_DISABLED TRACES_EXPORTER TRACES_SAMPLER TRACES_SAMPLER_ARG EXPORTER_OTLP_ENDPOINT
		EXPORTER_OTLP_TRACES_ENDPOINT EXPORTER_OTLP_PROTOCOL EXPORTER_OTLP_TRACES_PROTOCOL`) {
		t.Setenv("OTEL_"+name, "")
	}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv("OTEL_"+name, value)
	}
	return NewTracer(t.Context(), slog.New(slog.DiscardHandler))
}

func TestSpansOfSeveralProcessesMakeOneTraceWithoutText(t *testing.T) {
	collector, launch := otlptest.Start(t), Launch{"abc", 2}
	for protocol, emit := range map[string]func(*Tracer){
		"grpc":          func(tr *Tracer) { tr.Batch(launch, noon, []episodes.Record{record}) },
		"http/protobuf": func(tr *Tracer) { tr.Run(launch, noon) },
	} {
		tr, err := tracer(t, "EXPORTER_OTLP_ENDPOINT="+collector.URL, "EXPORTER_OTLP_PROTOCOL="+protocol)
		if err != nil {
			t.Fatal(err)
		}
		emit(tr)
		tr.Close()
	}
	want := map[string]int{"run": 1, "run/batch": 1, "run/batch/episode": 1, "run/batch/episode/step": 2}
	if got := collector.Paths(); !maps.Equal(got, want) {
		t.Errorf("spans: %v", got)
	}
	for _, span := range collector.Spans() {
		took := time.Duration(span.GetEndTimeUnixNano() - span.GetStartTimeUnixNano())
		if strings.Contains(span.String(), "private") || span.GetName() == "episode" && took != 3*time.Second {
			t.Errorf("span: %v", span)
		}
	}
}

func TestTracesAreOffUnlessAskedFor(t *testing.T) {
	endpoint := "EXPORTER_OTLP_ENDPOINT=" + otlptest.Start(t).URL
	for _, settings := range [][]string{
		nil, {endpoint, "SDK_DISABLED=true"}, {endpoint, "TRACES_EXPORTER=none"}, {endpoint, "TRACES_SAMPLER=parentbased_always_off"},
	} {
		tr, err := tracer(t, settings...)
		if tr != nil || err != nil {
			t.Errorf("%v: a tracer, or %v", settings, err)
		}
		tr.Batch(Launch{}, noon, []episodes.Record{record})
		tr.Close()
	}
	for _, bad := range []string{"EXPORTER_OTLP_PROTOCOL=smoke", "TRACES_SAMPLER_ARG=2"} {
		name, _, _ := strings.Cut(bad, "=")
		if _, err := tracer(t, endpoint, "TRACES_SAMPLER=traceidratio", bad); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v", bad, err)
		}
	}
}

func TestARatioSamplesBatches(t *testing.T) {
	collector := otlptest.Start(t)
	tr, err := tracer(t, "EXPORTER_OTLP_ENDPOINT="+collector.URL, "TRACES_SAMPLER=traceidratio", "TRACES_SAMPLER_ARG=0.25")
	if err != nil {
		t.Fatal(err)
	}
	for range 1000 {
		tr.Batch(Launch{"abc", 1}, noon, nil)
	}
	tr.Close()
	if n := len(collector.Spans()); n < 150 || n > 350 {
		t.Errorf("%d of 1,000 batches were traced", n)
	}
}
