package firecracker_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/firecracker"
	"github.com/reprise/reprise/runner/measure"
)

// kvmStatistics has a folder for each VM, named after its monitor's pid. Only root can read it.
const kvmStatistics = "/sys/kernel/debug/kvm"

// BenchmarkTouchedPages counts the pages of its memory that a clone's vCPU has touched by the output of its
// first shell step. A clone starts with none of them in KVM's tables, which gain one at each first touch.
// The monitor's resident size would also count the neighbours that the host maps along with each.
func BenchmarkTouchedPages(b *testing.B) {
	if slow {
		_ = unix.Mount("debugfs", filepath.Dir(kvmStatistics), "debugfs", 0, "") // What follows tells if this failed.
	}
	if _, err := os.ReadDir(kvmStatistics); err != nil {
		b.Skipf("KVM's statistics need root and debugfs: %v", err)
	}
	b.Run("plain", func(b *testing.B) { countPages(b, benchmarked(b)) })
	// Most images have start-up files, which a shell of their own reads first. Debian's runs one program.
	b.Run("profile", func(b *testing.B) {
		env := benchmarked(b)
		env.Setup = []string{`echo 'if [ "$(id -u)" -eq 0 ]; then PS1="# "; fi' >/etc/profile`}
		countPages(b, env)
	})
}

func countPages(b *testing.B, env runner.Environment) {
	r, backend := open(b, firecracker.Config{})
	snapshot := prepare(b, r, env)
	var connected, answered, faults []float64
	for range 5 {
		sandbox, err := snapshot.Restore(b.Context())
		check(b, err)
		connected = append(connected, statistic(b, backend, "pages_4k"))
		if said, err := shell(b.Context(), sandbox, "echo first"); err != nil || said != "first" {
			b.Fatalf("the step said %q, with error %v", said, err)
		}
		answered, faults = append(answered, statistic(b, backend, "pages_4k")), append(faults, statistic(b, backend, "pf_taken"))
		check(b, sandbox.Close())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(measure.Median(connected), "connected-pages")
	b.ReportMetric(measure.Median(answered), "first-output-pages")
	b.ReportMetric(measure.Median(faults), "first-output-faults")
}

// benchmarked is the environment of the benchmarks.
func benchmarked(b testing.TB) runner.Environment {
	env := small(b)
	env.Limits.CPUs = 1
	if env.Limits.Memory = 1 << 30; slow {
		env.Limits.Memory = 64 << 20
	}
	return env
}

// statistic returns one of KVM's counts for the clone that was restored last.
func statistic(b testing.TB, backend *watched, name string) float64 {
	paths, _ := filepath.Glob(filepath.Join(kvmStatistics, strconv.Itoa(backend.pid())+"-*", name))
	if len(paths) != 1 {
		b.Skipf("this KVM has no statistic %s", name)
	}
	text, err := os.ReadFile(paths[0])
	check(b, err)
	count, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	check(b, err)
	return count
}
