// Package otlptest receives OTLP traces and logs on loopback for tests.
package otlptest

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	collectlogs "go.opentelemetry.io/proto/otlp/collector/logs/v1"
	collecttraces "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	logs "go.opentelemetry.io/proto/otlp/logs/v1"
	traces "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// Collector speaks both gRPC and HTTP at URL. It ends with the test that started it.
type Collector struct {
	URL string
	// Gate, if it is set before any request, sees each first and says whether it is served.
	Gate func(http.ResponseWriter) bool

	mu      sync.Mutex
	spans   []*traces.Span
	records []*logs.LogRecord
}

// Start runs a Collector.
func Start(t testing.TB) *Collector {
	c, rpc := &Collector{}, grpc.NewServer()
	collecttraces.RegisterTraceServiceServer(rpc, traceService{Collector: c})
	collectlogs.RegisterLogsServiceServer(rpc, logService{Collector: c})
	routes := http.NewServeMux()
	routes.Handle("/", rpc)
	routes.Handle("/v1/traces", overHTTP(traceService{Collector: c}.Export))
	routes.Handle("/v1/logs", overHTTP(logService{Collector: c}.Export))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c.Gate == nil || c.Gate(w) {
			routes.ServeHTTP(w, r)
		}
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	c.URL = server.URL
	return c
}

func overHTTP[Request, Response any](export func(context.Context, *Request) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		request := new(Request)
		if body, err := io.ReadAll(r.Body); err != nil || proto.Unmarshal(body, any(request).(proto.Message)) != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		_, _ = export(r.Context(), request)
	}
}

type traceService struct {
	collecttraces.UnimplementedTraceServiceServer
	*Collector
}

func (c traceService) Export(_ context.Context, request *collecttraces.ExportTraceServiceRequest) (*collecttraces.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, process := range request.GetResourceSpans() {
		for _, scope := range process.GetScopeSpans() {
			c.spans = append(c.spans, scope.GetSpans()...)
		}
	}
	return &collecttraces.ExportTraceServiceResponse{}, nil
}

type logService struct {
	collectlogs.UnimplementedLogsServiceServer
	*Collector
}

func (c logService) Export(_ context.Context, request *collectlogs.ExportLogsServiceRequest) (*collectlogs.ExportLogsServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, process := range request.GetResourceLogs() {
		for _, scope := range process.GetScopeLogs() {
			c.records = append(c.records, scope.GetLogRecords()...)
		}
	}
	return &collectlogs.ExportLogsServiceResponse{}, nil
}

// Records returns all log records that have come.
func (c *Collector) Records() []*logs.LogRecord {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.records)
}

// Spans returns all that have come.
func (c *Collector) Spans() []*traces.Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans)
}

// Paths counts the spans by their line of descent, such as "run/batch". A parent that has not come is "?".
func (c *Collector) Paths() map[string]int {
	spans, byID := c.Spans(), map[string]*traces.Span{}
	for _, span := range spans {
		byID[string(span.GetTraceId())+string(span.GetSpanId())] = span
	}
	paths := map[string]int{}
	for _, span := range spans {
		path := span.GetName()
		for len(span.GetParentSpanId()) > 0 {
			if span = byID[string(span.GetTraceId())+string(span.GetParentSpanId())]; span == nil {
				path = "?/" + path
			} else {
				path = span.GetName() + "/" + path
			}
		}
		paths[path]++
	}
	return paths
}
