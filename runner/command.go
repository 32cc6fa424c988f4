package runner

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/reprise/reprise/runner/internal/wire"
)

// defaultMaxOutput is how many bytes of a stream are kept unless the caller says otherwise.
const defaultMaxOutput = 32 << 10

// Command is a program to run. Env adds to the environment's; Dir and User replace its own.
type Command struct {
	Argv      []string
	Env       []string
	Dir, User string
	Stdin     []byte
	// Timeout does not count time spent waiting for a CPU. Zero means ten minutes for Exec, and no limit for Start.
	Timeout time.Duration
	// MaxOutput is how many bytes to keep of each stream: half from its start, half from its end.
	MaxOutput int
	// Split keeps standard error apart. Otherwise it is part of Stdout.
	Split bool
	// Terminal has Start run the program on a pseudo-terminal.
	Terminal bool
}

// Program is a call of the main() of Environment.Warm, in a fork of the warm interpreter.
type Program struct {
	// Input can be read from descriptor 3.
	Input []byte
	Stdin []byte
	// Tests, if set, is the Input of a second fork, which the first cannot read, trace or feed files
	// to: it sees only the pristine image. Descriptor 4 is a socket between the two. The Result is
	// then the second fork's, with both its streams in Stdout.
	Tests     []byte
	Timeout   time.Duration
	MaxOutput int
}

// Result is how a command ended. It holds the output so far even beside a BrokenError or a context's error.
type Result struct {
	// ExitCode is 128 plus the signal's number for a process that was killed.
	ExitCode       int
	Stdout, Stderr Output
	TimedOut       bool
	// Charged is the time that counted against the limit.
	Charged time.Duration
	// Findings, Guarded and Imported are as Verify describes them.
	Findings []Finding
	Guarded  []string
	Imported bool
}

// Output is what a process wrote to one stream.
type Output struct {
	// Bytes counts all of it, kept or not.
	Bytes      int64
	head, tail []byte
}

// Truncated reports whether bytes are missing from the middle.
func (o Output) Truncated() bool { return o.Bytes > int64(len(o.head)+len(o.tail)) }

// Text returns what was kept as valid UTF-8 without NULs, with a note in place of what is missing.
func (o Output) Text() string {
	var gap string
	if o.Truncated() {
		gap = fmt.Sprintf("\n[... %d bytes left out ...]\n", o.Bytes-int64(len(o.head)+len(o.tail)))
	}
	return CleanText(string(o.head) + gap + string(o.tail))
}

// CleanText returns a text as valid UTF-8 without NULs.
func CleanText(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

// Python runs a program, and then kills whatever it left running. A sandbox's programs run one at a
// time, beside any commands.
func (s *Sandbox) Python(ctx context.Context, program Program) (Result, error) {
	if err := s.pythonTurn.Acquire(ctx, 1); err != nil {
		return Result{}, err
	}
	defer s.pythonTurn.Release(1)
	return s.run(ctx, program.Timeout, wire.Request{Python: &wire.Python{
		Input: program.Input, Stdin: program.Stdin, Tests: program.Tests, MaxOutput: cmp.Or(program.MaxOutput, defaultMaxOutput),
	}})
}

func (s *Sandbox) run(ctx context.Context, limit time.Duration, request wire.Request) (Result, error) {
	a, err := s.exchange(ctx, exchange{request: request, limit: limit})
	return a.result(), s.orHostDiskFull(ctx, err)
}

func (a answer) result() Result {
	output := func(o wire.Output) Output { return Output{Bytes: o.Bytes, head: o.Head, tail: o.Tail} }
	return Result{
		ExitCode: a.ExitCode, Stdout: output(a.Stdout), Stderr: output(a.Stderr), TimedOut: a.timedOut, Charged: a.took,
		Findings: a.Findings, Guarded: a.Guarded, Imported: a.Imported,
	}
}

// orHostDiskFull returns a command's error, unless the host's disk is full: the guest may then have seen write errors.
func (s *Sandbox) orHostDiskFull(ctx context.Context, err error) error {
	if _, writesToHost := s.from.runner.backend.(DiskUser); writesToHost && ctx.Err() == nil && nearlyFull(s.from.dir) {
		return errHostDiskFull
	}
	return err
}

func nearlyFull(dir string) bool {
	var stat syscall.Statfs_t
	return syscall.Statfs(dir, &stat) == nil && int64(stat.Bavail)*stat.Bsize < 1<<20
}
