package dockerfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

// Settings are what an image says about the processes in it.
type Settings struct {
	Env           []string
	User, Workdir string
	Shell         []string
	Process       Process
}

// Source names a Dockerfile, and says how to build it.
type Source struct {
	// Context is the folder that COPY takes files from.
	Context string
	// File is the Dockerfile's path, and is Context/Dockerfile if empty. Inline, if set, is its text.
	File, Inline string
	// Target names the stage to build, if that is not the last.
	Target string
	// Args replace the defaults of ARG.
	Args map[string]string
}

// Stage is an image: one that exists, or a parent stage with the changes that its Ops make.
type Stage struct {
	// Parent is nil for an image that exists, which is then the one that Options.Image gave for Name.
	Parent   *Stage
	Name     string
	Ops      []Op
	Settings Settings
}

// Op is an instruction that changes files. One of Run, Copy and Download is set.
type Op struct {
	// Where is the file, line and name of the instruction.
	Where    string
	Run      *Run
	Copy     *Copy
	Download *Download
}

// Run is a command for a sandbox.
type Run struct {
	Argv, Env     []string
	Workdir, User string
	// Mounts are in place while it runs. What it writes to them is dropped.
	Mounts []*Copy
	// Offline denies it the build's network.
	Offline bool
}

// Options are what planning needs from outside.
type Options struct {
	// Image looks up an image that FROM or COPY --from names, "scratch" too.
	Image func(name string) (Settings, error)
	// Base, if set, is the name to use in place of the image that the target stage descends from.
	Base string
}

// Plan reads a Dockerfile and returns its target stage. Stages that it does not need are left out.
func Plan(ctx context.Context, source Source, options Options) (*Stage, error) {
	f, err := parse(cmp.Or(source.File, filepath.Join(source.Context, "Dockerfile")), source.Inline)
	if err != nil {
		return nil, err
	}
	p := &planner{file: f, options: options, given: source.Args, lex: shell.NewLex(f.escape), planned: map[int]*Stage{}, stageArgs: map[*Stage]variables{}}
	if p.context, err = scanContext(ctx, source.Context, f.path); err != nil {
		return nil, err
	}
	for _, side := range []string{"BUILD", "TARGET"} {
		p.globals = append(p.globals, side+"OS=linux", side+"ARCH="+runtime.GOARCH, side+"PLATFORM=linux/"+runtime.GOARCH)
	}
	for _, arg := range f.args {
		pairs, err := p.declare(arg, p.globals)
		if err != nil {
			return nil, fmt.Errorf("%s: ARG: %w", f.where(arg.Location()), err)
		}
		p.globals = set(p.globals, pairs...)
	}
	for _, stage := range f.stages {
		if err := p.expandFrom(stage); err != nil {
			return nil, fmt.Errorf("%s: FROM: %w", f.where(stage.Location), err)
		}
	}
	target := len(f.stages) - 1
	if source.Target != "" {
		if target = p.earlier(source.Target, len(f.stages)); target < 0 {
			return nil, fmt.Errorf("%s has no stage named %q", f.path, source.Target)
		}
	}
	if options.Base != "" {
		i := target
		for p.parentOf(i) >= 0 {
			i = p.parentOf(i)
		}
		f.stages[i].BaseName, f.stages[i].Platform = options.Base, ""
	}
	return p.stage(target)
}

type planner struct {
	*file
	options Options
	lex     *shell.Lex
	context *rootfs.FS
	// given are the Source's Args, and globals the ARGs before the first FROM.
	given   map[string]string
	globals []string
	planned map[int]*Stage
	// stageArgs are the ARGs in force at the end of each planned stage.
	stageArgs map[*Stage]variables
}

// variables are a stage's ARGs, as NAME=value.
type variables struct {
	args []string
	// overrides are those that were declared after any ENV of the same name, and so win over it.
	overrides []string
}

// expander substitutes variables. Of two pairs with one name, the later counts.
func expander(lex *shell.Lex, pairs ...[]string) instructions.SingleWordExpander {
	env := shell.EnvsFromSlice(slices.Concat(pairs...))
	return func(word string) (string, error) {
		word, _, err := lex.ProcessWord(word, env)
		if len(word) > maxSize {
			return "", errors.New("a word expands to more than 1 MiB")
		}
		return word, err
	}
}

func (p *planner) expandFrom(stage *instructions.Stage) (err error) {
	expand := expander(p.lex, p.globals)
	if stage.BaseName, err = expand(stage.BaseName); err != nil {
		return err
	} else if stage.BaseName == "" {
		return errors.New("the image's name is empty")
	}
	stage.Platform, err = expand(stage.Platform)
	return err
}

// earlier returns the index of the stage of that name among the first n, or -1.
func (p *planner) earlier(name string, n int) int {
	return slices.IndexFunc(p.stages[:n], func(s *instructions.Stage) bool { return strings.EqualFold(s.Name, name) })
}

func (p *planner) parentOf(i int) int { return p.earlier(p.stages[i].BaseName, i) }

// located is an error that already names its line.
type located struct{ error }

func (l located) Unwrap() error { return l.error }

func locate(where string, err error) error {
	if errors.As(err, &located{}) {
		return err
	}
	return located{fmt.Errorf("%s: %w", where, err)}
}

func (p *planner) stage(i int) (*Stage, error) {
	if stage := p.planned[i]; stage != nil {
		return stage, nil
	}
	parsed := p.stages[i]
	where := p.where(parsed.Location) + ": FROM"
	if own := "linux/" + runtime.GOARCH; parsed.Platform != "" && !strings.HasPrefix(strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(parsed.Platform), own) {
		return nil, locate(where, fmt.Errorf("--platform=%s is not supported on this host, which is %s", parsed.Platform, own))
	}
	parent, err := p.source(parsed.BaseName, i)
	if err != nil {
		return nil, locate(where, err)
	}
	s := &stagePlanner{planner: p, index: i, variables: p.stageArgs[parent], Stage: &Stage{Parent: parent, Settings: parent.Settings}}
	for _, command := range parsed.Commands {
		s.at = p.where(command.Location()) + ": " + strings.ToUpper(command.Name())
		if err := s.plan(command); err != nil {
			return nil, locate(s.at, err)
		}
	}
	p.planned[i], p.stageArgs[s.Stage] = s.Stage, s.variables
	return s.Stage, nil
}

// source plans what a name in stage n stands for: an earlier stage, or else an image.
func (p *planner) source(name string, n int) (*Stage, error) {
	if i := p.earlier(name, n); i >= 0 {
		return p.stage(i)
	}
	settings, err := p.options.Image(name)
	return &Stage{Name: name, Settings: settings}, err
}

// copySource is source for COPY --from, which may also give a stage's number.
func (p *planner) copySource(name string, n int) (*Stage, error) {
	i, err := strconv.Atoi(name)
	if err == nil && i >= 0 && i < n {
		return p.stage(i)
	} else if err == nil || p.earlier(name, len(p.stages)) >= n {
		return nil, fmt.Errorf("--from=%s is not an earlier stage", name)
	}
	return p.source(name, n)
}

// declare returns the pairs that an ARG sets. One without a value takes that from before the first FROM.
func (p *planner) declare(c *instructions.ArgCommand, env []string) (pairs []string, err error) {
	for _, arg := range c.Args {
		value, ok := p.given[arg.Key]
		if !ok && arg.Value != nil {
			if value, err = expander(p.lex, env, pairs)(*arg.Value); err != nil {
				return nil, err
			}
		} else if !ok {
			value, ok = shell.EnvsFromSlice(p.globals).Get(arg.Key)
		}
		if ok || arg.Value != nil {
			pairs = set(pairs, arg.Key+"="+value)
		}
	}
	return pairs, nil
}

// set returns a copy of env with the given pairs, each in the place of any of the same name.
func set(env []string, pairs ...string) []string {
	env = slices.Clone(env)
	for _, pair := range pairs {
		name, _, _ := strings.Cut(pair, "=")
		if i := slices.IndexFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") }); i >= 0 {
			env[i] = pair
		} else {
			env = append(env, pair)
		}
	}
	return env
}
