package launch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cenkalti/backoff/v5"

	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/internal/spool"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/snapshots/hostfs"
)

const (
	lockFile = ".lock"
	// claimFile is beside a folder store's unfinished writes, so the store sweeps up those of dead processes.
	claimFile = ".tmp/claim"
)

// lockTimeout covers the moment that the kernel takes to close the files of a killed process.
const lockTimeout = time.Second

// finishTimeout bounds the writing of the tables after a run has been stopped.
const finishTimeout = 2 * time.Minute

// BadInput marks an error that the user must mend by changing the command or its files.
type BadInput struct{ error }

// Refuse marks an error as BadInput. It leaves nil alone, and a fault of the temporary files that input is read into.
func Refuse(err error) error {
	if err == nil || spool.IsError(err) {
		return err
	}
	return BadInput{err}
}

func (b BadInput) Unwrap() error { return b.error }

func refusef(format string, args ...any) error { return Refuse(fmt.Errorf(format, args...)) }

// RunDir is where a run is kept: a folder, or a prefix in a bucket. Any number of processes may
// open it to read, approve or cancel. Only the one that holds its lock launches the run. The lock
// is a file, so between hosts that share only a bucket, presence.go takes its place.
type RunDir struct {
	Store *store.Store
	// Manifest is nil if no run is there yet.
	Manifest *plan.Manifest

	// name is what the user wrote, and location is the same from any working directory.
	name, location string
	blobs          blob.Store
	// local holds the lock and the embedded server's files: the run's folder, or one in the cache for a bucket.
	local, cache string
	// held is the lock file while this process has it locked.
	held *os.File
	// releaseClaim ends the claim that goes with the lock, for hosts that cannot see that.
	releaseClaim func()
}

// Open returns the folder of a run that exists.
func Open(ctx context.Context, name, cache string) (*RunDir, error) {
	p, err := locate(ctx, name, cache)
	if err == nil && p.Manifest == nil {
		return nil, refusef("%s is not a run: there is no %s/run.json", name, strings.TrimRight(name, "/"))
	}
	if err == nil && p.Manifest.IsService() && !p.locked() {
		if err := p.settle(ctx); err != nil { // A reader may have no right to write here.
			slog.Debug("the service's last episodes stay out of its tables", "error", err)
		}
	}
	return p, err
}

// IsRun reports whether a name stands for a run, sound or not, and so for no dataset.
func IsRun(name string) bool {
	_, err := os.Stat(filepath.Join(name, "run.json"))
	return err == nil || blob.IsBucket(name)
}

// settle moves into the tables what a service that was killed had on disk, as its next start would.
func (p *RunDir) settle(ctx context.Context) error {
	if !blob.IsBucket(p.location) { // The lock of a service on another host cannot be seen.
		if err := p.Store.RecoverOpen(ctx); err != nil {
			return err
		}
	}
	return p.Store.Settle(ctx)
}

// Stored returns the manifest of the run in a folder, or nil if none can be read. Run says why not.
func Stored(ctx context.Context, name string) *plan.Manifest {
	if name == "" {
		return nil
	}
	if p, err := locate(ctx, name, ""); err == nil {
		return p.Manifest
	}
	return nil
}

// hide returns a view of the image "host" that also hides the run's folder.
func (p *RunDir) hide(view hostfs.View) hostfs.View { return view.HidingAround(p.local) }

func locate(ctx context.Context, name, cache string) (p *RunDir, err error) {
	p = &RunDir{name: name, cache: cache, location: strings.TrimRight(name, "/")}
	if p.blobs, err = blob.Open(ctx, name); err != nil {
		return nil, Refuse(err)
	}
	if blob.IsBucket(name) {
		p.local = filepath.Join(cache, "runs", fmt.Sprintf("%.16x", sha256.Sum256([]byte(p.location))))
	} else {
		if info, err := os.Stat(name); err == nil && !info.IsDir() {
			return nil, refusef("%s is a file; a run is a folder", name)
		}
		if p.location, err = filepath.Abs(name); err != nil {
			return nil, err
		}
		p.local = p.location
	}
	if p.Store, err = store.Open(ctx, p.location); err != nil {
		return nil, err
	}
	manifest, err := plan.ReadManifest(ctx, p.blobs)
	switch {
	case err == nil:
		p.Manifest = manifest
	case errors.Is(err, plan.ErrCorrupt), errors.Is(err, errors.ErrUnsupported), errors.Is(err, syscall.ENOTDIR):
		return nil, refusef("%s: %w", name, err)
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	return p, nil
}

// checkEmpty refuses a folder that holds anything but what a run leaves before its run.json.
func (p *RunDir) checkEmpty(ctx context.Context) error {
	var names []string
	if blob.IsBucket(p.location) {
		entries, err := p.blobs.List(ctx, "")
		if err != nil {
			return err
		}
		for _, entry := range entries {
			top, _, _ := strings.Cut(entry.Key, "/")
			names = append(names, top)
		}
	} else {
		entries, err := os.ReadDir(p.location)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	for _, name := range names {
		if !slices.Contains([]string{lockFile, ".tmp", "lost+found"}, name) {
			return refusef("%s is not a run, and is not empty (it holds %s); choose another --out", p.name, name)
		}
	}
	return nil
}

func (p *RunDir) temporalDir() string { return filepath.Join(p.local, "temporal") }

// lock keeps other commands on any host that has the folder from launching the run, until unlock is called.
func (p *RunDir) lock(ctx context.Context) error {
	if p.held != nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(p.claimPath()), 0o777); err != nil {
		return err
	}
	f, err := os.OpenFile(filepath.Join(p.local, lockFile), os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	p.held = f
	_, err = backoff.Retry(ctx, func() (any, error) {
		// Unlike flock, this kind of lock can be looked at without being taken.
		return nil, unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	}, backoff.WithBackOff(backoff.NewConstantBackOff(20*time.Millisecond)), backoff.WithMaxElapsedTime(lockTimeout))
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return p.inUse()
	} else if err != nil {
		return fmt.Errorf("locking %s: %w", f.Name(), err)
	}
	return p.awaitClaim(ctx)
}

func (p *RunDir) inUse() error {
	return refusef("%s is in use by another reprise run; wait for it, or stop it with: reprise cancel %[1]s", p.name)
}

func (p *RunDir) claimPath() string { return filepath.Join(p.local, claimFile) }

// awaitClaim takes the run's claim. If another host has that, its next heartbeat refuses the run.
// If none comes, that host has died, and the claim expires.
func (p *RunDir) awaitClaim(ctx context.Context) error {
	var first time.Time
	_, err := backoff.Retry(ctx, func() (_ any, err error) {
		p.releaseClaim, err = lease.Claim(p.claimPath())
		if !errors.Is(err, lease.ErrClaimed) {
			return nil, backoff.Permanent(err)
		}
		switch seen := lease.ClaimedElsewhere(p.claimPath()); {
		case seen.IsZero():
		case first.IsZero():
			first = seen
			slog.Info(fmt.Sprintf("another host has had %s; waiting up to %v to see whether it is alive", p.name, lease.ClaimExpiry))
		case seen.After(first):
			return nil, backoff.Permanent(err)
		}
		return nil, err
	}, backoff.WithMaxElapsedTime(2*lease.ClaimExpiry), backoff.WithBackOff(&backoff.ExponentialBackOff{
		InitialInterval: 200 * time.Millisecond, Multiplier: 1, RandomizationFactor: 0.5, MaxInterval: time.Second,
	}))
	if errors.Is(err, lease.ErrClaimed) {
		return p.inUse()
	}
	return err
}

// unlock undoes lock, whether or not that succeeded or was called.
func (p *RunDir) unlock() {
	if p.releaseClaim != nil {
		p.releaseClaim()
		p.releaseClaim = nil
	}
	_ = p.held.Close()
}

// locked reports whether a process on any host has the lock.
func (p *RunDir) locked() bool { return p.lockedElsewhere() || p.lockedHere() }

// lockedElsewhere reports whether a process on another host has the lock.
func (p *RunDir) lockedElsewhere() bool { return !lease.ClaimedElsewhere(p.claimPath()).IsZero() }

// lockedHere reports whether a process on this host has the lock, so that its embedded server can be reached.
func (p *RunDir) lockedHere() bool {
	if p.lockedElsewhere() { // The file system may share its locks.
		return false
	}
	f, err := os.Open(filepath.Join(p.local, lockFile))
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	probe := unix.Flock_t{Type: unix.F_RDLCK}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &probe) == nil && probe.Type != unix.F_UNLCK
}

// writeManifest locks the run and writes run.json. If there was none, it fails when another host is first.
func (p *RunDir) writeManifest(ctx context.Context, m *plan.Manifest) error {
	if err := p.lock(ctx); err != nil {
		return err
	}
	if err := p.blobs.Check(ctx); err != nil {
		return err
	}
	if err := m.NameDownloads(ctx); err != nil {
		return Refuse(err)
	}
	if err := m.Write(ctx, p.blobs, p.Manifest == nil); err != nil {
		return fmt.Errorf("%s: %w", p.name, err)
	}
	p.Manifest = m
	return nil
}

// finish writes the tables of a run whose workflow will not, even if ctx has ended.
func (p *RunDir) finish(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	_, err := p.Store.Finish(ctx)
	return err
}

// NewFolder returns an unused folder for a run that was given none.
func NewFolder(name string) string {
	base := filepath.Join("runs", name+"-"+time.Now().UTC().Format("20060102-150405"))
	for folder, n := base, 2; ; folder, n = fmt.Sprintf("%s-%d", base, n), n+1 {
		if _, err := os.Lstat(folder); err != nil {
			return folder
		}
	}
}
