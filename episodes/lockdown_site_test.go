package episodes_test

import (
	"archive/zip"
	"crypto/rand"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

// unique keeps a build from being taken from the cache of an earlier run of the tests.
var unique = rand.Text()

// site is a server on the host's loopback.
type site struct {
	*httptest.Server
	address     string
	mux         *http.ServeMux
	connections atomic.Int32
	// token is the last X-Token that it was sent.
	token atomic.Value
	hook  atomic.Pointer[func()]
}

func newSite(t testing.TB, secure bool) *site {
	s := &site{mux: http.NewServeMux()}
	s.mux.HandleFunc("/hello", func(w http.ResponseWriter, _ *http.Request) {
		if hook := s.hook.Load(); hook != nil {
			(*hook)()
		}
		_, _ = io.WriteString(w, "hello")
	})
	s.mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		token := r.Header.Get("X-Token")
		s.token.Store(token)
		w.Header().Set("X-Echo", token)
		_, _ = fmt.Fprintf(w, "%s %s %x %s", unique, token, token, base64.StdEncoding.EncodeToString([]byte(token)))
	})
	s.mux.HandleFunc("/zeros/{size}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", r.PathValue("size"))
		size, _ := strconv.Atoi(r.PathValue("size"))
		for block := make([]byte, 1<<20); size > 0; size -= len(block) {
			if _, err := w.Write(block[:min(size, len(block))]); err != nil {
				return
			}
		}
	})
	s.Server = httptest.NewUnstartedServer(s.mux)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.connections.Add(1)
		}
	}
	if s.address = s.Listener.Addr().String(); secure {
		s.StartTLS()
	} else {
		s.Start()
	}
	t.Cleanup(s.Close)
	return s
}

func (s *site) port() int             { return s.Listener.Addr().(*net.TCPAddr).Port }
func (s *site) onRequest(hook func()) { s.hook.Store(&hook) }

func (s *site) certificate() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})
}

// newRepository returns a handler for git's protocol, which has /origin.git with one commit.
func newRepository(t testing.TB) http.Handler {
	git, dir := testenv.Tool(t, "git"), t.TempDir()
	cmd := exec.Command("sh", "-c", `git init origin.git && git -C origin.git -c user.name=test -c user.email=test@a.test commit --allow-empty -m 'the first commit'`)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH")}
	must(t, cmd.Run())
	return &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_HTTP_EXPORT_ALL=1", "GIT_PROJECT_ROOT=" + dir}}
}

// withPackages adds a repository, and an index with the Python package demo.
func (s *site) withPackages(repository http.Handler) *site {
	const wheel, info = "/demo-2-py3-none-any.whl", "demo-2.dist-info/"
	s.mux.Handle("/origin.git/", repository)
	s.mux.HandleFunc("/simple/demo/", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, "<html><a href=%q>demo</a></html>", wheel)
	})
	s.mux.HandleFunc(wheel, func(w http.ResponseWriter, _ *http.Request) {
		archive := zip.NewWriter(w)
		defer func() { _ = archive.Close() }()
		for _, file := range [][2]string{
			{"demo.py", "installed = True"}, {info + "METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 2"},
			{info + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true"}, {info + "RECORD"},
		} {
			if entry, err := archive.Create(file[0]); err == nil {
				_, _ = io.WriteString(entry, file[1])
			}
		}
	})
	return s
}
