package scoring

import (
	"bytes"
	"io/fs"
	"path"
	"slices"

	"github.com/reprise/reprise/runner"
)

// stdoutFile is where Harbor sends a verifier's output. Some tests read it back to work out their reward.
const stdoutFile = runner.RewardDir + "/test-stdout.txt"

// maxScript is the size of the largest script that is searched for stdoutFile's name.
const maxScript = 1 << 20

// namesStdoutFile reports whether a script in a task's tests/ has the name of stdoutFile in it. Only then is the
// output sent there, since a verifier that is killed leaves no output if that is on its way to a file.
func namesStdoutFile(files fs.FS) bool {
	entries, _ := fs.ReadDir(files, "tests") // A verifier's image may hold all the tests.
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		info, err := entry.Info()
		if extension := path.Ext(entry.Name()); err != nil || info.Size() > maxScript || extension != ".sh" && extension != ".py" {
			return false
		}
		text, _ := fs.ReadFile(files, "tests/"+entry.Name())
		return bytes.Contains(text, []byte(path.Base(stdoutFile)))
	})
}

// throughStdoutFile returns a shell command that runs another with its output in stdoutFile, and prints that afterwards.
func throughStdoutFile(command string) string {
	return "(" + command + ") >" + stdoutFile + " 2>&1; code=$?; cat " + stdoutFile + "; exit $code"
}
