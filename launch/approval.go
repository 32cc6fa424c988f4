package launch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/approval"
	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/launch/internal/embedded"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/workflows"
)

// dial connects to the server of the latest launch. If that was embedded and has stopped, the
// client is nil. server is as for Status.
func (p *RunDir) dial(ctx context.Context, server temporal.Server, log *slog.Logger) (*workflows.Client, error) {
	last, err := plan.LastLaunch(ctx, p.blobs)
	switch {
	case err != nil:
		return nil, err
	case last.Temporal.Address != "":
		return workflows.Dial(ctx, reach(last, server), log)
	case p.lockedElsewhere(), !p.locked() && p.isElsewhere(last):
		return nil, fmt.Errorf("the run was started on %q without --temporal, so only that host can reach its server", last.Host)
	case !p.locked():
		return nil, nil
	}
	switch server, err = embedded.Find(p.temporalDir()); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("only the user who started %s can reach its server: %w", p.name, err)
	case err != nil:
		return nil, err
	}
	return workflows.Dial(ctx, server, log)
}

// Approvals returns the actions that wait for a decision. server is as for Status.
func (p *RunDir) Approvals(ctx context.Context, server temporal.Server, log *slog.Logger) ([]approval.Request, error) {
	posted, err := approval.Posted(ctx, p.blobs)
	if err != nil || len(posted) == 0 {
		return posted, err
	}
	waiting := []approval.Request{}
	client, err := p.dial(ctx, server, log)
	if client == nil {
		return waiting, err
	}
	defer client.Close()
	for _, r := range posted {
		if open, err := client.Waiting(ctx, p.Manifest.RunID, r.ID); err != nil {
			return nil, err
		} else if open {
			waiting = append(waiting, r)
		}
	}
	return waiting, nil
}

// Decide answers one request for approval. server is as for Status.
func (p *RunDir) Decide(ctx context.Context, server temporal.Server, log *slog.Logger, id string, decision episodes.Decision) error {
	if !approval.ValidID(id) {
		return refusef("%.40q is not the id of a request; list them with: reprise approvals %s", id, p.name)
	}
	client, err := p.dial(ctx, server, log)
	if err != nil {
		return err
	}
	if client == nil {
		return fmt.Errorf("%s is not running, so %w", p.name, workflows.ErrNotWaiting)
	}
	defer client.Close()
	return client.Decide(ctx, p.Manifest.RunID, id, decision)
}

// showApprovals tells of the requests that workers elsewhere have made, unless their ids are in shown.
func (d *driver) showApprovals(ctx context.Context, shown map[string]bool) {
	posted, _ := approval.Posted(ctx, d.blobs) // The next look may succeed.
	for _, r := range posted {
		if !shown[r.ID] {
			shown[r.ID] = true
			d.Log.Info(r.Notice(d.name))
		}
	}
}
