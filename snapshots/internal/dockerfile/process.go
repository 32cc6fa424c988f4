package dockerfile

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
)

// Process is what an image says about the first process of its containers.
type Process struct {
	Entrypoint, Cmd []string
	// Ports are the TCP ports that it exposes.
	Ports  []int
	Health Healthcheck
}

// Healthcheck is Docker's. Test is empty, or starts with "NONE", "CMD" or "CMD-SHELL". Zeros stand for Docker's defaults.
type Healthcheck struct {
	Test                           []string
	Interval, Timeout, StartPeriod time.Duration
	Retries                        int
}

// Expose adds a port such as "80" or "80/tcp". It passes over ranges and other protocols.
func (p *Process) Expose(port string) {
	if number, err := strconv.Atoi(strings.TrimSuffix(port, "/tcp")); err == nil && !slices.Contains(p.Ports, number) {
		p.Ports = append(slices.Clone(p.Ports), number)
		slices.Sort(p.Ports)
	}
}

// describeProcess follows the instructions that set the stage's Process, and passes over the rest.
func (s *stagePlanner) describeProcess(command instructions.Command) error {
	process := &s.Settings.Process
	switch c := command.(type) {
	case *instructions.CmdCommand:
		process.Cmd, s.hasCmd = s.argv(c.ShellDependantCmdLine), true
	case *instructions.EntrypointCommand:
		process.Entrypoint = s.argv(c.ShellDependantCmdLine)
		if !s.hasCmd { // An inherited one was meant for another entrypoint.
			process.Cmd = nil
		}
	case *instructions.HealthCheckCommand:
		h := c.Health
		process.Health = Healthcheck{Test: h.Test, Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, Retries: h.Retries}
	case *instructions.ExposeCommand:
		for _, port := range c.Ports {
			port, err := expander(s.lex, s.environment())(port)
			if err != nil {
				return err
			}
			process.Expose(port)
		}
	}
	return nil
}

func (s *stagePlanner) argv(line instructions.ShellDependantCmdLine) []string {
	if line.PrependShell {
		return s.shellCommand(strings.Join(line.CmdLine, " "), line.Files)
	}
	return line.CmdLine
}
