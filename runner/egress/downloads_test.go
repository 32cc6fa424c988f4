package egress

import (
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reprise/reprise/runner/egress/downloads"
)

// withSet returns a world, yet to start, whose session has the recorded downloads in dir.
func withSet(t *testing.T, dir string, use Downloads, secrets ...string) *world {
	w := newWorld(t, Config{Downloads: true}, secrets...)
	var err error
	use.Set, err = downloads.Open(t.Context(), dir, "", t.TempDir())
	w.must(err)
	w.downloads = use
	return w
}

func recorder(t *testing.T, dir string, handler http.HandlerFunc) *world {
	return withSet(t, dir, Downloads{Phase: "verifier", Record: true}).start("a.test b.test", handler)
}

func offline(t *testing.T, dir string) *world {
	return withSet(t, dir, Downloads{Phase: "verifier"}).start("", hello)
}

func (w *world) fetch(address string, header ...string) string {
	return w.get(w.client(), address, header...)
}

// counting answers each request differently.
func counting() http.HandlerFunc {
	var count atomic.Int32
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintf(w, "answer %d.", count.Add(1)) }
}

func allText(t *testing.T, dir string) (text string) {
	_ = filepath.WalkDir(dir, func(name string, _ fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(name)
		text += name + string(data)
		return nil
	})
	return text
}

func TestARecordedFileIsServedOfflineInEveryForm(t *testing.T) {
	dir, modified := t.TempDir(), time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)
	w := recorder(t, dir, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Accept-Encoding") != "identity" {
			t.Error("the file was asked for in an encoding that a later client may not take")
		}
		w.Header().Set("Etag", `"one"`)
		http.ServeContent(w, r, "", modified, strings.NewReader("0123456789"))
	})
	contains(t, w.fetch("https://a.test/a+b", "Range", "bytes=2-3", "Accept-Encoding", "zstd"), "206 ", " 23 <nil>")
	contains(t, w.fetch("http://a.test/cached", "If-None-Match", `"one"`), "304 ")

	w = offline(t, dir)
	contains(t, w.fetch("https://a.test/a%2bb"), "200 ", " 0123456789 <nil>")
	contains(t, w.fetch("http://a.test/cached"), " 0123456789 <nil>")
	contains(t, w.fetch("https://a.test/a+b", "Range", "bytes=-2"), "206 ", " 89 <nil>")
	contains(t, w.fetch("https://a.test/a+b", "If-Modified-Since", modified.Format(http.TimeFormat)), "304 ")
	contains(t, w.raw("HEAD http://a.test/cached HTTP/1.0\r\n\r\n"), "200 OK", "Content-Length: 10")
	contains(t, w.fetch("https://a.test/a+b?other"), "403 ", "not among the recorded downloads")
	contains(t, w.fetch("https://b.test/a+b"), "Forbidden")
	if seen, _ := w.finish(); seen != "" {
		t.Errorf("the network saw %s", seen)
	}
	for _, a := range w.attempts {
		if a.Effect || a.Allowed != a.Replayed {
			t.Errorf("%+v is neither denied, nor replayed without an effect", a)
		}
	}
}

func TestOnlyRecordingSessionsAddAndOnlyToTheirPhase(t *testing.T) {
	dir, count := t.TempDir(), counting()
	w := withSet(t, dir, Downloads{Phase: "verifier"}).start("a.test", count)
	contains(t, w.fetch("https://a.test/")+w.fetch("https://a.test/"), "answer 1.", "answer 2.")
	contains(t, recorder(t, dir, count).fetch("https://a.test/"), "answer 3.")
	contains(t, w.fetch("https://a.test/"), "answer 3.")
	contains(t, withSet(t, dir, Downloads{Phase: "agent"}).start("", count).fetch("https://a.test/"), "Forbidden")

	build := withSet(t, dir, Downloads{Phase: "build", Record: true}).start("b.test", count)
	contains(t, build.fetch("https://b.test/dists/x/Packages.xz")+build.fetch("https://b.test/source.tar"), "answer 4.", "answer 5.")
	w = withSet(t, dir, Downloads{Phase: "agent", IndexesOf: "build"}).start("", count)
	contains(t, w.fetch("https://b.test/dists/x/Packages.xz"), "answer 4.")
	contains(t, w.fetch("https://b.test/source.tar"), "403 ")
}

func TestClientsThatRecordAtOnceGetTheSameBytes(t *testing.T) {
	const clients = 8
	var arrived, done sync.WaitGroup
	arrived.Add(clients)
	dir, count := t.TempDir(), counting()
	answers := make([]string, clients)
	for i := range answers {
		w := recorder(t, dir, func(w http.ResponseWriter, r *http.Request) { arrived.Done(); arrived.Wait(); count(w, r) })
		done.Go(func() { _, answers[i], _ = strings.Cut(w.fetch("http://a.test/"), "answer") })
	}
	done.Wait()
	later := offline(t, dir).fetch("http://a.test/")
	for _, answer := range answers {
		contains(t, later, "answer"+answer, "200 ")
	}
}

func TestWhatIsRecordedAndWhatIsNot(t *testing.T) {
	dir := t.TempDir()
	w := withSet(t, dir, Downloads{Phase: "verifier", Record: true, Private: []string{"pr1vate-value"}}, "TOKEN@b.test")
	w.start("a.test b.test", func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "https://b.test/file?signature=1", http.StatusFound)
		case "/missing":
			w.WriteHeader(http.StatusNotFound)
		case "/down":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "/limited":
			w.WriteHeader(http.StatusTooManyRequests)
		case "/cut":
			w.Header().Set("Content-Length", "100")
		case "/login":
			w.Header().Set("Set-Cookie", "session=crumbs")
		case "/cdn":
			w.Header().Set("Set-Cookie", "__cf_bm=crumbs")
		}
		_, _ = io.WriteString(w, "the body")
	})
	tests := []struct {
		request       []string
		live, offline string
	}{
		{[]string{"https://a.test/moved"}, "200 ", "200 "},
		{[]string{"https://a.test/missing"}, "404 ", "404 "},
		{[]string{"https://a.test/cdn"}, "200 ", "200 "},
		{[]string{"https://a.test/down"}, "503 ", "403 "},
		{[]string{"https://a.test/limited"}, "429 ", "403 "},
		{[]string{"https://a.test/cut"}, "EOF", "403 "},
		{[]string{"https://a.test/login"}, "crumbs", "403 "},
		{[]string{"https://a.test/1", "Cookie", "a=b"}, "200 ", "403 "},
		{[]string{"https://a.test/2", "X-Api-Key", "abc"}, "200 ", "403 "},
		{[]string{"https://me:word@a.test/3"}, "200 ", "403 "},
		{[]string{"https://a.test/4?key=pr1vate-value"}, "200 ", "403 "},
		{[]string{"https://b.test/5?key=" + placeholder}, "200 ", "403 "},
	}
	for _, test := range tests {
		contains(t, w.fetch(test.request[0], test.request[1:]...), test.live)
	}
	_, attempts := w.finish()
	contains(t, attempts, "the server answered 503: GET /down", "the response was cut off: GET /cut", "the response sets a cookie", "carries a secret")
	lacks(t, allText(t, dir), "crumbs", "pr1vate", "reprise-secret", token)
	w = offline(t, dir)
	for _, test := range tests {
		contains(t, w.fetch(strings.Replace(test.request[0], "me:word@", "", 1)), test.offline)
	}
}

func TestEachAcceptedTypeHasItsOwnEntry(t *testing.T) {
	dir := t.TempDir()
	w := recorder(t, dir, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", r.Header.Get("Accept"))
		_, _ = io.WriteString(w, "as "+r.Header.Get("Accept"))
	})
	w.fetch("https://a.test/", "Accept", "text/html")
	w.fetch("https://a.test/", "Accept", "application/json")
	w = offline(t, dir)
	for accept, want := range map[string]string{
		"application/json": "as application/json", "text/html": "as text/html", "image/png, text/*;q=0.1": "as text/html", "*/*": "as text/html", "image/png": "403 ",
	} {
		contains(t, w.fetch("https://a.test/", "Accept", accept), want)
	}
}

func TestARedirectWhoseSignatureExpiredUnusedIsRecordedAgain(t *testing.T) {
	var signature atomic.Int32
	dir, server := t.TempDir(), func(w http.ResponseWriter, r *http.Request) {
		if r.Host == "a.test" {
			http.Redirect(w, r, fmt.Sprint("https://b.test/file?", signature.Load()), http.StatusFound)
		} else if r.URL.RawQuery != fmt.Sprint(signature.Load()) {
			http.Error(w, "expired", http.StatusForbidden)
		}
	}
	contains(t, withSet(t, dir, Downloads{Phase: "verifier", Record: true}).start("a.test", server).fetch("https://a.test/"), "Forbidden")
	for range 2 {
		signature.Add(1)
		contains(t, recorder(t, dir, server).fetch("https://a.test/"), "200 ")
	}
	contains(t, offline(t, dir).fetch("https://a.test/"), "200 ")
	lacks(t, allText(t, dir), "file?2")
}

func TestALargeFileIsStreamedAndKeptThoughItsClientLeaves(t *testing.T) {
	dir, left, block := t.TempDir(), make(chan struct{}), make([]byte, 2*heldBytes)
	w := recorder(t, dir, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(block)
		<-left
		_, _ = io.WriteString(w, "the end")
	})
	resp, err := w.client().Get("https://a.test/large")
	w.must(err)
	_, err = io.CopyN(io.Discard, resp.Body, heldBytes)
	w.must(err)
	_ = resp.Body.Close()
	close(left)
	for later := offline(t, dir); !strings.Contains(later.fetch("https://a.test/large", "Range", "bytes=-7"), "the end"); {
		if t.Context().Err() != nil || strings.Contains(fmt.Sprint(w.attemptsSoFar()), "the response was cut off") {
			t.Fatal("the file was not kept")
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func TestAGrantedWebSocketPassesAndIsNotRecorded(t *testing.T) {
	w := recorder(t, t.TempDir(), func(w http.ResponseWriter, r *http.Request) {
		conn, lines, _ := http.NewResponseController(w).Hijack()
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
		line, _ := lines.ReadString('\n')
		_, _ = io.WriteString(conn, "heard "+line)
		_ = conn.Close()
	})
	request, err := http.NewRequest(http.MethodGet, "https://a.test/", nil)
	w.must(err)
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	resp, err := w.client().Transport.RoundTrip(request)
	w.must(err)
	defer func() { _ = resp.Body.Close() }()
	_, err = io.WriteString(resp.Body.(io.Writer), "hello\n")
	w.must(err)
	answer, _ := io.ReadAll(resp.Body)
	_, attempts := w.finish()
	contains(t, string(answer)+attempts, "heard hello", "it asks for another protocol")
}

func TestADamagedSetServesNothingAndSaysSo(t *testing.T) {
	for name, test := range map[string]struct {
		pattern string
		damage  func(name string) error
		want    string
	}{
		"changed body":  {"bodies/*/*", func(name string) error { return os.WriteFile(name, []byte("answer 7."), 0o644) }, "does not have the digest"},
		"missing body":  {"bodies/*/*", os.Remove, "is missing"},
		"cut entry":     {"entries/*/*/*/*", func(name string) error { return os.Truncate(name, 20) }, "is damaged"},
		"deleted whole": {"*", os.RemoveAll, "has gone"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, began := t.TempDir(), time.Now()
			recorder(t, dir, counting()).fetch("http://a.test/")
			w := offline(t, dir)
			names, _ := filepath.Glob(filepath.Join(dir, test.pattern))
			for _, name := range names {
				w.must(test.damage(name))
			}
			contains(t, w.fetch("http://a.test/"), "502 ")
			contains(t, fmt.Sprint(w.downloads.Set.Fault(began)), test.want, dir)
			w.must(w.downloads.Set.Fault(time.Now()))
		})
	}
}

func TestOutagesAreToldFromAnswers(t *testing.T) {
	w := newWorld(t, Config{}).start("a.test", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/cut" {
			w.Header().Set("Content-Length", "100")
		}
		w.WriteHeader(map[string]int{"/cut": 200, "/missing": 404, "/down": 503}[r.URL.Path])
	})
	for _, path := range []string{"/missing", "/down", "/cut"} {
		w.fetch("http://a.test" + path)
	}
	w.plain.Close()
	w.fetch("http://a.test/away")
	w.finish()
	got := map[string]Outage{}
	for _, a := range w.attempts {
		got[a.Request] = max(got[a.Request], a.Outage)
	}
	if want := (map[string]Outage{"GET /missing": NoOutage, "GET /down": Unanswered, "GET /cut": Unanswered, "GET /away": Unreached}); fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
