package dockerfile

import (
	"errors"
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
	variables
	index int
	// hasCmd says that the stage has a CMD of its own.
	hasCmd bool
	// at is the Op.Where of the current instruction.
	at string
}

func (s *stagePlanner) plan(command instructions.Command) error {
	switch c := command.(type) {
	case *instructions.ArgCommand:
		pairs, err := s.declare(c, s.environment())
		s.args, s.overrides = set(s.args, pairs...), set(s.overrides, pairs...)
		return err
	case *instructions.LabelCommand, *instructions.VolumeCommand, *instructions.StopSignalCommand:
		return nil
	case instructions.SupportsSingleWordExpansion:
		if err := c.Expand(expander(s.lex, s.environment())); err != nil {
			return err
		}
	}
	switch c := command.(type) {
	case *instructions.EnvCommand:
		for _, pair := range c.Env {
			s.Settings.Env = set(s.Settings.Env, pair.String())
			s.overrides = slices.DeleteFunc(slices.Clone(s.overrides), func(arg string) bool { return strings.HasPrefix(arg, pair.Key+"=") })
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
		return s.add(c)
	}
	return s.describeProcess(command)
}

// environment returns the variables that an instruction sees.
func (s *stagePlanner) environment() []string {
	return set(s.args, slices.Concat(s.Settings.Env, s.overrides)...)
}

func (s *stagePlanner) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.Settings.Workdir, name)
}

func (s *stagePlanner) run(c *instructions.RunCommand) error {
	if len(c.CmdLine) == 0 {
		return errors.New("there is no command")
	}
	run := &Run{Argv: c.CmdLine, Env: s.environment(), Workdir: s.absolute("."), User: s.Settings.User}
	run.Offline = instructions.GetNetwork(c) == instructions.NetworkNone
	for _, m := range instructions.GetMounts(c) {
		mount, err := s.mount(m)
		if err != nil {
			return err
		} else if mount != nil {
			run.Mounts = append(run.Mounts, mount)
		}
	}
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
	if err := files.ExpandRaw(expander(raw, s.environment())); err != nil {
		return err
	}
	c.sources, c.texts, c.dest = files.SourcePaths, files.SourceContents, s.absolute(files.DestPath)
	c.intoFolder = strings.HasSuffix(files.DestPath, "/") || path.Base(files.DestPath) == "."
	if _, err := parseMode(c.chmod); err != nil {
		return err
	}
	if from != "" {
		c.From, err = s.copySource(from, s.index)
	} else if c.From == nil {
		err = c.takeContext(s.context)
	}
	s.Ops = append(s.Ops, Op{Where: s.at, Copy: c})
	return err
}
