package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"golang.org/x/time/rate"
)

const (
	flushTimeout = 5 * time.Second
	// queueSize holds the spans of a few of the largest batches, which come all at once.
	queueSize = 16_384
)

// NewTracer returns a Tracer that exports as the OTEL_ variables say, or nil if they ask for no traces.
// The caller closes it.
func NewTracer(ctx context.Context, log *slog.Logger) (*Tracer, error) {
	share, err := sampledShare()
	if err != nil || share == 0 {
		return nil, err
	}
	var exporter sdk.SpanExporter
	switch protocol := otlpSetting("TRACES", "PROTOCOL"); protocol {
	case "", "http/protobuf":
		exporter, err = otlptracehttp.New(ctx)
	case "grpc":
		exporter, err = otlptracegrpc.New(ctx)
	default:
		err = fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q; use http/protobuf or grpc", protocol)
	}
	if err != nil {
		return nil, err
	}
	seldom := &rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		seldom.Do(func() { log.Warn("traces are being lost", "error", err) })
	}))
	var batching []sdk.BatchSpanProcessorOption
	if os.Getenv("OTEL_BSP_MAX_QUEUE_SIZE") == "" {
		batching = append(batching, sdk.WithMaxQueueSize(queueSize))
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter, batching...), sdk.WithResource(thisProcess(ctx)),
		sdk.WithSampler(sdk.AlwaysSample()), sdk.WithIDGenerator(ids{}))
	return &Tracer{provider, provider.Tracer("reprise"), share}, nil
}

func thisProcess(ctx context.Context) *resource.Resource {
	// After an error the resource still has all that could be read.
	process, _ := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "reprise")),
		resource.WithHost(), resource.WithProcessPID(), resource.WithFromEnv())
	return process
}

func otlpSetting(signal, name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

// sampledShare returns the share of batches to trace. A run is one trace, so sampling by trace
// would keep all of it or none.
func sampledShare() (float64, error) {
	exporter, sampler := os.Getenv("OTEL_TRACES_EXPORTER"), os.Getenv("OTEL_TRACES_SAMPLER")
	switch {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), exporter == "none", strings.HasSuffix(sampler, "always_off"),
		exporter != "otlp" && otlpSetting("TRACES", "ENDPOINT") == "":
		return 0, nil
	case !strings.HasSuffix(sampler, "traceidratio"):
		return 1, nil
	}
	text := cmp.Or(os.Getenv("OTEL_TRACES_SAMPLER_ARG"), "1")
	if share, err := strconv.ParseFloat(text, 64); err == nil && share >= 0 && share <= 1 {
		return share, nil
	}
	return 0, fmt.Errorf("OTEL_TRACES_SAMPLER_ARG is %q; use a number from 0 to 1", text)
}

// Close sends the spans that are left, unless the collector takes too long.
func (t *Tracer) Close() {
	if t != nil {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		_ = t.provider.Shutdown(ctx)
	}
}
