package firecracker_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/firecracker"
	"github.com/reprise/reprise/runner/measure"
)

func checkpoint(t testing.TB, sandbox *runner.Sandbox) *runner.Snapshot {
	t.Helper()
	taken, err := sandbox.Checkpoint(t.Context(), rand.Text())
	check(t, err)
	t.Cleanup(func() { check(t, taken.Discard()) })
	return taken
}

// liveMemory reads all of a restored guest's memory out of its monitor.
func liveMemory(t *testing.T, process string) []byte {
	maps, err := os.ReadFile(process + "/maps")
	check(t, err)
	var start, end int64
	for line := range strings.Lines(string(maps)) {
		if strings.HasSuffix(line, "/memory\n") {
			_, err = fmt.Sscanf(line, "%x-%x", &start, &end)
			check(t, err)
		}
	}
	file, err := os.Open(process + "/mem")
	check(t, err)
	defer func() { check(t, file.Close()) }()
	memory := make([]byte, end-start)
	_, err = io.ReadFull(io.NewSectionReader(file, start, end-start), memory)
	check(t, err)
	return memory
}

func TestForkOfAChainHasTheSameMemoryAndDisk(t *testing.T) {
	r, backend := open(t, firecracker.Config{})
	parent := restore(t, prepare(t, r, small(t)))
	machine, process := backend.machine, backend.process
	var memory, disk []byte
	last := false
	firecracker.WatchPauses(machine, func() {}, func() {
		if last {
			var err error
			disk, err = os.ReadFile(process + "/cwd/disk")
			check(t, err)
			memory = liveMemory(t, process)
		}
	})
	const fill, blank = `head -c 1048576 /dev/urandom >`, `dd if=/dev/zero bs=64k count=8 conv=notrunc,fsync status=none of=`
	const sums = `cat /tmp/{blanked,synced,cached} /dev/shm/blanked /usr/bin/python3 | md5sum; echo $kept`
	var taken *runner.Snapshot
	var want string
	steps := []string{
		fill + `/tmp/blanked;` + fill + `/dev/shm/blanked; ` + blank + `/tmp/synced`,
		fill + `/tmp/synced; kept=yes`,
		`:`,
		blank + `/tmp/blanked;` + blank + `/dev/shm/blanked`,
		// Only the block device writes the pages of the program that this reads.
		fill + `/tmp/cached;` + sums,
	}
	for i, script := range steps {
		var err error
		want, err = shell(t.Context(), parent, "set -e;"+script)
		check(t, err)
		last = i == len(steps)-1
		firecracker.DistrustHoles(machine, i == 1)
		if taken = checkpoint(t, parent); script == ":" && taken.Size() > 8<<20 {
			t.Errorf("a checkpoint after an empty step takes %d bytes", taken.Size())
		}
	}
	last = false
	if !strings.HasSuffix(want, "-\nyes") {
		t.Fatalf("the last step said %q", want)
	}
	child := restore(t, taken)
	for name, live := range map[string][]byte{"memory": memory, "disk": disk} {
		if merged, err := os.ReadFile(filepath.Join(backend.snapshot, name)); err != nil || !bytes.Equal(merged, live) {
			t.Errorf("the merged %s is not what the paused guest had, or %v", name, err)
		}
	}
	says(t, child, sums+`; kept=child; echo child >/tmp/cached`, want)
	says(t, restore(t, checkpoint(t, child)), `echo $kept $(</tmp/cached)`, "child child")
	says(t, parent, sums, want)
}

func TestFailedFreezeEndsTheMachineAndSparesTheChain(t *testing.T) {
	r, backend := open(t, firecracker.Config{})
	parent := restore(t, prepare(t, r, small(t)))
	process := backend.process
	says(t, parent, `kept=yes`, "")
	taken := checkpoint(t, parent)
	// The monitor has by then forgotten which pages were dirty.
	firecracker.WatchPauses(backend.machine, func() {}, func() { check(t, os.Remove(process+"/cwd/new-memory")) })
	if _, err := parent.Checkpoint(t.Context(), rand.Text()); err == nil || running(process) {
		t.Errorf("a checkpoint without its memory gave %v, or left the machine running", err)
	}
	says(t, restore(t, taken), `echo $kept`, "yes")
}

// BenchmarkCheckpoints takes a checkpoint after each of 40 steps that write 1 MiB, and forks from the last ones.
// Run it with -benchtime=1x.
func BenchmarkCheckpoints(b *testing.B) {
	r, backend := open(b, firecracker.Config{})
	env := benchmarked(b)
	env.Limits.Disk = 64 << 20
	start, runID := prepare(b, r, env), rand.Text()
	restoreTimingPauses := func(pauses *[]float64) *runner.Sandbox {
		sandbox, began := restore(b, start), time.Time{}
		firecracker.WatchPauses(backend.machine, func() { began = time.Now() }, func() { *pauses = append(*pauses, milliseconds(began)) })
		return sandbox
	}
	const step = `((++n)); head -c 1048576 /dev/urandom >/tmp/$n` // A redirection would count in the child alone.

	var pauses, fullPauses []float64
	for range 3 {
		sandbox, dir := restoreTimingPauses(&fullPauses), workDir(b)
		says(b, sandbox, step, "")
		check(b, errors.Join(backend.machine.(runner.Freezer).Freeze(b.Context(), dir), sandbox.Close(), os.RemoveAll(dir)))
	}
	sandbox := restoreTimingPauses(&pauses)
	var taken []*runner.Snapshot
	var name string
	var space, took []float64
	var total int64
	for range 40 {
		says(b, sandbox, step, "")
		began := time.Now()
		name = rand.Text()
		kept, err := sandbox.Keep(b.Context(), runID, name)
		check(b, err)
		b.Cleanup(func() { check(b, kept.Discard()) })
		taken, total = append(taken, kept), total+kept.Size()
		space, took = append(space, float64(total)/(1<<20)), append(took, milliseconds(began))
	}
	check(b, sandbox.Close())
	// Each kind of start follows one of its own kind, which leaves it a spare monitor with the right disk.
	// A first fork cannot have that.
	later := func(snapshot *runner.Snapshot) (times []float64) {
		for range 6 {
			times = append(times, firstOutput(b, snapshot))
		}
		return times[1:]
	}
	restores := later(start)
	var firsts []float64
	for _, snapshot := range taken[37:] {
		firsts = append(firsts, firstOutput(b, snapshot))
	}
	forks := later(taken[39])
	newRestore, newFork := firstInNewProcess(b, env, ""), firstInNewProcess(b, env, name)
	median := measure.Median[float64]
	for unit, value := range map[string]float64{
		"ns/op": 0, "10-steps-MiB": space[9], "40-steps-MiB": space[39], "40/10-steps": space[39] / space[9],
		"checkpoint-ms": median(took), "pause-ms": median(pauses), "full-pause-ms": median(fullPauses), "pause/full": median(pauses) / median(fullPauses),
		"fork-ms": median(forks), "fork/restore": median(forks) / median(restores), "first-fork/restore": median(firsts) / median(restores),
		"restore-ms": median(restores), "first-fork-ms": median(firsts),
		"new-restore-ms": newRestore, "new-fork-ms": newFork, "new-fork/new-restore": newFork / newRestore,
	} {
		b.ReportMetric(value, unit)
	}
}

func milliseconds(since time.Time) float64 { return time.Since(since).Seconds() * 1000 }

// firstInNewProcess returns the milliseconds from opening a stored start, and then its checkpoint if one is
// named, to a sandbox's first output. Like a new process, it has verified no file and has no spare monitor.
func firstInNewProcess(b *testing.B, env runner.Environment, checkpoint string) float64 {
	r, backend := open(b, firecracker.Config{})
	b.Cleanup(func() { check(b, backend.store.Close()) })
	settle()
	began := time.Now()
	snapshot, err := r.Prepare(b.Context(), env)
	if err == nil && checkpoint != "" {
		snapshot, err = snapshot.Kept(b.Context(), checkpoint)
	}
	check(b, err)
	opened := milliseconds(began)
	return opened + firstOutput(b, snapshot)
}
