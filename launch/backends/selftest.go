package backends

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/firecracker"
	"github.com/reprise/reprise/scoring"
)

const (
	selfTestDeadline = 90 * time.Second
	// failureLife is how long auto believes a failed self-test. The doctor always tries again.
	failureLife = 24 * time.Hour
)

// Finding is the outcome of one backend's self-test.
type Finding struct {
	Backend string `json:"backend"`
	Works   bool   `json:"works"`
	// Detail says what the backend is made of here, or why it does not work and what would cure that.
	Detail  string   `json:"detail"`
	Seconds float64  `json:"seconds"`
	Advice  []Advice `json:"advice,omitempty"`
}

// Advice is a setting of the host that slows a backend or weakens it, with its cure.
type Advice = firecracker.Advice

func advise(backend string) []Advice {
	if backend != "firecracker" {
		return nil
	}
	return firecracker.Advise()
}

// Examine really boots, snapshots and restores a sandbox on the backend that config names.
func Examine(ctx context.Context, config Config) Finding {
	began := time.Now()
	detail, err := examine(ctx, config)
	if err != nil {
		detail = err.Error()
	}
	return Finding{Backend: config.Name, Works: err == nil, Detail: detail, Seconds: time.Since(began).Seconds(), Advice: advise(config.Name)}
}

func examine(ctx context.Context, config Config) (detail string, err error) {
	r, backend, err := open(config.Name, config)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	err = selfTest(ctx, r, config.Cache)
	switch {
	case config.Name == "firecracker":
		remember(ctx, backend, config.Cache, err)
	case err == nil: // For Firecracker this would first pack the host's folders into a disk.
		err = hostPython(ctx, r)
	}
	return fmt.Sprint(backend), err
}

// firecrackerWorks runs the self-test once for each state of the host, and remembers the outcome.
func firecrackerWorks(ctx context.Context, config Config) (err error) {
	if err := firecracker.Check(firecracker.Config{Kernel: config.Kernel}); err != nil {
		return err
	}
	r, backend, err := open("firecracker", config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	path := outcomePath(backend, config.Cache)
	if failure, err := os.ReadFile(path); err == nil && len(failure) == 0 {
		return nil
	} else if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) < failureLife {
		return errors.New(string(failure))
	}
	slog.Info("testing Firecracker on this host, once")
	err = selfTest(ctx, r, config.Cache)
	remember(ctx, backend, config.Cache, err)
	return err
}

// outcomePath names the file that is empty if the self-test passed, and else holds its failure.
// Hosts that share a cache each have their own, since one may have a broken KVM.
func outcomePath(backend runner.Backend, cache string) string {
	return filepath.Join(cache, "selftests", fmt.Sprintf("%x", sha256.Sum256([]byte(backend.Fingerprint())))+lease.Mark(cache))
}

// remember may fail, at the price of another self-test.
func remember(ctx context.Context, backend runner.Backend, cache string, outcome error) {
	var text []byte
	if outcome != nil {
		text = []byte(outcome.Error())
	}
	path := outcomePath(backend, cache)
	if draft := path + rand.Text(); ctx.Err() == nil && os.WriteFile(draft, text, 0o600) == nil {
		_ = os.Rename(draft, path)
	}
}

// selfTest writes a file in a sandbox of an empty image, takes a checkpoint, and finds the file in a clone.
func selfTest(ctx context.Context, r *runner.Runner, cache string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, selfTestDeadline)
	defer cancel()
	image, err := lease.New(filepath.Join(cache, "selftests"), "image-", 0o755, os.RemoveAll)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, image.Close()) }()
	if err = os.Mkdir(filepath.Join(image.Path, "tmp"), 0o755); err == nil {
		err = roundTrip(ctx, r, runner.Environment{Image: image.Path, Limits: runner.Limits{Memory: 64 << 20}})
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no sandbox came up within %s: %w", selfTestDeadline, err)
	}
	if err != nil {
		return fmt.Errorf("the self-test of %s failed: %w", r.Backend(), err)
	}
	return nil
}

func roundTrip(ctx context.Context, r *runner.Runner, env runner.Environment) error {
	snapshot, err := r.Prepare(ctx, env)
	if err != nil {
		return err
	}
	name := rand.Text()
	var file, found bytes.Buffer
	archive := tar.NewWriter(&file)
	if err := errors.Join(archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644}), archive.Close()); err != nil {
		return err
	}
	var checkpoint *runner.Snapshot
	err = inSandbox(ctx, snapshot, func(sandbox *runner.Sandbox, cell *runner.Cell) (err error) {
		if err = cell.Put(ctx, "/tmp", &file); err == nil {
			checkpoint, err = sandbox.Checkpoint(ctx, "self-test "+name)
		}
		return err
	})
	if err != nil {
		return err
	}
	err = inSandbox(ctx, checkpoint, func(_ *runner.Sandbox, cell *runner.Cell) error { return cell.Get(ctx, "/tmp/"+name, &found) })
	return errors.Join(err, checkpoint.Discard())
}

func inSandbox(ctx context.Context, snapshot *runner.Snapshot, use func(*runner.Sandbox, *runner.Cell) error) error {
	sandbox, err := snapshot.Restore(ctx)
	if err != nil {
		return err
	}
	cell, err := sandbox.Inspector(ctx)
	if err == nil {
		err = use(sandbox, cell)
	}
	return errors.Join(err, sandbox.Close())
}

// hostPython checks that the default image can grade Python.
func hostPython(ctx context.Context, r *runner.Runner) error {
	ctx, cancel := context.WithTimeout(ctx, selfTestDeadline)
	defer cancel()
	if _, err := r.Prepare(ctx, runner.Environment{Warm: scoring.Warm()}); err != nil {
		return fmt.Errorf("sandboxes start, but not on the host image: %w; install python3 under /usr, or pass --image", err)
	}
	return nil
}
