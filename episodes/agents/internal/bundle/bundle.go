// Package bundle gathers a program, its interpreter and its shared libraries into a tree that runs
// in any Linux image of the host's architecture. It never runs the program.
//
//	bin/            what a command may start: python3, node, and the packages' programs
//	node_modules/   the npm packages
//	site-packages/  the PyPI packages
//	.runtime/       the host's interpreters and shared libraries
//
// Local files lie at the top. The packages' and the user's files keep their bytes.
package bundle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// The interpreters that can come along.
const (
	Python = "python"
	Node   = "node"
)

const (
	binDir     = "bin"
	runtimeDir = ".runtime"
	// maxToolOutput is how much of the end of a failed tool's output an error shows.
	maxToolOutput = 2000
)

// Contents says what goes into a tree.
type Contents struct {
	// Mount is the absolute path at which the tree will be used.
	Mount     string
	NPM, PyPI []string
	// Local is a file or a folder, which must still have LocalDigest.
	Local, LocalDigest string
	Runtimes           []string
	// Programs maps names in bin to patterns that match one file of the tree.
	Programs map[string]string
}

// tree is a bundle that is being built. Names in it are relative to its root.
type tree struct {
	root, mount string
	// origins holds, by name, the host's path of each file of an interpreter. Its libraries are sought from there.
	origins map[string]string
	// launched names the dynamically linked programs that have a launcher.
	launched []string
	// hasRuntime holds the interpreters that have been added.
	hasRuntime map[string]bool
}

// Build makes the folder root, and fills it.
func Build(ctx context.Context, root string, c Contents) error {
	t := &tree{root: root, mount: c.Mount, origins: map[string]string{}, hasRuntime: map[string]bool{}}
	if err := os.MkdirAll(t.path(binDir), 0o755); err != nil {
		return err
	}
	programs := map[string]string{}
	if err := t.addNPM(ctx, c.NPM, programs); err != nil {
		return err
	}
	if err := t.addPyPI(ctx, c.PyPI, programs); err != nil {
		return err
	}
	if err := t.addLocal(c.Local, c.LocalDigest); err != nil {
		return err
	}
	for name, pattern := range c.Programs {
		var err error
		if programs[name], err = t.match(pattern); err != nil {
			return fmt.Errorf("programs: %s: %w", name, err)
		}
	}
	for _, name := range c.Runtimes {
		if err := t.addRuntime(ctx, name); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		if err := t.addProgram(ctx, name, programs[name]); err != nil {
			return fmt.Errorf("the program %s: %w", name, err)
		}
	}
	if err := t.compilePython(ctx); err != nil {
		return err
	}
	return t.addLibraries(ctx)
}

// path is where a name lies on the host, and mounted is where it will lie in a sandbox.
func (t *tree) path(name ...string) string { return filepath.Join(t.root, filepath.Join(name...)) }
func (t *tree) mounted(name string) string { return filepath.Join(t.mount, name) }

func (t *tree) addRuntime(ctx context.Context, name string) error {
	if t.hasRuntime[name] {
		return nil
	}
	t.hasRuntime[name] = true
	if name == Python {
		return t.addPython(ctx)
	}
	return t.addNode(ctx)
}

// run runs one of the host's tools, and returns its standard output.
func run(ctx context.Context, tool string, args ...string) ([]byte, error) {
	command := exec.CommandContext(ctx, tool, args...)
	var stderr bytes.Buffer
	command.Stderr, command.WaitDelay = &stderr, time.Second
	out, err := command.Output()
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.Is(err, exec.ErrNotFound):
		return nil, fmt.Errorf("it needs %s, which is not on this host's PATH", tool)
	case err != nil:
		text := strings.TrimSpace(stderr.String())
		return out, fmt.Errorf("%s failed: %w\n%s", tool, err, text[max(0, len(text)-maxToolOutput):])
	}
	return out, nil
}
