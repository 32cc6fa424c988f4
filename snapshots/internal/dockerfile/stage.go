package dockerfile

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

// runScript runs its first argument as a program, which needs a file for the sake of its "#!".
const runScript = `f=/tmp/.heredoc.$$; printf %s "$1" >$f && chmod 700 $f && $f; s=$?; rm -f $f; exit $s`

// stagePlanner follows the instructions of one stage.
type stagePlanner struct {
	*planner
	*Stage
	index int
	args  []string
	// at is the Op.Where of the current instruction.
	at string
}

func (s *stagePlanner) plan(command instructions.Command) error {
	switch c := command.(type) {
	case *instructions.ArgCommand:
		args, err := s.declare(s.args, c, s.Settings.Env)
		s.args = args
		return err
	case *instructions.LabelCommand, *instructions.VolumeCommand, *instructions.StopSignalCommand:
		return nil
	case instructions.SupportsSingleWordExpansion:
		if err := c.Expand(expander(s.lex, s.args, s.Settings.Env)); err != nil {
			return err
		}
	}
	switch c := command.(type) {
	case *instructions.EnvCommand:
		for _, pair := range c.Env {
			s.Settings.Env = set(s.Settings.Env, pair.String())
		}
	case *instructions.UserCommand:
		s.Settings.User = c.User
	case *instructions.ShellCommand:
		s.Settings.Shell = c.Shell
	case *instructions.WorkdirCommand:
		s.Settings.Workdir = s.absolute(c.Path)
		s.Ops = append(s.Ops, Op{Where: s.at, Copy: &Copy{dest: s.Settings.Workdir, intoFolder: true, chown: s.Settings.User}})
	case *instructions.RunCommand:
		return s.run(c)
	case *instructions.CopyCommand:
		return s.copy(c.SourcesAndDest, c.From, &Copy{chown: c.Chown, chmod: c.Chmod})
	case *instructions.AddCommand:
		for _, source := range c.SourcePaths {
			if strings.Contains(source, "://") || strings.HasPrefix(source, "git@") {
				return fmt.Errorf("a URL (%s) is not supported; fetch it with RUN, or put the file beside the Dockerfile", source)
			}
		}
		return s.copy(c.SourcesAndDest, "", &Copy{chown: c.Chown, chmod: c.Chmod, unpack: true})
	}
	return nil
}

func (s *stagePlanner) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.Settings.Workdir, name)
}

func (s *stagePlanner) run(c *instructions.RunCommand) error {
	if network := instructions.GetNetwork(c); network != instructions.NetworkDefault {
		return fmt.Errorf("--network=%s is not supported; a build reaches the hosts that --allow-build names", network)
	}
	for _, mount := range instructions.GetMounts(c) {
		if mount.Type != instructions.MountTypeCache {
			return fmt.Errorf("--mount=type=%s is not supported", mount.Type)
		} else if mount.From != "" {
			return errors.New("--mount with from= is not supported")
		}
	}
	if len(c.CmdLine) == 0 {
		return errors.New("there is no command")
	}
	run := &Run{Argv: c.CmdLine, Env: set(s.args, s.Settings.Env...), Workdir: s.absolute("."), User: s.Settings.User}
	if c.PrependShell {
		run.Argv = s.shellCommand(strings.Join(c.CmdLine, " "), c.Files)
	}
	s.Ops = append(s.Ops, Op{Where: s.at, Run: run})
	return nil
}

// shellCommand gives heredocs to the shell as they were written, unless one is the whole command.
func (s *stagePlanner) shellCommand(line string, heredocs []instructions.ShellInlineFile) []string {
	if whole, _ := parser.ParseHeredoc(line); whole != nil && len(heredocs) == 1 {
		if line = heredocs[0].Data; heredocs[0].Chomp {
			line = parser.ChompHeredocContent(line)
		}
		if strings.HasPrefix(line, "#!") {
			return []string{"/bin/sh", "-c", runScript, "sh", line}
		}
	} else {
		for _, heredoc := range heredocs {
			line += "\n" + heredoc.Data + heredoc.Name
		}
	}
	if len(s.Settings.Shell) == 0 {
		return []string{"/bin/sh", "-c", line}
	}
	return append(slices.Clone(s.Settings.Shell), line)
}

func (s *stagePlanner) copy(files instructions.SourcesAndDest, from string, c *Copy) (err error) {
	raw := shell.NewLex('\\')
	raw.SkipProcessQuotes = true
	if err := files.ExpandRaw(expander(raw, s.args, s.Settings.Env)); err != nil {
		return err
	}
	c.sources, c.texts, c.dest = files.SourcePaths, files.SourceContents, s.absolute(files.DestPath)
	c.intoFolder = strings.HasSuffix(files.DestPath, "/") || path.Base(files.DestPath) == "."
	if _, err := parseMode(c.chmod); err != nil {
		return err
	}
	if from != "" {
		c.From, err = s.copySource(from, s.index)
	} else {
		err = c.takeContext(s.context)
	}
	s.Ops = append(s.Ops, Op{Where: s.at, Copy: c})
	return err
}
