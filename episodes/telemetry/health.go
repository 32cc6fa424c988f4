package telemetry

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"
)

const readyTimeout = 2 * time.Second

// Listen serves /metrics, /healthz and /readyz, until the caller closes the server. Its Addr is the
// host:port that it listens on. ready says why the process takes no work, if it doesn't.
func (m *Metrics) Listen(address string, ready func(context.Context) error) (*http.Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", m.Handler())
	routes.Handle("GET /healthz", check(func(context.Context) error { return nil }))
	routes.Handle("GET /readyz", check(ready))
	server := &http.Server{Addr: listener.Addr().String(), Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute}
	go func() { _ = server.Serve(listener) }()
	return server, nil
}

func check(passes func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), readyTimeout)
		defer cancel()
		if err := passes(ctx); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}
