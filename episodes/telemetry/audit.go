package telemetry

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploggrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlplog/otlploghttp"
	"go.opentelemetry.io/otel/log"
	sdklog "go.opentelemetry.io/otel/sdk/log"

	"github.com/reprise/reprise/internal/audit"
)

// AuditExporter pushes audit records as OpenTelemetry logs.
type AuditExporter struct {
	provider *sdklog.LoggerProvider
	logger   log.Logger
}

// NewAuditExporter returns one that exports as the OTEL_ variables say, or nil if they ask for no logs.
// It tells warn of delays and losses. The caller closes it.
func NewAuditExporter(ctx context.Context, warn func(message string, pairs ...any)) (*AuditExporter, error) {
	wanted, err := wantsLogs()
	if !wanted {
		return nil, err
	}
	var exporter sdklog.Exporter
	switch protocol := otlpSetting("LOGS", "PROTOCOL"); protocol {
	case "", "http/protobuf":
		exporter, err = otlploghttp.New(ctx)
	case "grpc":
		exporter, err = otlploggrpc.New(ctx)
	default:
		err = fmt.Errorf("OTEL_EXPORTER_OTLP_LOGS_PROTOCOL or OTEL_EXPORTER_OTLP_PROTOCOL is %q; use http/protobuf or grpc", protocol)
	}
	if err != nil {
		return nil, err
	}
	provider := sdklog.NewLoggerProvider(sdklog.WithProcessor(newLogQueue(exporter, warn)), sdklog.WithResource(thisProcess(ctx)))
	return &AuditExporter{provider, provider.Logger("reprise.audit")}, nil
}

// wantsLogs reports whether a variable asks for logs in particular. The general endpoint does not:
// it may have been set for traces, which hold none of the policy's commands.
func wantsLogs() (bool, error) {
	chosen := os.Getenv("OTEL_LOGS_EXPORTER")
	names := strings.FieldsFunc(strings.ToLower(chosen), func(r rune) bool { return r == ',' || r == ' ' })
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return false, nil
	}
	endpoint := os.Getenv("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT")
	if !slices.Contains(names, "otlp") && (len(names) > 0 || endpoint == "") {
		return false, nil
	}
	// The exporters pass over an address that they cannot use, and would send the records to their default one.
	if address := strings.ToLower(otlpSetting("LOGS", "ENDPOINT")); address != "" && !isHTTP(address) {
		return false, errors.New("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT or OTEL_EXPORTER_OTLP_ENDPOINT must be a URL that starts with http:// or https://, also for grpc")
	}
	return true, nil
}

func isHTTP(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}

// Send is an audit.Sink.
func (e *AuditExporter) Send(w audit.Written) {
	var record log.Record
	record.SetTimestamp(w.Time)
	record.SetSeverity(log.SeverityInfo)
	record.SetBody(log.StringValue(w.Line))
	record.AddAttributes(log.String("reprise.run_id", w.RunID), log.String("reprise.audit.log", w.Log), log.Int("reprise.audit.seq", w.Seq),
		log.String("reprise.audit.prev", w.Prev), log.String("reprise.audit.hash", w.Hash), log.String("reprise.audit.action", w.Action))
	if w.Episode != "" {
		record.AddAttributes(log.String("reprise.episode_id", w.Episode))
	}
	e.logger.Emit(context.Background(), record)
}

// Close sends the records that are left, unless the collector takes too long, and says how many it never got.
func (e *AuditExporter) Close() {
	if e != nil {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		_ = e.provider.Shutdown(ctx)
	}
}
