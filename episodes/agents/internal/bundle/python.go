package bundle

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	packagesDir = "site-packages"
	pythonDir   = runtimeDir + "/python"
)

//go:embed probe.py
var probe string

// unusedModules are the parts of the standard library's folder that stay behind.
var unusedModules = []string{
	"__pycache__", "site-packages", "dist-packages", "sitecustomize.py", "test", "idlelib", "tkinter", "turtledemo", "ensurepip",
}

// addPyPI installs packages from wheels, and adds their scripts to programs.
func (t *tree) addPyPI(ctx context.Context, packages []string, programs map[string]string) error {
	if len(packages) == 0 {
		return nil
	}
	// Unlike -I, these flags leave the user's own pip in reach. They keep the working folder's modules out.
	args := []string{
		"-c", "import runpy, sys; del sys.path[0]; runpy.run_module('pip', run_name='__main__', alter_sys=True)",
		"install", "--only-binary=:all:", "--no-compile", "--no-user", "--no-input", "--quiet", "--disable-pip-version-check",
		"--no-warn-conflicts", "--target", t.path(packagesDir), "--",
	}
	if _, err := run(ctx, "python3", append(args, packages...)...); err != nil {
		return err
	}
	scripts, _ := os.ReadDir(t.path(packagesDir, "bin")) // There may be none.
	for _, script := range scripts {
		if script.Type().IsRegular() {
			programs[script.Name()] = filepath.Join(packagesDir, "bin", script.Name())
		}
	}
	return t.addRuntime(ctx, Python)
}

// addPython adds the host's python3, with its standard library, as bin/python3.
func (t *tree) addPython(ctx context.Context) error {
	out, err := run(ctx, "python3", "-I", "-c", probe)
	if err != nil {
		return err
	}
	var host struct{ Executable, Library, Place string }
	if err := json.Unmarshal(out, &host); err != nil {
		return fmt.Errorf("asking python3 where it is: %w", err)
	}
	library := filepath.Join(pythonDir, host.Place)
	if err := t.addStandardLibrary(library, host.Library); err != nil {
		return err
	}
	hook := fmt.Sprintf("import site\n\nsite.addsitedir(%q)\n", t.mounted(packagesDir))
	if err := os.WriteFile(t.path(library, "sitecustomize.py"), []byte(hook), 0o644); err != nil {
		return err
	}
	// Python finds its library from where it was started, so the launcher lies beside it.
	launcher, interpreter := filepath.Join(pythonDir, "bin/python3"), filepath.Join(pythonDir, "bin/interpreter")
	if err := t.addHostFile(interpreter, host.Executable); err != nil {
		return err
	}
	// The task's PYTHONPATH and PYTHONHOME are for the commands that the agent runs. -E and -s keep them from the agent.
	if err := t.addExecutable(launcher, interpreter, "-Es"); err != nil {
		return err
	}
	return t.addLink(filepath.Join(binDir, "python3"), launcher)
}

func (t *tree) addStandardLibrary(name, source string) error {
	return fs.WalkDir(os.DirFS(source), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		base := entry.Name()
		unused := slices.Contains(unusedModules, base) || strings.HasPrefix(base, "config-") || strings.HasPrefix(base, "_tkinter")
		if unused && entry.IsDir() {
			return fs.SkipDir
		}
		if info, err := os.Stat(filepath.Join(source, path)); unused || err != nil || !info.Mode().IsRegular() {
			return nil
		}
		return t.addHostFile(filepath.Join(name, path), filepath.Join(source, path))
	})
}

// compilePython writes the byte code that Python cannot write to a read-only mount. It holds no
// time and is not checked against its source, so it stays valid whatever times the files are given.
func (t *tree) compilePython(ctx context.Context) error {
	if !t.hasRuntime[Python] {
		return nil
	}
	out, err := run(ctx, "python3", "-I", "-W", "ignore", "-m", "compileall", "-q", "-f", "-j", "0",
		"--invalidation-mode", "unchecked-hash", "-s", t.root, "-p", t.mount, t.root)
	// Packages hold templates and Python 2 files that do not compile, and that are never imported.
	if _, exited := errors.AsType[*exec.ExitError](err); exited && strings.Contains(string(out), "SyntaxError") {
		return nil
	}
	return err
}
