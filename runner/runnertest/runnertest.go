// Package runnertest is the conformance suite that every backend passes.
package runnertest

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/runner"
)

// Config says what to test.
type Config struct {
	Runner *runner.Runner
	// Image has python3, bash and coreutils. Empty means the host's.
	Image string
	// CPUs is the limit of the sandboxes, and at most what the host has. Zero means one.
	CPUs int
	// Slow is for an emulated host: it stretches time limits, and shrinks sizes and counts.
	Slow bool
	// Heavy is for sandboxes that are expensive to start and to call: it shrinks sizes and counts a little.
	Heavy bool
	// OneUser is set if sandboxes have no user but root.
	OneUser bool
	// UserKernel is for gVisor's, which ignores file capabilities, and has no ACLs, login ids or 32-bit programs.
	UserKernel bool
	// Machines, for a runner.Reuser, counts those that run, idle ones included.
	Machines func() int
}

// warm runs the Python source on descriptor 3.
const warm = `
import os, sys
def main():
    exec(open(3).read(), {})
    sys.stdout.flush()
    os._exit(0)
`

type suite struct{ Config }

// Run runs the suite, each part as a subtest.
func Run(t *testing.T, config Config) {
	s := suite{config}
	for _, test := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"EveryEpisodeHasTheSameStart", s.sameStart},
		{"ClonesDoNotSeeEachOther", s.clonesApart},
		{"CheckpointKeepsTheStateAndGoesOn", s.checkpoint},
		{"ChainsRestoreTheFiles", s.chainsRestoreTheFiles},
		{"ChainsHoldOnlyChanges", s.chainsHoldOnlyChanges},
		{"SandboxLeavesNothingForTheNext", s.leftovers},
		{"ReusedMachineTakesACheckpoint", s.reusedCheckpoint},
		{"DockerfileIsBuiltInSandboxes", s.dockerfile},
		{"ShellSteps", s.shellSteps},
		{"FirstShellIsLikeANewOne", s.firstShell},
		{"TimeoutKeepsOutputAndEarlierJobs", s.stepTimeout},
		{"OutputIsClipped", s.clipping},
		{"ExecTakesInputAndUser", s.exec},
		{"WarmForksAreFreshAndConfined", s.python},
		{"TestsAreOutOfTheCandidatesReach", s.testsFork},
		{"NothingGetsOut", s.isolation},
		{"VerifierIsOutOfThePolicysReach", s.verifier},
		{"VerifierIsTraced", s.tracing},
		{"RestrictedFilesStayAsTheyAre", s.restrictions},
		{"ChangesAreListed", s.changes},
		{"NetworkLeadsOnlyToTheHostsHandler", s.network},
		{"OwnServersAreReachedThroughTheProxy", s.ownServers},
		{"ServicesAreReachedThroughTheProxy", s.servicesThroughProxy},
		{"BrokenLimitsAreNamed", s.limits},
		{"WaitingForACPUIsNotCharged", s.fairClock},
		{"WaitsOfShortProcessesAreNotCharged", s.shortProcesses},
		{"ForkingBuysNoTime", s.forking},
		{"CancellingStopsACommand", s.cancel},
		{"ProcessThatIsCancelledLeavesTheOthers", s.cancelOne},
		{"ProcessHasStreamsAndSignals", s.streams},
		{"AgentsCallsAreHeldAcrossACheckpoint", s.agent},
		{"DialReachesAService", s.dial},
		{"EntrypointStartsServices", s.entrypoint},
		{"ComposeServicesAreApartAndReachedByName", s.compose},
		{"ShellSurvives", s.shell},
		{"AsUnderDocker", s.asUnderDocker},
	} {
		t.Run(test.name, test.run)
	}
}

// environment is the one that most tests share, so that few snapshots are built.
func (s suite) environment() runner.Environment {
	memory := int64(256 << 20)
	if s.Slow {
		memory = 64 << 20
	}
	return runner.Environment{
		Image: s.Image, Warm: warm, Interactive: true, Env: []string{"GREETING=hello"},
		Limits: runner.Limits{Memory: memory, Disk: 32 << 20, CPUs: max(s.CPUs, 1), Processes: 64},
	}
}

// timeout is a time limit that a sound command never reaches.
func (s suite) timeout() time.Duration { return s.scale(time.Minute) }

func (s suite) scale(d time.Duration) time.Duration {
	if s.Slow {
		return 5 * d
	}
	return d
}

func (s suite) prepare(t *testing.T, env runner.Environment) *runner.Snapshot {
	t.Helper()
	snapshot, err := s.Runner.Prepare(t.Context(), env)
	must(t, err)
	return snapshot
}

// box is a sandbox that closes with its test.
type box struct {
	*runner.Sandbox
	t       *testing.T
	policy  *runner.Cell
	timeout time.Duration
}

func (s suite) restore(t *testing.T, snapshot *runner.Snapshot) box {
	t.Helper()
	return s.restoreIn(t, snapshot, "conformance")
}

func (s suite) restoreIn(t *testing.T, snapshot *runner.Snapshot, group string) box {
	t.Helper()
	sandbox, err := snapshot.RestoreIn(t.Context(), group)
	must(t, err)
	t.Cleanup(func() { must(t, sandbox.Close()) })
	policy, err := sandbox.Policy(t.Context())
	must(t, err)
	return box{sandbox, t, policy, s.timeout()}
}

func (s suite) start(t *testing.T) box {
	t.Helper()
	return s.restore(t, s.prepare(t, s.environment()))
}

func (b box) step(script string) runner.Result {
	b.t.Helper()
	result, err := b.policy.Shell(b.t.Context(), script, nil, b.timeout)
	if err != nil || result.TimedOut {
		b.t.Fatalf("%s: error %v, timed out %v, output %q", script, err, result.TimedOut, result.Stdout.Text())
	}
	return result
}

// checkpoint takes one that is discarded with the test.
func (b box) checkpoint() *runner.Snapshot {
	b.t.Helper()
	checkpoint, err := b.Checkpoint(b.t.Context(), fmt.Sprint("test ", time.Now().UnixNano()))
	must(b.t, err)
	b.t.Cleanup(func() { must(b.t, checkpoint.Discard()) })
	return checkpoint
}

// says runs a step and checks its output, less the white space around it.
func (b box) says(script, want string) {
	b.t.Helper()
	if got := strings.TrimSpace(b.step(script).Stdout.Text()); got != want {
		b.t.Errorf("%s\nsaid %q, want %q", script, got, want)
	}
}

func (b box) refuses(scripts ...string) {
	b.t.Helper()
	for _, script := range scripts {
		if result := b.step(script); result.ExitCode == 0 || result.ExitCode == 127 {
			b.t.Errorf("%s: exit code %d, want a refusal; output %q", script, result.ExitCode, result.Stdout.Text())
		}
	}
}

func (b box) python(program runner.Program) string {
	b.t.Helper()
	program.Timeout = b.timeout
	result, err := b.Python(b.t.Context(), program)
	if err != nil || result.ExitCode != 0 {
		b.t.Fatalf("error %v, exit code %d, output %q %q", err, result.ExitCode, result.Stdout.Text(), result.Stderr.Text())
	}
	return strings.TrimSpace(result.Stdout.Text())
}

func run(ctx context.Context, t *testing.T, cell *runner.Cell, script string) string {
	t.Helper()
	result, err := cell.Exec(ctx, runner.Command{Argv: runner.Script(script)})
	must(t, err)
	return strings.TrimSpace(result.Stdout.Text())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
