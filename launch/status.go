package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/launch/internal/embedded"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/workflows"
)

// The states of a run.
const (
	StateRunning  = "running"
	StateStopped  = "stopped"
	StateFinished = "finished"
	// StateUnknown is that of an unfinished run whose server cannot be asked.
	StateUnknown = "unknown"
)

// Status is how far a run has come.
type Status struct {
	RunID   string `json:"run_id"`
	State   string `json:"state"`
	Backend string `json:"backend"`
	// Episodes is the number planned, of which Done are recorded.
	Episodes int `json:"episodes"`
	Done     int `json:"done"`
	store.Counts
	Launches int `json:"launches"`
	// Temporal and Workers describe an outside server.
	Temporal string `json:"temporal,omitempty"`
	Workers  *int   `json:"workers,omitempty"`
	Note     string `json:"note,omitempty"`
}

// Status reads a run's progress. server may be empty, unless an outside one needs credentials or
// has another address from here.
func (p *RunDir) Status(ctx context.Context, server temporal.Server, log *slog.Logger) (Status, error) {
	last, err := plan.LastLaunch(ctx, p.blobs)
	if err != nil {
		return Status{}, err
	}
	s := Status{
		RunID: p.Manifest.RunID, State: StateStopped, Backend: p.Manifest.Backend,
		Episodes: p.Manifest.Episodes, Launches: last.Number, Temporal: last.Temporal.Address,
	}
	switch {
	case s.Temporal != "":
		err = ifRunning(ctx, reach(last, server), s.RunID, log, func(client *workflows.Client) error { return s.ask(ctx, client) })
	case !p.locked():
		var present bool
		if present, err = p.present(ctx, last); present {
			s.State = StateRunning
		}
	}
	if p.locked() {
		s.State = StateRunning
	} else if err != nil {
		s.State, s.Note = StateUnknown, err.Error()
	}
	if s.Counts, err = p.Store.Progress(ctx); err != nil {
		return Status{}, err
	}
	s.Done = s.Total()
	if s.Done >= s.Episodes && s.State != StateRunning {
		s.State, s.Note = StateFinished, ""
	}
	return s, nil
}

// ask fills in what the server knows of a run that it is driving.
func (s *Status) ask(ctx context.Context, client *workflows.Client) error {
	workers, err := client.Workers(ctx, s.Backend)
	s.State, s.Workers = StateRunning, &workers
	if trouble := client.Trouble(ctx, s.RunID); trouble != nil {
		s.Note = trouble.Error()
	}
	return err
}

// reach picks the server to ask about a launch. Credentials go only to an address that the user
// gave, never to one that was read from a run.
func reach(launch *plan.Launch, given temporal.Server) temporal.Server {
	namespace := cmp.Or(given.Namespace, launch.Temporal.Namespace)
	if given.Address == "" {
		given = launch.Temporal.Public()
	}
	given.Namespace = namespace
	return given
}

// Cancel stops a run if it is under way, and waits until it has stopped. server is as for Status.
func (p *RunDir) Cancel(ctx context.Context, server temporal.Server, log *slog.Logger) error {
	if p.Manifest.Episodes == 0 {
		return refusef("%s belongs to `reprise serve`: stop that with Ctrl-C or SIGTERM, or cancel one of its rollouts", p.name)
	}
	// A command that holds the lock may not have started its server or its workflow yet.
	return poll(ctx, 250*time.Millisecond, func() (stopped bool, err error) {
		last, err := plan.LastLaunch(ctx, p.blobs)
		switch {
		case err != nil:
		case last.Temporal.Address != "":
			err = ifRunning(ctx, reach(last, server), last.RunID, log, func(client *workflows.Client) error {
				log.Info("cancelling, and waiting for the workers to record what has finished")
				return errors.Join(p.cancelOn(ctx, client, last), p.recordCancel(ctx, last.Number))
			})
		case p.lockedHere():
			err = p.cancelHere(ctx, log)
		default:
			if present, err := p.present(ctx, last); !present {
				return true, err
			}
			return false, last.AskToStop(ctx, p.blobs)
		}
		return !p.locked(), err
	})
}

// cancelHere asks the embedded server to cancel the run. Its only error is that the run is another
// user's: a server that does not answer is starting or stopping.
func (p *RunDir) cancelHere(ctx context.Context, log *slog.Logger) error {
	server, err := embedded.Find(p.temporalDir())
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("only the user who started %s can cancel it: %w", p.name, err)
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if err == nil {
		err = ifRunning(ctx, server, p.Manifest.RunID, log, func(client *workflows.Client) error { return client.Cancel(ctx, p.Manifest.RunID) })
	}
	if err != nil {
		log.Debug("the run's server did not answer", "error", err)
	}
	return nil
}
