package guest

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// forkScript runs a script through a plan, and returns its output, its exit code and the plan's outcome.
func forkScript(t *testing.T, dir, script string) (string, int, error) {
	t.Helper()
	read, write, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = read.Close() }()
	var p plan
	p.detach(false, int(read.Fd()), int(write.Fd()))
	p.add("", unix.SYS_CLOSE, -1)
	p.add("entering "+dir, unix.SYS_CHDIR, dir)
	p.add("sh", unix.SYS_EXECVE, "/bin/sh", []string{"sh", "-c", script}, []string{"X=y"})
	pid, outcome, err := p.fork(0)
	if _ = write.Close(); err != nil {
		return "", 0, err
	}
	output, _ := io.ReadAll(read)
	var status unix.WaitStatus
	if _, err := unix.Wait4(pid, &status, 0, nil); err != nil {
		t.Fatal(err)
	}
	return string(output), status.ExitStatus(), outcome()
}

func TestPlanStartsAProgram(t *testing.T) {
	output, code, err := forkScript(t, "/usr", "echo $PWD $X; exit 3")
	if output != "/usr y\n" || code != 3 || err != nil {
		t.Errorf("output %q, exit code %d, error %v", output, code, err)
	}
}

func TestPlanStopsAtAFailureAndNamesIt(t *testing.T) {
	output, code, err := forkScript(t, "/missing", "echo ran")
	if output != "" || code != 127 || err == nil || err.Error() != "entering /missing: no such file or directory" {
		t.Errorf("output %q, exit code %d, error %v", output, code, err)
	}
	if output, _, err := forkScript(t, "/", "echo \x00"); output != "" || err == nil {
		t.Errorf("with a null byte in an argument: output %q, error %v", output, err)
	}
}

func TestPlanRaisesTheFileLimit(t *testing.T) {
	if os.Getenv("LIMITED") == "" {
		script := `ulimit -Sn 123; ulimit -Hn 456; LIMITED=1 exec "$0" -test.run "$1"`
		if output, err := exec.Command("/bin/sh", "-c", script, os.Args[0], t.Name()).CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, output)
		}
		return
	}
	if output, _, err := forkScript(t, "/", "ulimit -Sn"); strings.TrimSpace(output) != "456" || err != nil {
		t.Errorf("the child's limit is %q; error %v", output, err)
	}
}
