// Command fctest runs the tests that need the real Firecracker: on this machine's KVM where a guest
// boots there, and otherwise on an emulated host. Run it from the top of the repository.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/runner/internal/emulator"
	"github.com/reprise/reprise/runner/internal/kernel"
)

var (
	emulate = flag.Bool("emulate", false, "use the emulated host without trying this machine's KVM")
	cpus    = flag.Int("cpus", 0, "the `number` of the emulated host's CPUs (default 2 with QEMU 10 or later, and otherwise 1)")
	only    = flag.String("run", "", "run only the tests that match this `pattern`")
	bench   = flag.Bool("bench", false, "run the benchmark, and of the tests only those that -run names")
	figures = flag.String("benchmarks", ".", "with -bench, run only the benchmarks that match this `pattern`")
	cases   = flag.Bool("cases", false, "run the step loop's tests of verdicts and lockdown, in place of the backend's")
	agent   = flag.String("agent", "", "install the agent with this `name`, and have the tests run it too")
	user    = flag.Int("user", 0, "on the emulated host, run as the ordinary user with this `id`")
	timeout = flag.Duration("timeout", 45*time.Minute, "give up after this long")
)

// containerTests are those that depend on what the emulated host has and this machine may lack:
// cgroup v2, and another kernel. The rest run with the ordinary tests.
const containerTests = "TestInAPod|TestConformance/(Limits|NothingGetsOut|Candidate|Verifier|WarmForks|Clones)"

func main() {
	emulator.Init()
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: fctest [flags] [COMMAND [ARG...]]\nA command is copied to the emulated host and run there, in place of the tests.")
		flag.PrintDefaults()
	}
	flag.Parse()
	status, err := run()
	if err != nil {
		fmt.Fprintln(os.Stderr, "fctest:", err)
		status = 1
	}
	os.Exit(status)
}

func run() (int, error) {
	if _, err := exec.LookPath("firecracker"); err != nil {
		fmt.Println("Firecracker is not on PATH, so its tests were NOT run. docs/firecracker.md says how to install it.")
		return 0, nil
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	guestKernel, err := kernel.Find("")
	if err != nil {
		return 0, err
	}
	guest, err := testenv.Build("reprise-guest")
	if err != nil {
		return 0, err
	}
	why := errors.New("it was asked for")
	if !*emulate && flag.NArg() == 0 {
		why = emulator.Probe(ctx, guest)
	}
	s := suite{programs: map[string]string{"REPRISE_GUEST": guest}, emulated: why != nil}
	if err := s.build(ctx); err != nil {
		return 0, err
	}
	if why == nil {
		fmt.Println("Running Firecracker on this machine's KVM.")
		return s.runHere(ctx)
	}
	if _, err := exec.LookPath(emulator.QEMU); err != nil {
		return 0, fmt.Errorf("%w\nand there is no emulated host without %s: install it (on Debian, qemu-system-x86)", why, emulator.QEMU)
	}
	*cpus = cmp.Or(*cpus, emulator.MostCPUs(ctx))
	fmt.Printf("Running Firecracker on an EMULATED host (CPUs: %d), because %v\n", *cpus, why)
	return s.runEmulated(ctx, guestKernel)
}

// suite is what to run.
type suite struct {
	emulated bool
	jobs     []emulator.Job
	// programs maps the variables through which tests find programs to their paths.
	programs map[string]string
	// agentCache is a cache in which the agent of -agent is installed.
	agentCache string
}

func (s *suite) build(ctx context.Context) (err error) {
	benchmarks := "-test.bench=" + *figures
	switch {
	case flag.NArg() > 0:
		s.jobs = []emulator.Job{{Argv: flag.Args(), User: *user}}
		return nil
	case *cases:
		return s.addTests(ctx, "episodes", "-test.timeout=0", "-test.run="+cmp.Or(*only, "TestCases|TestLockdown"))
	case *bench && *only == "":
		return s.addTests(ctx, "runner/firecracker", "-test.run=^$", benchmarks)
	}
	if s.programs["REPRISE_BIN"] = os.Getenv("REPRISE_BIN"); s.programs["REPRISE_BIN"] == "" {
		if s.programs["REPRISE_BIN"], err = testenv.Build("reprise"); err != nil {
			return err
		}
	}
	if *agent != "" {
		s.agentCache = filepath.Join(testenv.Root(), "bin", "cache-"+*agent)
		install := exec.CommandContext(ctx, s.programs["REPRISE_BIN"], "agent", "install", *agent)
		install.Env, install.Stderr = append(os.Environ(), "REPRISE_CACHE="+s.agentCache), os.Stderr
		if err := install.Run(); err != nil {
			return fmt.Errorf("installing %s: %w", *agent, err)
		}
	}
	args := []string{"-test.run=" + *only}
	if *bench {
		args = append(args, benchmarks)
	}
	if err := s.addTests(ctx, "runner/firecracker", args...); err != nil || !s.emulated {
		return err
	}
	return s.addTests(ctx, "runner/container", "-test.run="+cmp.Or(*only, containerTests))
}

func (s *suite) addTests(ctx context.Context, dir string, args ...string) error {
	binary := filepath.Join(testenv.Root(), "bin", filepath.Base(dir)+".test")
	cmd := exec.CommandContext(ctx, "go", "test", "-c", "-vet=off", "-o", binary, "./"+dir)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = testenv.Root(), append(os.Environ(), "CGO_ENABLED=0"), os.Stdout, os.Stderr
	s.jobs = append(s.jobs, emulator.Job{Argv: append([]string{binary, "-test.v", "-test.benchtime=1x"}, args...), User: *user})
	return cmd.Run()
}

// env makes a test fail, and not skip, if Firecracker does not work.
func env(agentCache string) []string {
	return []string{
		"REPRISE_TEST_KVM=1", "REPRISE_TEST_BACKEND=firecracker", "REPRISE_TEST_REQUIRE=" + os.Getenv("REPRISE_TEST_REQUIRE"),
		"REPRISE_TEST_AGENT=" + *agent, "REPRISE_TEST_AGENT_CACHE=" + agentCache,
	}
}

func (s *suite) runHere(ctx context.Context) (int, error) {
	job := s.jobs[0]
	cmd := exec.CommandContext(ctx, job.Argv[0], job.Argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env(s.agentCache)...), os.Stdout, os.Stderr
	for name, path := range s.programs {
		cmd.Env = append(cmd.Env, name+"="+path)
	}
	return 0, cmd.Run()
}

func (s *suite) runEmulated(ctx context.Context, guestKernel *kernel.Kernel) (int, error) {
	host := emulator.Host{
		Kernel: guestKernel, CPUs: *cpus, Programs: []string{"firecracker", "jailer"},
		Env: append(env("/cache"), "REPRISE_TEST_SLOW=1", "REPRISE_SHARED=/shared"), Files: map[string]string{},
	}
	if s.agentCache != "" {
		host.Files["/cache/agents"] = filepath.Join(s.agentCache, "agents")
	}
	const data = "data/humaneval"
	shared := filepath.Join(cmp.Or(os.Getenv("REPRISE_SHARED"), filepath.Join(testenv.Root(), "..", "shared")), data)
	if _, err := os.Stat(shared); err == nil {
		host.Files["/shared/"+data] = shared
	}
	for name, path := range s.programs {
		host.Programs = append(host.Programs, path)
		host.Env = append(host.Env, name+"="+emulator.Installed(path))
	}
	for _, job := range s.jobs {
		host.Programs = append(host.Programs, job.Argv[0])
		job.Argv[0] = emulator.Installed(job.Argv[0])
	}
	return host.Run(ctx, os.Stdout, s.jobs...)
}
