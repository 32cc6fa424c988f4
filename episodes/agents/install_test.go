package agents

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/reprise/reprise/internal/testenv"
)

var quiet = slog.New(slog.DiscardHandler)

func install(t *testing.T, cache Cache, path string) Installation {
	t.Helper()
	installed, err := cache.Install(t.Context(), load(t, path), quiet)
	testenv.Must(t, err)
	return installed
}

// runAlone runs a program of an installation, with more environment variables, in a root file system that holds nothing else.
func runAlone(t *testing.T, cache Cache, installed Installation, env []string, argv ...string) string {
	t.Helper()
	if os.Geteuid() != 0 {
		testenv.Missing(t, "chroot needs root")
	}
	root := t.TempDir()
	testenv.Must(t, os.MkdirAll(root+FilesDir, 0o755))
	testenv.Must(t, os.Chmod(root, 0o755))
	archive, _ := cache.Archive(installed.Digest)
	testenv.Must(t, exec.Command("tar", "-C", root+FilesDir, "--touch", "-xf", archive).Run())
	command := &exec.Cmd{Path: FilesDir + "/bin/" + argv[0], Dir: "/", Env: append([]string{"A=1"}, env...)}
	command.Args = append([]string{command.Path}, argv[1:]...)
	command.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	out, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", argv, err, out)
	}
	return string(out)
}

func files(texts map[string]string) fstest.MapFS {
	all := fstest.MapFS{}
	for name, text := range texts {
		all[name] = &fstest.MapFile{Data: []byte(text), Mode: 0o644}
	}
	return all
}

func TestInstallsAtOnceMakeOneArchiveThatIsTheSameElsewhere(t *testing.T) {
	const text = "name: mine\nversion: 1\nfiles: src\ncommand: run"
	source := map[string]string{"src/lib/run": "1"}
	cache, d := Cache(t.TempDir()), load(t, write(t, text, source))
	var log bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&log, nil))
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if _, err := cache.Install(t.Context(), d, logger); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if all := cache.List(); len(all) != 1 || strings.Count(log.String(), "installing") != 1 {
		t.Fatalf("installed %v, and said:\n%s", all, &log)
	}
	if here, elsewhere := cache.List()[0], install(t, Cache(t.TempDir()), write(t, text, source)); here.Digest != elsewhere.Digest {
		t.Errorf("the archives differ: %s and %s", here.Digest, elsewhere.Digest)
	}
}

func TestAnInstalledAgentIsFoundByName(t *testing.T) {
	cache := Cache(t.TempDir())
	for _, command := range []string{"old", "new"} {
		_, err := cache.Register(t.Context(), load(t, write(t, "name: mine\nversion: 1\ncommand: "+command, nil)), quiet)
		testenv.Must(t, err)
	}
	if d, err := cache.Resolve("mine"); err != nil || d.Script != "new" {
		t.Errorf("got %+v, %v", d, err)
	}
	install(t, cache, write(t, "name: mine\nversion: 2\ncommand: second", nil))
	if _, err := cache.Resolve("mine"); err == nil || !strings.Contains(err.Error(), "mine@1, mine@2") {
		t.Errorf("with two versions: %v", err)
	}
	if d, err := cache.Resolve("mine@2"); err != nil || d.Script != "second" {
		t.Errorf("got %+v, %v", d, err)
	}
}

func TestAFailedInstallLeavesNothing(t *testing.T) {
	cache := Cache(t.TempDir())
	changed := load(t, write(t, "files: run\ncommand: run", map[string]string{"run": "1"}))
	testenv.Must(t, os.WriteFile(changed.Files, []byte("2"), 0o600))
	for want, d := range map[string]Definition{"has changed": changed, "matches 0": load(t, write(t, "programs: {a: b}\ncommand: a", nil))} {
		if _, err := cache.Install(t.Context(), d, quiet); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if left, _ := filepath.Glob(cache.dir() + "/*[^k]"); len(left) > 0 { // Only locks may stay.
		t.Errorf("left %v", left)
	}
}

func TestAPythonAgentRunsInAnEmptyImageAndKeepsItsRuntimeToItself(t *testing.T) {
	testenv.Tool(t, "python3")
	wheels := t.TempDir()
	var wheel bytes.Buffer
	zipped := zip.NewWriter(&wheel)
	testenv.Must(t, zipped.AddFS(files(map[string]string{
		"tiny.py": `import os, sqlite3, ssl, subprocess, sys
def main():
    child = subprocess.check_output([sys.executable, "-c", "import tiny; print(tiny.__file__)"], text=True)
    print(sorted(name for name in os.environ if name.startswith(("PYTHON", "LD_"))), os.path.exists(__cached__), child, end="")
`,
		"tiny-1.0.dist-info/METADATA":         "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
		"tiny-1.0.dist-info/WHEEL":            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"tiny-1.0.dist-info/entry_points.txt": "[console_scripts]\ntiny = tiny:main\n",
		"tiny-1.0.dist-info/RECORD":           "",
	})))
	testenv.Must(t, zipped.Close())
	testenv.Must(t, os.WriteFile(filepath.Join(wheels, "tiny-1.0-py3-none-any.whl"), wheel.Bytes(), 0o600))
	t.Setenv("PIP_NO_INDEX", "1")
	t.Setenv("PIP_FIND_LINKS", wheels)

	cache := Cache(t.TempDir())
	installed := install(t, cache, write(t, "pypi: tiny==1.0\ncommand: tiny", nil))
	got := runAlone(t, cache, installed, []string{"PYTHONHOME=/the/task's"}, "python3", FilesDir+"/site-packages/bin/tiny")
	if want := "['PYTHONHOME'] True " + FilesDir + "/site-packages/tiny.py\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestANodeAgentRunsInAnEmptyImageAndNoneOfItRunsOnTheHost(t *testing.T) {
	testenv.Tool(t, "npm")
	ran := filepath.Join(t.TempDir(), "ran")
	manifest := fmt.Sprintf(`{"name": "tiny", "version": "1.0.0", "bin": "cli.js", "scripts": {"postinstall": "touch %s"}`, ran)
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/tiny" {
			_, _ = fmt.Fprintf(w, `{"name": "tiny", "versions": {"1.0.0": %s, "dist": {"tarball": "http://%s/tiny.tgz"}}}}`, manifest, r.Host)
			return
		}
		zipped := gzip.NewWriter(w)
		archive := tar.NewWriter(zipped)
		_ = archive.AddFS(files(map[string]string{"package/package.json": manifest + "}", "package/cli.js": "console.log(process.argv[2])"}))
		_, _ = archive.Close(), zipped.Close() // npm would report a failure.
	}))
	defer registry.Close()
	t.Setenv("npm_config_registry", registry.URL)
	t.Setenv("npm_config_cache", t.TempDir())

	cache := Cache(t.TempDir())
	installed := install(t, cache, write(t, "npm: tiny@1.0.0\ncommand: tiny", nil))
	if _, err := os.Stat(ran); err == nil {
		t.Error("the package's script has run on the host")
	}
	if got := runAlone(t, cache, installed, nil, "node", FilesDir+"/node_modules/tiny/cli.js", "a b"); got != "a b\n" {
		t.Errorf("got %q", got)
	}
}
