package container_test

import (
	"testing"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/container"
)

// A guest keeps its network namespace for the next sandbox only if a cell has left it as it was.
func TestAGuestsNextSandboxHasNothingOfACellsNetwork(t *testing.T) {
	const survey = `stat -c '%n %a %u %g' /proc/net/tcp /proc/net/stat /proc/net/stat/* /proc/net/dev_snmp6/*; cat /proc/net/dev /proc/net/tcp; `
	messes := []string{
		`:`, `:`, `chmod 0 /proc/net/tcp`, `chmod 0 /proc/net/dev_snmp6/lo`, `chmod 0 /proc/net/stat`, `chown 1 /proc/net/tcp`,
		`: </dev/tcp/127.0.0.1/9`, `:`,
	}
	r, _ := open(t, container.Config{})
	snapshot, err := r.Prepare(t.Context(), runner.Environment{Image: image()})
	if err != nil {
		t.Fatal(err)
	}
	var first string
	for i := range 5 * len(messes) {
		sandbox, err := snapshot.Restore(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		var result runner.Result
		cell, err := sandbox.Policy(t.Context())
		if err == nil {
			result, err = cell.Exec(t.Context(), runner.Command{Argv: []string{"bash", "-c", survey + messes[i/5]}, Split: true})
		}
		_ = sandbox.Close()
		if i == 0 {
			first = result.Stdout.Text()
		}
		if found := result.Stdout.Text(); err != nil || found == "" || found != first {
			t.Fatalf("sandbox %d: error %v, and it found\n%s\nwhere the first found\n%s", i, err, found, first)
		}
	}
}
