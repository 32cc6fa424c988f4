package egress

import (
	"archive/zip"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

const wheel = "demo-1.0-py3-none-any.whl"

// packageHost serves a page, a package index and the repositories in dir. As b.test it wants the token.
func packageHost(git, dir string) http.HandlerFunc {
	mux := http.NewServeMux()
	mux.HandleFunc("/hello", hello)
	mux.HandleFunc("/simple/demo/", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<!DOCTYPE html><a href="/`+wheel+`">`+wheel+`</a>`)
	})
	mux.HandleFunc("/"+wheel, func(w http.ResponseWriter, _ *http.Request) {
		archive := zip.NewWriter(w)
		for name, text := range map[string]string{
			"demo.py": "installed", "demo-1.0.dist-info/RECORD": "",
			"demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
			"demo-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		} {
			file, _ := archive.Create(name)
			_, _ = io.WriteString(file, text)
		}
		_ = archive.Close()
	})
	mux.Handle("/origin/", &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_HTTP_EXPORT_ALL=1", "GIT_PROJECT_ROOT=" + dir}})
	return func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); r.Host == "b.test" && password != token {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, r)
	}
}

func TestCurlPipAndGitWorkUnmodified(t *testing.T) {
	curl, git, python, dir := testenv.Tool(t, "curl"), testenv.Tool(t, "git"), testenv.Python(t, "pip"), t.TempDir()
	w := newWorld(t, Config{}, "TOKEN@b.test").start("a.test b.test", packageHost(git, dir))
	bundle := filepath.Join(dir, "ca.pem")
	w.must(os.WriteFile(bundle, w.trusted(), 0o644))
	run := func(succeeds bool, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		cmd.Dir = dir
		cmd.Env = []string{
			"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "PIP_CONFIG_FILE=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1",
			"http_proxy=" + w.url.String(), "https_proxy=" + w.url.String(),
			"CURL_CA_BUNDLE=" + bundle, "PIP_CERT=" + bundle, "GIT_SSL_CAINFO=" + bundle,
		}
		out, err := cmd.CombinedOutput()
		if (err == nil) != succeeds {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
		return string(out)
	}
	run(true, git, "init", "origin")
	run(true, git, "-C", "origin", "-c", "user.name=test", "-c", "user.email=test@a.test", "commit", "--allow-empty", "-m", "the first commit")
	for _, base := range []string{"http://a.test", "https://a.test", "https://me:" + placeholder + "@b.test", "https://denied.test"} {
		allowed, out := !strings.Contains(base, "denied"), t.TempDir()
		page := run(allowed, curl, "-fsS", base+"/hello")
		run(allowed, git, "clone", base+"/origin", filepath.Join(out, "clone"))
		pip := []string{python, "-m", "pip", "install", "--disable-pip-version-check", "--retries=0", "--target", out, "--index-url", base + "/simple", "demo"}
		if strings.HasPrefix(base, "http:") {
			pip = append(pip, "--trusted-host", "a.test")
		}
		run(allowed, pip...)
		if allowed {
			module, _ := os.ReadFile(filepath.Join(out, "demo.py"))
			contains(t, page+string(module)+run(true, git, "-C", filepath.Join(out, "clone"), "log"), "hello from", "installed", "the first commit")
		}
	}
	seen, attempts := w.finish()
	lacks(t, seen, "denied.test")
	contains(t, attempts, "denied.test:443 false")
}
