package firecracker_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/firecracker"
	"github.com/reprise/reprise/runner/internal/wire"
	"github.com/reprise/reprise/runner/measure"
)

// BenchmarkRestore measures, in one run, the time from asking for a sandbox to the output of its
// first command, and reports ratios of medians. The kinds of start take turns, so that a busy
// machine slows them alike. Run it with -benchtime=1x.
func BenchmarkRestore(b *testing.B) {
	rounds, boots := 51, 5
	if slow {
		rounds, boots = 9, 3
	}
	env := benchmarked(b)
	r, backend := open(b, firecracker.Config{})
	ours := prepare(b, r, env)
	idle, used, err := measure.Memory(b.Context(), ours, 5, 3*time.Second)
	check(b, err)

	bare := &bareBackend{Backend: backend.Backend}
	theirs := prepare(b, runner.New(bare, backend.store), env)
	cold := prepare(b, runner.New(bootOnly{backend.Backend}, backend.store), env)
	// A backend of its own gives the large disk spares of its own.
	other, _ := open(b, firecracker.Config{})
	env.Limits.Disk = 64 << 30
	large := prepare(b, other, env)

	var restores, loads, larges, colds []float64
	for round := range rounds {
		bare.start(b, backend)
		loads = append(loads, firstOutput(b, theirs))
		restores = append(restores, firstOutput(b, ours))
		larges = append(larges, firstOutput(b, large))
		if round < boots {
			colds = append(colds, firstOutput(b, cold))
		}
	}
	median := measure.Median[float64]
	for unit, value := range map[string]float64{
		"ns/op": 0, "restore-ms": median(restores), "cold-ms": median(colds), "bare-ms": median(loads), "64GiB-ms": median(larges),
		"cold/restore": median(colds) / median(restores), "restore/bare": median(restores) / median(loads),
		"64GiB/16MiB": median(larges) / median(restores), "idle-MiB": float64(idle.Private) / (1 << 20), "after-command-MiB": float64(used.Private) / (1 << 20),
	} {
		b.ReportMetric(value, unit)
	}
}

// settle lets spares start, and clones go idle.
func settle() {
	if time.Sleep(100 * time.Millisecond); slow {
		time.Sleep(time.Second)
	}
}

// firstOutput returns milliseconds.
func firstOutput(b *testing.B, snapshot *runner.Snapshot) float64 {
	settle()
	took, err := measure.FirstOutput(b.Context(), snapshot)
	check(b, err)
	return took.Seconds() * 1000
}

// bootOnly hides Restore, so that each sandbox is a cold boot.
type bootOnly struct{ runner.Backend }

// bareBackend is the least that restores a snapshot: one request to a Firecracker that is already
// running, outside any jail, with its files in place.
type bareBackend struct {
	runner.Backend
	cmd *exec.Cmd
	api net.Conn
}

func (m *bareBackend) start(b *testing.B, like *watched) {
	disks, err := like.store.Disks(b.Context(), like.spec.Image)
	check(b, err)
	m.cmd = exec.CommandContext(b.Context(), "firecracker", "--api-sock", "api.sock", "--level", "Error")
	m.cmd.Dir = b.TempDir()
	check(b, os.Symlink(disks.Top, filepath.Join(m.cmd.Dir, "image")))
	check(b, exec.Command("cp", "--no-preserve=mode", filepath.Join(like.snapshot, "disk"), m.cmd.Dir).Run())
	check(b, m.cmd.Start())
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		if m.api, err = net.Dial("unix", filepath.Join(m.cmd.Dir, "api.sock")); err == nil || time.Since(began) > waitLimit {
			check(b, err)
			return
		}
	}
}

// Rehearses gives it a snapshot like the backend's own.
func (m *bareBackend) Rehearses() {}

func (m *bareBackend) Restore(_ context.Context, _ runner.Spec, dir string) (runner.Machine, error) {
	body := fmt.Sprintf(`{"snapshot_path": %q, "mem_backend": {"backend_type": "File", "backend_path": %q}, "resume_vm": true}`, dir+"/state", dir+"/memory")
	if _, err := fmt.Fprintf(m.api, "PUT /snapshot/load HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s", len(body), body); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(m.api), nil)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusNoContent {
		return nil, fmt.Errorf("loading the snapshot: %s", response.Status)
	}
	return bareMachine{m.cmd}, m.api.Close()
}

type bareMachine struct{ cmd *exec.Cmd }

func (m bareMachine) Connect(context.Context) (io.ReadWriteCloser, error) {
	conn, err := net.Dial("unix", filepath.Join(m.cmd.Dir, "vsock.sock"))
	if err != nil {
		return nil, err
	}
	if _, err = fmt.Fprintln(conn, "CONNECT", wire.VsockPort); err == nil {
		_, err = bufio.NewReader(conn).ReadString('\n')
	}
	return conn, err
}

func (m bareMachine) Processes() []string { return []string{fmt.Sprint("/proc/", m.cmd.Process.Pid)} }

func (m bareMachine) Stop() (runner.Ending, error) {
	if m.cmd.Process.Kill() == nil {
		_ = m.cmd.Wait()
	}
	return runner.Ending{}, nil
}
