package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/reprise/reprise/runner"
)

// machine is a monitor with a running guest.
type machine struct {
	*vmm
	// booting is set until the guest has first answered.
	booting bool
	// stopped, if set, is called after each Stop.
	stopped func()
	// frozen is the snapshot that it was last frozen into or else restored from, and zero if there is none.
	frozen stateID
	// holesAreExact says whether the holes of a file in its folder can tell which pages are dirty.
	holesAreExact func() bool
}

// restore makes a new monitor a running clone of the snapshot in dir.
func (v *vmm) restore(ctx context.Context, dir string, disks readOnlyDisks) error {
	err := errors.Join(
		v.copyDisk(dir), v.holdDisk(), v.shareImage(disks),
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
