package launch

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/reprise/reprise/episodes/telemetry"
)

// Observers are a process's metrics and traces. Each is nil unless the user has asked for it.
type Observers struct {
	Metrics *telemetry.Metrics
	Tracer  *telemetry.Tracer

	endpoint *http.Server
}

// Observe starts traces as the environment says, and metrics and health checks if there is an
// address to listen on. The caller closes the result.
func Observe(ctx context.Context, listen string, log *slog.Logger, ready func(context.Context) error) (o Observers, err error) {
	if o.Tracer, err = telemetry.NewTracer(ctx, log); err != nil || listen == "" {
		return o, Refuse(err)
	}
	o.Metrics = telemetry.NewMetrics()
	if o.endpoint, err = o.Metrics.Listen(listen, ready); err != nil {
		o.Close()
		return o, refusef("--metrics-listen: %w", err)
	}
	log.Info(fmt.Sprintf("metrics are at http://%s/metrics", o.endpoint.Addr))
	return o, nil
}

// Close sends the last spans and stops listening.
func (o Observers) Close() {
	o.Tracer.Close()
	if o.endpoint != nil {
		_ = o.endpoint.Close()
	}
}
