package usercode

import (
	"os/exec"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

// The schemas and the checks of arguments need no sandbox, and are tested in Python.
func TestToolsAreDescribedAndTheirArgumentsChecked(t *testing.T) {
	testenv.Tool(t, "python3")
	command := exec.CommandContext(t.Context(), "python3", "-B", "testdata/test_tools.py")
	if output, err := command.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestAFileIsUsedByTheSourcesThatImportIt(t *testing.T) {
	file := File{Name: "tools.py", Source: "x = 1\n"}
	for source, want := range map[string]bool{
		"x = 1\n": true, "import tools\n": true, "def f():\n    from tools import x\n": true, "import os as o, tools as t\n": true,
		"import functools\n": false, "import tools2\n": false, "# import tools\n": false, "from os import tools\n": false,
	} {
		if file.UsedBy(source) != want {
			t.Errorf("%q: want %v", source, want)
		}
	}
}
