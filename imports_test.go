package reprise

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/reprise/reprise/"

// layers ranks every top-level folder that holds Go. A folder may import only those after it.
var layers = []string{
	"benchmarks", "deploy", "e2e", // Programs and tests that use the product from outside.
	"cmd", "service", "launch", "results", "workflows", "plan", "episodes", "scoring", "runner", "snapshots", "datasets", "internal",
}

// gates names the only folders that may import each heavy dependency.
var gates = map[string][]string{
	"go.temporal.io/server":                  {"launch/internal/embedded"},
	"github.com/apache/arrow":                {"episodes/store", "datasets", "service"},
	"github.com/firecracker-microvm":         {"runner/firecracker"},
	"github.com/google/go-containerregistry": {"snapshots"},
	"github.com/moby/buildkit":               {"snapshots/internal/dockerfile"},
	"github.com/minio":                       {"internal/blob"},
	"gonum.org":                              {"scoring/stats"},
	module + "runner/container":              {"launch/backends"},
	module + "runner/gvisor":                 {"launch/backends"},
	module + "runner/firecracker":            {"launch/backends", "runner/internal/emulator"},
}

func layer(dir string) int {
	top, _, _ := strings.Cut(dir, "/")
	return slices.Index(layers, top)
}

func TestImportsRunOneWay(t *testing.T) {
	checked := 0
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		if layer(path) < 0 && filepath.Dir(path) != "." {
			t.Errorf("%s is in a folder that has no rank: add the folder to layers", path)
		}
		if strings.HasSuffix(path, "_test.go") { // A test may use the real parts above it, such as a backend.
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported := strings.Trim(spec.Path.Value, `"`)
			checked++
			if ours, ok := strings.CutPrefix(imported, module); ok && layer(ours) < layer(path) {
				t.Errorf("%s imports %s, which is above it", path, ours)
			}
			for prefix, dirs := range gates {
				if strings.HasPrefix(imported, prefix) && !slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(path, dir+"/") }) {
					t.Errorf("%s imports %s, which belongs in %s", path, imported, strings.Join(dirs, " or "))
				}
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d imports: %v", checked, err)
	}
}

// kindQuestion matches a use of the fields that say what kind a task is.
var kindQuestion = regexp.MustCompile(`(?i:tasks?)(\[\w+\])?\.(Function|Cases|Answer|Interactive)\s*($|;|[!=]= nil)`)

func TestOnlyRecipesAndGradersAskATasksKind(t *testing.T) {
	var asking []string
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || layer(path) < 0 || strings.HasPrefix(path, "datasets/") || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := os.ReadFile(path)
		for line := range strings.Lines(string(text)) {
			if kindQuestion.MatchString(line) {
				asking = append(asking, path)
			}
		}
		return err
	})
	if err != nil || !slices.Contains(asking, "episodes/recipe.go") {
		t.Fatalf("found %v: %v", asking, err)
	}
	for i, path := range asking {
		if path != "episodes/recipe.go" && filepath.Dir(path) != "scoring" || slices.Index(asking, path) < i {
			t.Errorf("%s asks what kind a task is: only Resolve and each grader do, once. Use the task's Recipe", path)
		}
	}
}
