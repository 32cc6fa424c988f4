package runner

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/reprise/reprise/datasets/compose"
	"github.com/reprise/reprise/runner/internal/wire"
)

// Cell is a group of a sandbox's processes that have the same privileges and see the same mounts. It
// is what keeps the policy from the verifier: all cells share the disk, the loopback interface and the
// limits, but each has folders that only it can see, and its own way out to the network.
//
// A Cell is safe for concurrent use. Its commands run at the same time, except that the steps of its
// one shell take turns. The Sandbox opens each cell once and owns it, so there is nothing to close.
type Cell struct {
	sandbox *Sandbox
	name    string
	user    string

	// shellTurn is held for the length of a step, and hasShell says that there has been one.
	shellTurn *semaphore.Weighted
	hasShell  atomic.Bool
	// shellBegun says that the guest knows the shell's user, folder and variables.
	shellBegun atomic.Bool

	mu sync.Mutex
	// env holds the environment variables of the cell's Network, and disconnect cuts it.
	env        []string
	disconnect func()
}

const (
	policyCell   = "policy"
	verifierCell = "verifier"
	userCodeCell = "usercode"
)

// Policy returns the cell in which a policy acts. From it no other cell's processes can be seen.
func (s *Sandbox) Policy(ctx context.Context) (*Cell, error) {
	cell := s.from.env.policyCell()
	if s.from.env.UserCode {
		cell.Anchored = s.from.programDirs()
	}
	return s.open(ctx, policyCell, cell)
}

// Verifier returns a cell with an empty RewardDir of its own, and in an Interactive environment an
// empty TestsDir too. It sees the policy's processes. It takes no Shell or Start, and each Exec is as
// Verify under the strictest rules. The environment must have no Warm.
func (s *Sandbox) Verifier(ctx context.Context) (*Cell, error) {
	private := []string{RewardDir, wire.HostLogsDir}
	if s.from.env.Interactive {
		private = append(private, TestsDir)
	}
	return s.open(ctx, verifierCell, wire.Cell{Private: private, Verifier: true})
}

// UserCode returns the cell for the user's tools and simulated user, in an environment that has UserCode. It shares
// the disk with the policy, which cannot see its processes. Its programs and libraries are the image's, whatever the
// policy does to them, and the whole image is at ImageDir.
func (s *Sandbox) UserCode(ctx context.Context) (*Cell, error) {
	return s.open(ctx, userCodeCell, wire.Cell{Nested: true, Pristine: append(s.from.programDirs(), "/etc/ld.so.cache")})
}

// programDirs returns the systemDirs, and those on the image's PATH with their libraries, unless they are in the workdir.
func (s *Snapshot) programDirs() []string {
	dirs := slices.Clone(systemDirs)
	for _, pair := range s.spec.Image.Env {
		list, isPath := strings.CutPrefix(pair, "PATH=")
		for dir := range strings.SplitSeq(list, ":") {
			dir = path.Clean(dir)
			if isPath && path.IsAbs(dir) && path.Base(dir) == "bin" && (s.env.Workdir == "/" || !strings.HasPrefix(dir, s.env.Workdir+"/")) {
				dirs = append(dirs, dir, path.Join(dir, "../lib"))
			}
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// Inspector returns a cell for moving files, which has none of the policy's restrictions and which
// the policy cannot reach.
func (s *Sandbox) Inspector(ctx context.Context) (*Cell, error) {
	return s.open(ctx, "inspector", wire.Cell{})
}

// privateDir returns a cell's own folder, which is on no disk.
func privateDir(cell string) string {
	switch cell {
	case verifierCell:
		return wire.VerifierDir
	case userCodeCell: // PrivateDir itself would cover ImageDir.
		return wire.PrivateDir + "/" + cell
	}
	return wire.PrivateDir
}

// open returns the cell of that name, and starts it at the first call.
func (s *Sandbox) open(ctx context.Context, name string, config wire.Cell) (*Cell, error) {
	if cell := s.opened(name); cell != nil {
		return cell, nil
	}
	config.Private = append(config.Private, privateDir(name))
	if len(config.Pinned) > 0 { // It is not in policyCell, which is part of the key of every stored checkpoint.
		config.Pinned = append(config.Pinned, wire.AgentLogsDir)
	}
	// Two callers may both get here. The guest starts the cell only once.
	if _, err := s.exchange(ctx, exchange{request: wire.Request{Cell: name, Open: &config}}); err != nil {
		return nil, err
	}
	cell := &Cell{sandbox: s, name: name, user: s.from.imageUser(), shellTurn: semaphore.NewWeighted(1), disconnect: func() {}}
	if name == policyCell {
		cell.user = cmp.Or(s.from.env.User, cell.user)
	} else if service := s.from.container(name); service != nil {
		cell.user = service.user()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cells[name] = cmp.Or(s.cells[name], cell)
	return s.cells[name], nil
}

// opened returns nil for a cell that is not open.
func (s *Sandbox) opened(name string) *Cell {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cells[name]
}

// Exec is Start and Wait in one request, with the output kept in the Result. What the command leaves
// in the background lives on as a service, unless it timed out or the context ended while it ran. A
// program that is missing gives exit code 127.
func (c *Cell) Exec(ctx context.Context, command Command) (Result, error) {
	command.Terminal = false
	return c.sandbox.run(ctx, command.Timeout, wire.Request{Cell: c.name, Exec: c.resolve(command)})
}

// HasJobs reports whether any process that a step of the policy's shell started is still running.
func (c *Cell) HasJobs(ctx context.Context) (bool, error) {
	a, err := c.sandbox.exchange(ctx, exchange{request: wire.Request{Cell: c.name, Volatile: &wire.Volatile{Jobs: true}}})
	return a.Volatile != "", err
}

// Variables returns the names of the environment variables that a command with env gets.
func (c *Cell) Variables(env []string) (names []string) {
	for _, pair := range c.resolve(Command{Env: env}).Env {
		name, _, _ := strings.Cut(pair, "=")
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (c *Cell) resolve(command Command) *wire.Command {
	c.mu.Lock()
	defer c.mu.Unlock()
	from := c.sandbox.from
	env, dir := slices.Concat(from.spec.Image.Env, from.env.Env, from.env.Granted[compose.Main]), from.env.Workdir
	if service := from.container(c.name); service != nil {
		env, dir = slices.Concat(service.image.Env, service.Env, from.env.Granted[service.Name]), service.command(nil).Dir
	}
	return &wire.Command{
		Argv: command.Argv, Stdin: command.Stdin, Split: command.Split, Terminal: command.Terminal,
		Env:       slices.Concat(env, withoutProxy(c.env, from.localNames), command.Env),
		Dir:       cmp.Or(command.Dir, dir),
		User:      cmp.Or(command.User, c.user),
		MaxOutput: cmp.Or(command.MaxOutput, defaultMaxOutput),
	}
}

// Put unpacks a tar into dir.
func (c *Cell) Put(ctx context.Context, dir string, archive io.Reader) error {
	return c.put(ctx, wire.Put{Dir: dir}, archive)
}

// Replace is Put into a folder that is emptied first.
func (c *Cell) Replace(ctx context.Context, dir string, archive io.Reader) error {
	return c.put(ctx, wire.Put{Dir: dir, Clear: dir}, archive)
}

func (c *Cell) put(ctx context.Context, put wire.Put, archive io.Reader) error {
	_, err := c.sandbox.exchange(ctx, exchange{request: wire.Request{Cell: c.name, Put: &put}, upload: archive})
	return err
}

// Get writes a file or folder as a tar, under the last element of its path. Links are not followed.
// The error is fs.ErrNotExist if there is none.
func (c *Cell) Get(ctx context.Context, name string, archive io.Writer) error {
	limited := &limitedWriter{archive, 2*c.sandbox.from.spec.Limits.Disk + 1<<30, errSwollen}
	return c.sandbox.download(ctx, wire.Request{Cell: c.name, Get: &wire.Get{Path: name}}, limited)
}

// ErrTooLarge says that a file is larger than ReadFile was to read.
var ErrTooLarge = errors.New("the file is too large")

// ReadFile returns a regular file of up to about limit bytes, and nil for any other kind of file.
// The error is fs.ErrNotExist if there is none.
func (c *Cell) ReadFile(ctx context.Context, name string, limit int) ([]byte, error) {
	const framing = 4096 // A tar's header and end.
	var packed bytes.Buffer
	if err := c.Get(ctx, name, &limitedWriter{&packed, int64(limit + framing), ErrTooLarge}); err != nil {
		return nil, err
	}
	archive := tar.NewReader(&packed)
	if header, err := archive.Next(); err != nil || header.Typeflag != tar.TypeReg {
		return nil, nil
	}
	return io.ReadAll(archive)
}
