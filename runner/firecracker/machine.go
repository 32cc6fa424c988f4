package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"

	"github.com/reprise/reprise/runner"
)

// machine is a monitor with a running guest.
type machine struct {
	*vmm
	// booting is set until the guest has first answered.
	booting bool
	// stopped, if set, is called after each Stop.
	stopped func()
}

// restore makes a new monitor a running clone of the snapshot in dir.
func (v *vmm) restore(ctx context.Context, dir string, disks readOnlyDisks) error {
	err := errors.Join(
		v.copyDisk(dir), v.shareImage(disks),
		v.share(filepath.Join(dir, stateFile), stateFile), v.share(filepath.Join(dir, memoryFile), memoryFile),
	)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return v.api.load(ctx)
}

func (m *machine) Connect(ctx context.Context) (conn io.ReadWriteCloser, err error) {
	err = m.retry(ctx, func(ctx context.Context) (err error) {
		conn, err = dialGuest(ctx, m.path(vsockSocket))
		return err
	})
	switch {
	case err == nil:
		m.booting = false
		return conn, nil
	case m.booting:
		return nil, m.blame(fmt.Errorf("the guest did not boot%s: %w", bootHint(), err))
	}
	return nil, m.blame(fmt.Errorf("connecting to the guest: %w", err))
}

// blame stops a machine that failed with err, and makes that a runner.ErrKilled if it is one.
func (m *machine) blame(err error) error {
	if ending, _ := m.Stop(); ending.Killed { // The caller's own Stop reports a failure to clean up.
		return fmt.Errorf("%w: %w", runner.ErrKilled, err)
	}
	return err
}

func (m *machine) Processes() []string { return []string{fmt.Sprintf("/proc/%d", m.cmd.Process.Pid)} }

func (m *machine) Stop() (runner.Ending, error) {
	if m.stopped != nil {
		defer m.stopped()
	}
	return m.stop()
}

// Freeze stops the machine if it fails, since that may have left it paused.
func (m *machine) Freeze(ctx context.Context, dir string) error {
	if err := m.freeze(ctx, dir); err != nil {
		return m.blame(fmt.Errorf("freezing a microVM: %w", err))
	}
	return nil
}

func (m *machine) freeze(ctx context.Context, dir string) error {
	// The names of the snapshot that this machine came from are taken, and its files are shared.
	const fresh = "new-"
	if err := m.api.setState(ctx, models.VMStatePaused); err != nil {
		return err
	}
	files := &models.SnapshotCreateParams{
		SnapshotType: models.SnapshotCreateParamsSnapshotTypeFull, SnapshotPath: new(fresh + stateFile), MemFilePath: new(fresh + memoryFile),
	}
	if _, err := m.api.CreateSnapshot(operations.NewCreateSnapshotParamsWithContext(ctx).WithBody(files)); err != nil {
		return err
	}
	// What the guest has yet to write to the disk is in the memory file.
	if err := clone(m.path(diskFile), filepath.Join(dir, diskFile)); err != nil {
		return err
	}
	// The store gets copies, so that no monitor has ever had its files open for writing.
	for _, name := range []string{stateFile, memoryFile} {
		if err := errors.Join(clone(m.path(fresh+name), filepath.Join(dir, name)), os.Remove(m.path(fresh+name))); err != nil {
			return err
		}
	}
	return m.api.setState(ctx, models.VMStateResumed)
}
