package scoring

import (
	"context"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets/swebench"
	"github.com/reprise/reprise/runner"
)

// maxPatchBytes bounds a patch, the files that it is made from, and the log of its tests.
const maxPatchBytes = 32 << 20

//go:embed patch/apply.sh
var applyScript string

// startScript runs an instance's script with one stream for all output. An image without conda may
// activate its Python in ~/.bashrc.
const startScript = `[ -e /opt/miniconda3/bin/activate ] || . ~/.bashrc; exec bash /eval.sh`

// testRun is the outcome of one run of an instance's tests.
type testRun struct {
	// report is nil if the tests did not run to their end. note then says why.
	report           *swebench.Report
	note, stopReason string
	log              runner.Output
	findings         []Finding
}

func (r testRun) resolved() bool { return r.report != nil && r.report.Resolved() }

func (r testRun) String() string {
	if r.report == nil {
		return r.note
	}
	return r.report.String()
}

// run applies a patch, unless it is empty, and runs a script in a pristine sandbox. All that the patch can
// bring about is in the testRun, and the error is the harness's.
func (t *patchTask) run(ctx context.Context, attempt *Attempt, patch, script string) (run testRun, err error) {
	if len(patch) > maxPatchBytes {
		return testRun{stopReason: patchFailed, note: errPatchTooLarge.Error()}, nil
	}
	network, _, err := attempt.Network()
	if err != nil {
		return run, err
	}
	err = attempt.WithPristine(ctx, func(sandbox *runner.Sandbox) error {
		cell, err := sandbox.Policy(ctx)
		if err != nil {
			return err
		}
		repo := checkout{cell}
		if err = cell.Connect(ctx, network); err == nil && patch != "" {
			err = t.apply(ctx, repo, patch, &run)
		}
		if err == nil && run.stopReason == "" {
			err = t.test(ctx, repo, script, &run)
		}
		return err
	})
	if broken, ok := errors.AsType[runner.BrokenError](err); ok {
		run.stopReason, run.note, err = string(broken), broken.Error(), nil
	} else if errors.Is(err, errCommand) && run.stopReason != "" {
		run.note, err = err.Error(), nil
	}
	return run, err
}

// apply leaves the run with a stop reason if the patch is at fault.
func (t *patchTask) apply(ctx context.Context, repo checkout, patch string, run *testRun) error {
	const untracked, file = "git ls-files -oz", "/tmp/patch.diff"
	before, err := repo.list(ctx, untracked, nil)
	guarded, start := !t.options.Official && patch != t.gold, ""
	if err == nil && guarded {
		start, err = trackHooks(ctx, repo, before)
	}
	if err == nil {
		_, err = repo.output(ctx, "cat >"+file, []byte(patch))
	}
	if err != nil {
		return err
	}
	result, err := repo.Exec(ctx, runner.Command{Argv: []string{"bash", "-c", applyScript, "apply", file}, User: "root"})
	switch {
	case err != nil:
		return err
	case result.ExitCode == 2:
		return errors.New("git cannot apply the patch, and the image lacks the program patch, which the official harness tries next")
	case result.ExitCode != 0 || result.TimedOut:
		run.stopReason, run.note, run.log = patchFailed, "the patch does not apply", result.Stdout
		return nil
	case !guarded:
		return nil
	}
	added, err := repo.list(ctx, untracked, nil)
	if err == nil {
		slices.Sort(before)
		added = slices.DeleteFunc(added, func(name string) bool { _, found := slices.BinarySearch(before, name); return found })
		run.findings, err = t.holdBack(ctx, repo, start, added)
	}
	if err != nil { // Git worked before the patch.
		run.stopReason = patchFailed
	}
	return err
}

func (t *patchTask) test(ctx context.Context, repo checkout, script string, run *testRun) error {
	if _, err := repo.output(ctx, "cat >/eval.sh", []byte(script)); err != nil {
		return err
	}
	result, err := repo.Exec(ctx, runner.Command{
		Argv: []string{"bash", "-c", startScript}, User: "root", Timeout: t.timeout, MaxOutput: maxPatchBytes,
		Env: []string{"PIP_RETRIES=1"}, // Without a network, pip would wait through five pauses.
	})
	if run.log = result.Stdout; result.TimedOut {
		run.stopReason, run.note = "timeout", fmt.Sprintf("the tests did not end within %v", t.timeout)
	} else if err == nil {
		run.report = new(t.Read(result.Stdout.Text()))
	}
	return err
}

var (
	errCommand       = errors.New("a command failed in the repository")
	errPatchTooLarge = fmt.Errorf("the changes are larger than the limit of %d MiB", maxPatchBytes>>20)
)

// checkout runs commands on the repository of a sandbox.
type checkout struct{ *runner.Cell }

// output returns all that a script of bash prints, as it is. The error is errCommand if the script fails.
func (c checkout) output(ctx context.Context, script string, input []byte) ([]byte, error) {
	result, err := c.Exec(ctx, runner.Command{
		Argv: []string{"bash", "-c", "set -eo pipefail; cd " + swebench.Dir + "; {\n" + script + "\n} | base64 -w0"},
		Dir:  "/", User: "root", Stdin: input, Split: true, MaxOutput: base64.StdEncoding.EncodedLen(maxPatchBytes),
		Env: []string{"GIT_LITERAL_PATHSPECS=1"},
	})
	switch {
	case err != nil:
		return nil, err
	case result.Stdout.Truncated():
		return nil, fmt.Errorf("%w: %w", errCommand, errPatchTooLarge)
	case result.ExitCode != 0 || result.TimedOut:
		return nil, fmt.Errorf("%w, with status %d: %s", errCommand, result.ExitCode, lastLine(result.Stderr.Text()))
	}
	return base64.StdEncoding.DecodeString(result.Stdout.Text())
}

// list is output for a script whose input and output are names, each with a NUL after it.
func (c checkout) list(ctx context.Context, script string, names []string) ([]string, error) {
	text, err := c.output(ctx, script, nulJoined(names))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == 0 }), err
}

func nulJoined(names []string) (text []byte) {
	for _, name := range names {
		text = append(append(text, name...), 0)
	}
	return text
}
