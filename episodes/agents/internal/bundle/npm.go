package bundle

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const modulesDir = "node_modules"

// addNPM installs packages, and adds the programs that they declare to programs.
func (t *tree) addNPM(ctx context.Context, packages []string, programs map[string]string) error {
	if len(packages) == 0 {
		return nil
	}
	// npm builds a dependency from git even with --ignore-scripts, so it is given no git.
	args := []string{
		"install", "--prefix", t.root, "--global=false", "--ignore-scripts", "--git=false", "--no-save", "--no-package-lock",
		"--no-bin-links", "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error", "--",
	}
	if _, err := run(ctx, "npm", append(args, packages...)...); err != nil {
		return err
	}
	// This file has the registry's address, which may hold a password.
	if err := os.RemoveAll(t.path(modulesDir, ".package-lock.json")); err != nil {
		return err
	}
	for _, spec := range packages {
		name, _, _ := strings.Cut(spec[1:], "@")
		if err := t.declaredPrograms(filepath.Join(modulesDir, spec[:1]+name), programs); err != nil {
			return fmt.Errorf("the package %s: %w", spec, err)
		}
	}
	return nil
}

func (t *tree) declaredPrograms(dir string, programs map[string]string) error {
	data, err := os.ReadFile(t.path(dir, "package.json"))
	if err != nil {
		return err
	}
	var manifest struct{ Bin any }
	if err := json.Unmarshal(data, &manifest); err != nil {
		return err
	}
	declared, ok := manifest.Bin.(map[string]any)
	if !ok {
		declared = map[string]any{dir: manifest.Bin}
	}
	for name, value := range declared {
		file, _ := value.(string)
		// A program that only an install script would have made is left out.
		if info, err := os.Stat(t.path(dir, file)); err == nil && filepath.IsLocal(file) && info.Mode().IsRegular() {
			programs[filepath.Base(name)] = filepath.Join(dir, file)
		}
	}
	return nil
}

// addNode adds the host's node as bin/node.
func (t *tree) addNode(ctx context.Context) error {
	out, err := run(ctx, "node", "--print", "process.execPath")
	if err != nil {
		return err
	}
	name := filepath.Join(runtimeDir, "node")
	if err := t.addHostFile(name, strings.TrimSpace(string(out))); err != nil {
		return err
	}
	return t.addExecutable(filepath.Join(binDir, "node"), name)
}
