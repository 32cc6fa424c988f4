package telemetry

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	mathrand "math/rand/v2"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/reprise/reprise/episodes"
)

// Tracer makes spans of work that is over, from its recorded times. They hold ids, counts and
// verdicts, and no text of a task, a model or a sandbox.
type Tracer struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
	share    float64
}

// Launch names a trace: one start or resumption of a run. Its ids follow from these alone, so that
// every host finds them without being told.
type Launch struct {
	RunID  string
	Number int
}

func (l Launch) root() trace.SpanContext {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d", l.RunID, l.Number))
	return trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID(sum[:16]), SpanID: trace.SpanID(sum[16:24]), TraceFlags: trace.FlagsSampled,
	})
}

// ids gives a root span the ids of the Launch in its context.
type ids struct{}

type launchKey struct{}

func (ids) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	launch, _ := ctx.Value(launchKey{}).(Launch)
	return launch.root().TraceID(), launch.root().SpanID()
}

func (ids) NewSpanID(context.Context, trace.TraceID) (id trace.SpanID) {
	_, _ = rand.Read(id[:])
	return id
}

// Run adds the root span of a launch that has just ended.
func (t *Tracer) Run(launch Launch, started time.Time) {
	if t != nil {
		_, span := t.start(context.WithValue(context.Background(), launchKey{}, launch), "run", started,
			attribute.String("reprise.run_id", launch.RunID), attribute.Int("reprise.launch", launch.Number))
		span.End()
	}
}

// Batch adds the spans of a batch that has just been committed, of its episodes and of their steps.
func (t *Tracer) Batch(launch Launch, started time.Time, records []episodes.Record) {
	if t == nil || mathrand.Float64() >= t.share {
		return
	}
	ctx, span := t.start(trace.ContextWithRemoteSpanContext(context.Background(), launch.root()), "batch", started,
		attribute.String("reprise.run_id", launch.RunID), attribute.Int("reprise.episodes", len(records)))
	defer span.End()
	for i := range records {
		t.episode(ctx, &records[i])
	}
}

func (t *Tracer) episode(ctx context.Context, record *episodes.Record) {
	row := &record.Episode
	ctx, span := t.start(ctx, "episode", row.StartedAt,
		attribute.String("reprise.episode_id", row.EpisodeID), attribute.String("reprise.dataset", row.Dataset),
		attribute.String("reprise.task_id", row.TaskID), attribute.Int("reprise.attempt", row.Attempt),
		attribute.String("reprise.verdict", row.Verdict), attribute.String("reprise.stop_reason", row.StopReason),
		attribute.Float64("reprise.restore_ms", row.RestoreMS), attribute.Float64("reprise.model_ms", row.ModelMS),
		attribute.Float64("reprise.grade_ms", row.GradeMS),
		attribute.Int64("reprise.input_tokens", row.InputTokens), attribute.Int64("reprise.output_tokens", row.OutputTokens))
	if row.Verdict == episodes.Error {
		span.SetStatus(codes.Error, "see the episode's error column")
	}
	for i := range record.Steps {
		step := &record.Steps[i]
		// A model makes up the name of the tool that it calls.
		_, child := t.start(ctx, "step", step.StartedAt, attribute.Int("reprise.step", step.Step),
			attribute.String("reprise.tool", fmt.Sprintf("%.32s", cmp.Or(step.Tool, "reply"))), attribute.Bool("reprise.timed_out", step.TimedOut))
		if step.ExitCode != nil {
			child.SetAttributes(attribute.Int("reprise.exit_code", *step.ExitCode))
		}
		child.End(trace.WithTimestamp(step.StartedAt.Add(time.Duration(step.DurationMS * float64(time.Millisecond)))))
	}
	ended := row.StartedAt
	if n := len(record.Events); n > 0 { // The last one marks the end.
		ended = record.Events[n-1].Time
	}
	span.End(trace.WithTimestamp(ended))
}

func (t *Tracer) start(ctx context.Context, name string, at time.Time, attributes ...attribute.KeyValue) (context.Context, trace.Span) {
	return t.tracer.Start(ctx, name, trace.WithTimestamp(at), trace.WithAttributes(attributes...))
}
