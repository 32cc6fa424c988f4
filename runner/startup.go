package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/datasets/compose"
	"github.com/reprise/reprise/runner/internal/wire"
)

const (
	// pollInterval is the pause between two looks at a container that is starting.
	pollInterval = 50 * time.Millisecond
	// maxFailures is how often a container that is restarted may fail while it starts.
	maxFailures = 8
	// Docker's defaults for a health check.
	healthInterval, healthTimeout, healthRetries = 30 * time.Second, 30 * time.Second, 3
)

// interpreter matches a program that would take KeepAlive's "sh" for the name of a script.
var interpreter = regexp.MustCompile(`^(python|pypy|node|nodejs|deno|bun|ruby|perl|php|lua|julia|java|R|Rscript|bash|sh|dash|ash|zsh)[\d.]*$`)

// daemon returns the container's first process, or nil if it has none that could start anything.
func (c *container) daemon() []string {
	argv := c.argv()
	if !c.isMain() || !slices.Equal(c.Command, compose.KeepAlive) {
		return argv
	}
	entrypoint := argv[:len(argv)-len(compose.KeepAlive)]
	if len(entrypoint) > 1 && path.Base(entrypoint[0]) == "env" {
		entrypoint = entrypoint[1:]
	}
	if len(entrypoint) == 0 || interpreter.MatchString(path.Base(entrypoint[0])) &&
		!slices.ContainsFunc(entrypoint[1:], func(word string) bool { return !strings.HasPrefix(word, "-") }) {
		return nil
	}
	return argv
}

// health returns the container's health check with the defaults filled in, and its command, which is nil for none.
func (c *container) health() (compose.Healthcheck, []string) {
	own, image := c.Health, c.image.Process.Health
	if len(own.Test) == 0 {
		own.Test = image.Test
	}
	own.Interval, own.Timeout = cmp.Or(own.Interval, image.Interval, healthInterval), cmp.Or(own.Timeout, image.Timeout, healthTimeout)
	own.StartPeriod, own.Retries = cmp.Or(own.StartPeriod, image.StartPeriod), cmp.Or(own.Retries, image.Retries, healthRetries)
	switch {
	case len(own.Test) < 2:
		return own, nil
	case own.Test[0] == "CMD-SHELL":
		return own, []string{"/bin/sh", "-c", strings.Join(own.Test[1:], " ")}
	}
	return own, own.Test[1:]
}

// command returns a command as Docker would run it in the container.
func (c *container) command(argv []string) Command {
	return Command{Argv: argv, User: c.user(), Dir: cmp.Or(c.Workdir, c.image.Workdir, "/")}
}

// startup is one container on its way up in one sandbox.
type startup struct {
	*container
	cell *Cell
	// reached has a channel for each condition, which is closed when it is met.
	reached map[compose.Condition]chan struct{}
	// awaited says that another container waits for this one to complete.
	awaited bool
}

func (u *startup) String() string {
	if u.isMain() && u.Entrypoint == nil && slices.Equal(u.Command, compose.KeepAlive) {
		return "the image's ENTRYPOINT"
	}
	return "service " + u.Name
}

// startContainers does what "docker compose up --wait" does, and then waits for the containers to settle.
// Until then they have the network that is given, which may be nil. Main's processes run in the cell main.
func (s *Sandbox) startContainers(ctx context.Context, main *Cell, network *Network) (err error) {
	startups := map[string]*startup{}
	var daemons []*startup
	var fetching downloads
	network = fetching.watch(network)
	_, _ = network.trouble() // That was the build's.
	defer func() {
		// A start script often goes on after a download has failed, and every policy would then fail.
		var outage error
		if s.startDenials, outage = network.trouble(); err == nil && outage != nil {
			err = fmt.Errorf("starting the services: %w", outage)
		}
	}()
	for _, c := range s.from.containers {
		u := &startup{container: c, cell: main, reached: map[compose.Condition]chan struct{}{}}
		for _, condition := range []compose.Condition{compose.Started, compose.Healthy, compose.Completed} {
			u.reached[condition] = make(chan struct{})
		}
		startups[c.Name] = u
		u.awaited = slices.ContainsFunc(s.from.containers, func(other *container) bool { return other.DependsOn[c.Name] == compose.Completed })
		if !c.isMain() {
			if u.cell, err = s.Service(ctx, c.Name); err != nil {
				return err
			}
		}
		if c.daemon() != nil {
			daemons = append(daemons, u)
			defer u.cell.forgetNetwork()
			if err := u.cell.Connect(ctx, network); err != nil {
				return fmt.Errorf("%s: %w", u, err)
			}
		}
	}
	limited, cancel := context.WithTimeout(ctx, s.from.env.BuildTimeout)
	defer cancel()
	group, running := errgroup.WithContext(limited)
	for _, u := range startups {
		group.Go(func() error { return u.run(running, startups) })
	}
	if err = group.Wait(); err == nil {
		err = s.settle(limited, daemons, &fetching)
	}
	if broken, ok := errors.AsType[BrokenError](err); ok { // No policy is to blame here.
		return fmt.Errorf("starting the services: %s", broken.Error())
	} else if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("the services did not come up within the build's %s: %s", s.from.env.BuildTimeout, err.Error())
	}
	return err
}

// forgetNetwork undoes Connect.
func (c *Cell) forgetNetwork() {
	c.Disconnect()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.env = nil
}

// run starts the container once its dependencies allow, and takes it through the conditions.
func (u *startup) run(ctx context.Context, all map[string]*startup) error {
	for name, condition := range u.DependsOn {
		if _, check := all[name].health(); condition == compose.Healthy && check == nil {
			return fmt.Errorf("service %s waits for %s to be healthy, but that has no health check", u.Name, name)
		}
		select {
		case <-all[name].reached[condition]:
		case <-ctx.Done():
			return fmt.Errorf("service %s waits for %s: %w", u.Name, name, ctx.Err())
		}
	}
	if argv := u.daemon(); argv != nil {
		command := u.cell.resolve(u.command(argv))
		command.Daemon = &wire.Daemon{Restart: u.Restart, OpenStdin: u.OpenStdin, Alone: true}
		if u.isMain() {
			command.Daemon = &wire.Daemon{OpenStdin: u.OpenStdin, KeepAlive: compose.KeepAlive}
			command.Env = append(command.Env, u.cell.sandbox.from.env.EntrypointEnv...)
		}
		if _, err := u.cell.sandbox.exchange(ctx, exchange{request: wire.Request{Cell: u.cell.name, Start: command}}); err != nil {
			return fmt.Errorf("%s: %w", u, err)
		}
	}
	close(u.reached[compose.Started])
	if err := u.awaitHealth(ctx); err != nil {
		return err
	}
	close(u.reached[compose.Healthy])
	for u.awaited {
		activity, err := u.look(ctx)
		if err != nil {
			return err
		} else if activity.Ended {
			break
		}
		time.Sleep(pollInterval)
	}
	close(u.reached[compose.Completed])
	return nil
}

// look returns what the container is doing, or an error if its first process has failed, or was to serve ports and has ended.
func (u *startup) look(ctx context.Context) (wire.Activity, error) {
	if u.daemon() == nil {
		return wire.Activity{Ended: true}, nil
	}
	a, err := u.cell.sandbox.exchange(ctx, exchange{request: wire.Request{Cell: u.cell.name, Activity: &wire.Activity{}}})
	if err != nil || a.Activity == nil {
		return wire.Activity{}, fmt.Errorf("%s: %w", u, cmp.Or(err, errors.New("the guest did not answer")))
	}
	activity := *a.Activity
	isServer := len(u.Ports) > 0 && !u.awaited && !u.isMain()
	if activity.Ended && (activity.ExitCode != 0 || isServer) || activity.Failures >= maxFailures {
		return activity, fmt.Errorf("%s (%.80s) ended with exit code %d: %s", u, strings.Join(u.daemon(), " "), activity.ExitCode, outputOf(activity))
	}
	activity.Ports = slices.DeleteFunc(activity.Ports, func(port int) bool { return port == policyPort })
	return activity, nil
}

func outputOf(activity wire.Activity) string {
	return strings.TrimSpace(Output{head: activity.Output}.Text())
}

// awaitHealth tries the health check until it passes. It allows the time that Docker would, but tries more
// often, and does not count time in which the container was busy, as it may be short of a CPU.
func (u *startup) awaitHealth(ctx context.Context) error {
	check, argv := u.health()
	if argv == nil || u.awaited {
		return nil
	}
	command := u.command(argv)
	command.Timeout = check.Timeout
	left, pause := check.StartPeriod+time.Duration(check.Retries)*check.Interval, pollInterval
	for tries := 1; ; tries++ {
		began := time.Now()
		failure := u.cell.mustExec(ctx, command)
		if failure == nil {
			return nil
		}
		time.Sleep(pause)
		pause = min(2*pause, 500*time.Millisecond)
		activity, err := u.look(ctx)
		if err != nil && ctx.Err() == nil {
			return err
		}
		if !activity.Running {
			left -= time.Since(began)
		}
		if left < 0 && tries >= check.Retries || err != nil || activity.Ended && !u.isMain() {
			return fmt.Errorf("the health check of service %s (%.80s) failed: %w; the service's output: %s", u.Name, strings.Join(argv, " "), failure, outputOf(activity))
		}
	}
}

// firstStart is what the containers of a snapshot came to when they were first started.
type firstStart struct {
	mu sync.Mutex
	// ends is nil until then.
	ends map[string]*wire.Activity
}

func (f *firstStart) load() map[string]*wire.Activity {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ends
}

func (f *firstStart) store(ends map[string]*wire.Activity) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ends == nil {
		f.ends = ends
	}
}

// HasServices reports whether the task may start processes of its own, or write files, before the policy acts.
func (s *Snapshot) HasServices() bool { return len(s.env.Start) > 0 || s.hasDaemons() || s.hasTmpfs() }

func (s *Snapshot) hasDaemons() bool {
	return slices.ContainsFunc(s.containers, func(c *container) bool { return c.daemon() != nil })
}

func (s *Snapshot) hasHealthcheck() bool {
	return slices.ContainsFunc(s.containers, func(c *container) bool { _, argv := c.health(); return argv != nil })
}

func (s *Snapshot) hasTmpfs() bool {
	return len(s.containers) > 0 && slices.ContainsFunc(s.containers[0].Mounts, func(m compose.Mount) bool { return m.Kind == compose.Tmpfs })
}
