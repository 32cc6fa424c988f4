// Package swebench holds what SWE-bench's harness knows of an instance: its image, the script that runs
// its tests, how the log is read, and what resolves it. It follows the swebench package on PyPI:
// release 5 for rows that bring their own script, and 4.1.0 for older ones.
package swebench

import (
	_ "embed"
	"slices"
	"strings"
)

// Dir is where an image has the repository.
const Dir = "/testbed"

// PatchFile is the name under which a run keeps the patch that an episode was graded on.
const PatchFile = "model.patch"

// Instance is an issue in a repository, with the tests that a patch must pass.
type Instance struct {
	BaseCommit, TestPatch  string
	FailToPass, PassToPass []string
	// Script applies the TestPatch and runs the tests. Parser names what reads its log.
	Script, Parser string
	// Derived says that the row had no Script and no Parser of its own. Its lists then name tests as
	// release 4's parsers do.
	Derived bool
}

// Image names the official image of an instance whose row names none.
func Image(id string) string {
	return "swebench/sweb.eval.x86_64." + strings.ReplaceAll(strings.ToLower(id), "__", "_1776_") + ":latest"
}

//go:embed checkout.sh
var checkout string

// Setup returns the script that puts an image's repository at the BaseCommit, with no later history.
func (in *Instance) Setup() string {
	return "base=" + quote(in.BaseCommit) + "\n" + checkout
}

// Change names one file of a patch. Old is empty for a new file, and New for a deleted one.
type Change struct{ Old, New string }

// Changes lists the files of a patch that git wrote, but for those whose names it had to quote.
func Changes(patch string) (changes []Change) {
	for _, section := range strings.Split("\n"+patch, "\ndiff --git ")[1:] {
		header, _, _ := strings.Cut(section, "\n@@")
		names, header, _ := strings.Cut(header, "\n")
		names, plain := strings.CutPrefix(strings.TrimSuffix(names, "\r"), "a/")
		at := strings.LastIndex(names, " b/")
		if !plain || at < 0 {
			continue
		}
		change := Change{names[:at], names[at+len(" b/"):]}
		switch header = "\n" + header; {
		case strings.Contains(header, "\nnew file mode"), strings.Contains(header, "\n--- /dev/null"), strings.Contains(header, "\ncopy from "):
			change.Old = ""
		case strings.Contains(header, "\ndeleted file mode"), strings.Contains(header, "\n+++ /dev/null"):
			change.New = ""
		}
		changes = append(changes, change)
	}
	return changes
}

// Paths lists every name that a patch's Changes have, in order.
func Paths(patch string) (paths []string) {
	for _, change := range Changes(patch) {
		paths = append(paths, change.Old, change.New)
	}
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(name string) bool { return name == "" })
}
