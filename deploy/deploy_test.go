// Package deploy holds no code. Its tests put each file through the checker of the system that it is for.
package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

// check runs a tool that must succeed, and returns its output.
func check(t *testing.T, tool string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), testenv.Tool(t, tool), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", tool, args, err, out)
	}
	return string(out)
}

func TestTheUnitIsValid(t *testing.T) {
	text, err := os.ReadFile("systemd/reprise-worker.service")
	if err != nil {
		t.Fatal(err)
	}
	// The checker wants the program to be installed.
	unit := filepath.Join(t.TempDir(), "reprise-worker.service")
	if err := os.WriteFile(unit, []byte(strings.ReplaceAll(string(text), "/usr/local/bin/reprise", "/bin/true")), 0o644); err != nil {
		t.Fatal(err)
	}
	// A setting that is misspelt is only a warning.
	if out := check(t, "systemd-analyze", "verify", unit); strings.Contains(out, "reprise-worker") {
		t.Error(out)
	}
}

func TestTheSlurmScriptPassesShellcheck(t *testing.T) {
	check(t, "shellcheck", "slurm/reprise.sbatch")
}

func TestTheComposeFileIsValid(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "access")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	out := check(t, "docker-compose", "-f", "compose/compose.yaml", "config")
	if ports := strings.Count(out, "published:"); ports == 0 || ports != strings.Count(out, "host_ip: 127.0.0.1") {
		t.Errorf("a port is published beyond loopback:\n%s", out)
	}
}

func TestTheManifestsMatchTheSchemas(t *testing.T) {
	if out := check(t, "kubernetes-validate", "--strict", "kubernetes/worker.yaml"); strings.Count(out, "passed") != 3 {
		t.Error(out)
	}
}

func TestTheAlertsFireWhenTheyShould(t *testing.T) {
	check(t, "promtool", "check", "config", "prometheus/prometheus.yml")
	check(t, "promtool", "test", "rules", "prometheus/alerts_test.yml")
}
