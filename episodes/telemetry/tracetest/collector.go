// Package tracetest receives OTLP traces on loopback for tests.
package tracetest

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	collect "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// Collector speaks both gRPC and HTTP at URL. It ends with the test that started it.
type Collector struct {
	collect.UnimplementedTraceServiceServer
	URL string

	mu    sync.Mutex
	spans []*otlp.Span
}

// Start runs a Collector.
func Start(t testing.TB) *Collector {
	c, rpc := &Collector{}, grpc.NewServer()
	collect.RegisterTraceServiceServer(rpc, c)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/traces" {
			rpc.ServeHTTP(w, r)
			return
		}
		var request collect.ExportTraceServiceRequest
		if body, err := io.ReadAll(r.Body); err != nil || proto.Unmarshal(body, &request) != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
		_, _ = c.Export(r.Context(), &request)
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	c.URL = server.URL
	return c
}

// Export takes spans in.
func (c *Collector) Export(_ context.Context, request *collect.ExportTraceServiceRequest) (*collect.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, process := range request.GetResourceSpans() {
		for _, scope := range process.GetScopeSpans() {
			c.spans = append(c.spans, scope.GetSpans()...)
		}
	}
	return &collect.ExportTraceServiceResponse{}, nil
}

// Spans returns all that have come.
func (c *Collector) Spans() []*otlp.Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans)
}

// Paths counts the spans by their line of descent, such as "run/batch". A parent that has not come is "?".
func (c *Collector) Paths() map[string]int {
	spans, byID := c.Spans(), map[string]*otlp.Span{}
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
