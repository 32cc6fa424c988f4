package reprise

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/reprise/reprise/"

// layers may import only those after them.
var layers = []string{"cmd", "workflows", "episodes", "scoring", "runner", "snapshots", "datasets"}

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
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported := strings.Trim(spec.Path.Value, `"`)
			checked++
			if ours, ok := strings.CutPrefix(imported, module); ok && layer(ours) >= 0 && layer(ours) < layer(path) {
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
