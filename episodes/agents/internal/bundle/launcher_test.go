package bundle

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

// build makes a bundle that is used where it lies, from a folder of files.
func build(t *testing.T, local string, programs map[string]string) (root string, err error) {
	t.Helper()
	digest, err := LocalDigest(local)
	testenv.Must(t, err)
	root = filepath.Join(t.TempDir(), "files")
	return root, Build(t.Context(), root, Contents{Mount: root, Local: local, LocalDigest: digest, Programs: programs})
}

func TestALaunchedProgramUsesTheBundlesLibrariesAndCanStartItselfAgain(t *testing.T) {
	local := t.TempDir()
	testenv.Must(t, copyFile(filepath.Join(local, "shell"), testenv.Tool(t, "bash")))
	root, err := build(t, local, map[string]string{"sh": "sh*"})
	testenv.Must(t, err)
	const script = `echo "$0" "$1" "$A" "${!LD_*}"; grep -c -m1 "$2/libc\.so" /proc/$$/maps; exec -a again /proc/self/exe -c 'echo "$0"'`
	command := exec.Command(filepath.Join(root, "bin/sh"), "-c", script, "zero", "a b", filepath.Join(root, libraryDir))
	command.Env = []string{"A=1", "PATH=" + os.Getenv("PATH")}
	if out, err := command.CombinedOutput(); err != nil || string(out) != "zero a b 1 \n1\nagain\n" {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestALinkOutOfAnAgentsFolderIsRefused(t *testing.T) {
	local := t.TempDir()
	testenv.Must(t, os.Symlink("../elsewhere", filepath.Join(local, "link")))
	if _, err := build(t, local, nil); err == nil {
		t.Error("a link that would lead nowhere in a sandbox was taken")
	}
}
