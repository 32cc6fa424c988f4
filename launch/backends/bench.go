package backends

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/docker/go-units"

	"github.com/reprise/reprise/internal/hostlimit"
	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/measure"
)

// These keep a benchmark harmless on a host that others use.
const (
	benchDeadline = 5 * time.Minute
	// At most maxBenchSandboxes are open at once, and their limits add up to at most 1/benchMemoryShare of what is free.
	maxBenchSandboxes, benchMemoryShare = 16, 3
	// With fewer, the pages that clones share would count as private.
	minBenchSandboxes = 2
	// Restores are timed until there are maxRestores, or until the period is over and there are minRestores.
	minRestores, maxRestores = 3, 101
	// BenchPeriod is how long latency and throughput are each measured for.
	BenchPeriod = 5 * time.Second
)

var benchLimits = runner.Limits{Memory: 64 << 20, Disk: 16 << 20, CPUs: 1}

// Bench holds a backend's figures on one host. Nothing in it names the host or its user.
type Bench struct {
	Backend string `json:"backend"`
	// Detail says what the backend is made of.
	Detail string   `json:"detail"`
	Host   Facts    `json:"host"`
	Advice []Advice `json:"advice,omitempty"`
	// LimitMiB is the limit on each sandbox's memory, and SnapshotMS the time to build their snapshot.
	LimitMiB   int64   `json:"limit_mib"`
	SnapshotMS float64 `json:"snapshot_ms"`
	// Restore is the time from asking for a sandbox to the output of its first shell step, one at a time.
	Restore struct {
		Count    int     `json:"count"`
		MinMS    float64 `json:"min_ms"`
		MedianMS float64 `json:"median_ms"`
		MaxMS    float64 `json:"max_ms"`
	} `json:"restore"`
	// Density is the memory of the median one of some open sandboxes, each idle after a shell step.
	// PerGiB follows from ProportionalMiB. All three are zero if this user may not read them.
	Density struct {
		Sandboxes       int     `json:"sandboxes"`
		PrivateMiB      float64 `json:"private_mib"`
		ProportionalMiB float64 `json:"proportional_mib"`
		PerGiB          int64   `json:"per_gib"`
	} `json:"density"`
	// Throughput counts sandboxes that are restored, run a shell step and are closed.
	Throughput struct {
		AtOnce    int     `json:"at_once"`
		PerSecond float64 `json:"per_second"`
	} `json:"throughput"`
}

// RunBench measures the backend that config names, on an image that holds only a shell. Its store is
// a folder of its own in the cache, which it removes.
func RunBench(ctx context.Context, config Config, period time.Duration) (_ *Bench, err error) {
	ctx, cancel := context.WithTimeout(ctx, benchDeadline)
	defer cancel()
	work, err := lease.New(filepath.Join(config.Cache, "selftests"), "bench-", 0o700, lease.RemoveAll)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, work.Close()) }()
	image := filepath.Join(work.Path, "image")
	if err := makeShellImage(ctx, image); err != nil {
		return nil, fmt.Errorf("making an image of this host's /bin/sh: %w", err)
	}
	config.Cache = filepath.Join(work.Path, "cache")
	r, backend, err := open(config.Name, config)
	if err != nil {
		return nil, fmt.Errorf("the %s backend does not work here: %w", config.Name, err)
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	b := &Bench{Backend: config.Name, Detail: withoutFolders(fmt.Sprint(backend)), Host: hostFacts(work.Path)}
	b.Advice, b.LimitMiB = advise(config.Name), benchLimits.Memory>>20
	if err = b.run(ctx, r, image, period); errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the benchmark did not end within %s: %w", benchDeadline, err)
	}
	return b, err
}

func (b *Bench) run(ctx context.Context, r *runner.Runner, image string, period time.Duration) error {
	free, each := hostlimit.This.Memory().Available(), r.Footprint(benchLimits)
	room := int(min(free/benchMemoryShare/each, maxBenchSandboxes))
	if room < minBenchSandboxes {
		return fmt.Errorf("the benchmark needs %s of free memory, and there is %s", units.BytesSize(float64(minBenchSandboxes*benchMemoryShare*each)), units.BytesSize(float64(free)))
	}
	began := time.Now()
	snapshot, err := r.Prepare(ctx, runner.Environment{Image: image, Interactive: true, Limits: benchLimits})
	if err != nil {
		return err
	}
	b.SnapshotMS = milliseconds(time.Since(began))
	if err := b.timeRestores(ctx, snapshot, period); err != nil {
		return err
	}
	_, use, err := measure.Memory(ctx, snapshot, room, period/5)
	if err != nil {
		return err
	}
	b.Density.Sandboxes = room
	if use.Proportional > 0 {
		b.Density.PrivateMiB, b.Density.ProportionalMiB = float64(use.Private)/units.MiB, float64(use.Proportional)/units.MiB
		b.Density.PerGiB = units.GiB / use.Proportional
	}
	b.Throughput.AtOnce = min(b.Host.Cores+1, room) // As a worker would.
	b.Throughput.PerSecond, err = measure.Throughput(ctx, snapshot, b.Throughput.AtOnce, period)
	return err
}

// timeRestores pauses after each, for as long as it took, so that the backend can replace its spare.
func (b *Bench) timeRestores(ctx context.Context, snapshot *runner.Snapshot, period time.Duration) error {
	var times []float64
	for began := time.Now(); len(times) < minRestores || len(times) < maxRestores && time.Since(began) < period; {
		took, err := measure.FirstOutput(ctx, snapshot)
		if err != nil {
			return err
		}
		times = append(times, milliseconds(took))
		time.Sleep(min(took, time.Second))
	}
	b.Restore.Count, b.Restore.MinMS, b.Restore.MedianMS, b.Restore.MaxMS = len(times), slices.Min(times), measure.Median(times), slices.Max(times)
	return nil
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// makeShellImage copies /bin/sh and its libraries. The image "host" would first have to be packed into a disk.
func makeShellImage(ctx context.Context, dir string) error {
	listing, _ := exec.CommandContext(ctx, "ldd", "/bin/sh").Output() // It fails for a static shell.
	files := []string{"/bin/sh"}
	for _, match := range regexp.MustCompile(`(/\S+) \(0x`).FindAllSubmatch(listing, -1) {
		files = append(files, string(match[1]))
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		to := filepath.Join(dir, file)
		if err := errors.Join(os.MkdirAll(filepath.Dir(to), 0o755), os.WriteFile(to, data, 0o755)); err != nil {
			return err
		}
	}
	return os.Mkdir(filepath.Join(dir, "tmp"), 0o755)
}
