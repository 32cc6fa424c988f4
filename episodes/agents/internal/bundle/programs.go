package bundle

import (
	"bufio"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	nodeShebang   = regexp.MustCompile(`^#!.*[/ ]node(js)?\b`)
	pythonShebang = regexp.MustCompile(`^#!.*[/ ]python[\d.]*\b`)
)

// match returns the name of the one file that a pattern matches.
func (t *tree) match(pattern string) (string, error) {
	names, err := fs.Glob(os.DirFS(t.root), filepath.Clean(pattern))
	if err == nil && len(names) != 1 {
		err = fmt.Errorf("%s matches %d of the agent's files, and must match one", pattern, len(names))
	}
	if err != nil {
		return "", err
	}
	return names[0], nil
}

// addProgram makes bin/name start a file of the tree, with the interpreter or the libraries that it needs.
func (t *tree) addProgram(ctx context.Context, name, target string) error {
	entry := filepath.Join(binDir, name)
	if _, err := os.Lstat(t.path(entry)); err == nil {
		return fmt.Errorf("the agent's files have a %s already; choose another name", entry)
	}
	file, err := os.Open(t.path(target))
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	firstLine, _ := bufio.NewReader(file).ReadSlice('\n') // A part of the line will do.
	interpreter, runtime := "node", Node
	switch ext := filepath.Ext(target); {
	case pythonShebang.Match(firstLine) || ext == ".py":
		interpreter, runtime = "python3", Python
	case nodeShebang.Match(firstLine) || slices.Contains([]string{".js", ".mjs", ".cjs"}, ext):
	default:
		return t.addExecutable(entry, target)
	}
	if err := t.addRuntime(ctx, runtime); err != nil {
		return err
	}
	return t.addScript(entry, t.mounted(filepath.Join(binDir, interpreter)), t.mounted(target))
}

// addExecutable makes entry start target, with some arguments before the caller's.
func (t *tree) addExecutable(entry, target string, arguments ...string) error {
	if err := os.Chmod(t.path(target), 0o755); err != nil {
		return err
	}
	if loader := readLinkage(t.path(target)).loader; loader != "" {
		t.launched = append(t.launched, target)
		return writeLauncher(t.path(entry), loader, t.mounted(libraryDir), append([]string{t.mounted(target)}, arguments...))
	}
	if len(arguments) > 0 {
		return t.addScript(entry, append([]string{t.mounted(target)}, arguments...)...)
	}
	return t.addLink(entry, target)
}

func (t *tree) addScript(entry string, argv ...string) error {
	script := "#!/bin/sh\nexec"
	for _, word := range argv {
		script += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return os.WriteFile(t.path(entry), []byte(script+" \"$@\"\n"), 0o755)
}

func (t *tree) addLink(entry, target string) error {
	relative, err := filepath.Rel(filepath.Dir(entry), target)
	if err != nil {
		return err
	}
	return os.Symlink(relative, t.path(entry))
}
