package launch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/reprise/reprise/launch/internal/embedded"
)

// ServeTemporal runs the embedded server for workers and runs on other hosts, which reach it as host,
// until ctx ends. Its key is written to dir, and then its address, once it is ready.
func ServeTemporal(ctx context.Context, dir, host string, log *slog.Logger) error {
	alive, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	server, err := embedded.Serve(dir, host, log, fail)
	if errors.Is(err, embedded.ErrNotEmpty) {
		return Refuse(err)
	} else if err != nil {
		return err
	}
	defer server.Stop()
	log.Info(fmt.Sprintf("Temporal is ready: --temporal %s --temporal-ca %s --temporal-cert %[2]s --temporal-key %[2]s",
		server.Access.Address, server.Access.KeyFile))
	select {
	case <-ctx.Done():
		return nil
	case <-alive.Done():
		return context.Cause(alive)
	}
}
