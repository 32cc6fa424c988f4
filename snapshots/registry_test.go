package snapshots

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/reprise/reprise/internal/fetch"
)

// What a request to a mockRegistry is for. Storage is where it redirects requests for layers.
const (
	forPing     = "ping"
	forToken    = "token"
	forManifest = "manifest"
	forConfig   = "config"
	forLayer    = "layer"
	forStorage  = "storage"
)

// registryFault answers a request in place of the registry, which would have sent body.
type registryFault func(w http.ResponseWriter, r *http.Request, body []byte)

// mockRegistry serves the sample image to holders of its latest token, with its layers on another server.
type mockRegistry struct {
	ref             string
	server, storage *httptest.Server
	inner           http.Handler
	// token is the valid one. noRanges makes the storage ignore the Range header.
	token    atomic.Int32
	noRanges atomic.Bool

	mu sync.Mutex
	// faults holds the next answers for each kind of request, and ranges the Range headers that the storage got.
	faults map[string][]registryFault
	asked  map[string]int
	ranges []string
}

func newRegistry(t *testing.T) *mockRegistry {
	m := &mockRegistry{inner: registry.New(registry.Logger(log.New(io.Discard, "", 0))), faults: map[string][]registryFault{}, asked: map[string]int{}}
	plain := httptest.NewServer(m.inner)
	defer plain.Close()
	check(t, remote.WriteIndex(got(name.ParseReference(plain.Listener.Addr().String()+"/sample:1")), sampleIndex()))
	m.server, m.storage = httptest.NewServer(m), httptest.NewServer(m)
	t.Cleanup(m.server.Close)
	t.Cleanup(m.storage.Close)
	m.ref = m.server.Listener.Addr().String() + "/sample:1"
	return m
}

func (m *mockRegistry) fail(kind string, times int, fault registryFault) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.faults[kind] = nil
	for range times {
		m.faults[kind] = append(m.faults[kind], fault)
	}
}

func (m *mockRegistry) count(kind string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.asked[kind]
}

// take counts a request, and returns its fault, if it is to have one.
func (m *mockRegistry) take(kind string, r *http.Request) (fault registryFault) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.asked[kind]++
	if header := r.Header.Get("Range"); kind == forStorage && header != "" {
		m.ranges = append(m.ranges, header)
	}
	if queue := m.faults[kind]; len(queue) > 0 {
		fault, m.faults[kind] = queue[0], queue[1:]
	}
	return fault
}

func (m *mockRegistry) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, token := httptest.NewRecorder(), fmt.Sprint("t", m.token.Load())
	m.inner.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, r.URL.Path, nil))
	kind, body := forLayer, answer.Body.Bytes()
	switch path := r.URL.Path; {
	case r.URL.Query().Has("signature"):
		kind = forStorage
	case path == "/v2/":
		kind = forPing
	case path == "/token":
		kind, body, answer.Code = forToken, fmt.Appendf(nil, `{"token":%q}`, token), http.StatusOK
	case strings.Contains(path, "/manifests/"):
		kind = forManifest
	case bytes.HasPrefix(body, []byte("{")):
		kind = forConfig
	}
	w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
	switch fault := m.take(kind, r); {
	case fault != nil:
		fault(w, r, body)
	case kind == forStorage && !m.noRanges.Load():
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
	case kind != forToken && kind != forStorage && r.Header.Get("Authorization") != "Bearer "+token:
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="%s/token"`, strings.Replace(m.server.URL, "127.0.0.1", "localhost", 1)))
		w.WriteHeader(http.StatusUnauthorized)
	case kind == forLayer:
		http.Redirect(w, r, m.storage.URL+r.URL.Path+"?signature=secret", http.StatusTemporaryRedirect)
	default:
		w.WriteHeader(answer.Code)
		_, _ = w.Write(body)
	}
}

func status(code int, retryAfter ...string) registryFault {
	return func(w http.ResponseWriter, _ *http.Request, _ []byte) {
		w.Header()["Retry-After"] = retryAfter
		w.WriteHeader(code)
	}
}

// cut promises the whole body, and sends half.
func cut(w http.ResponseWriter, _ *http.Request, body []byte) {
	w.Header().Set("Content-Length", fmt.Sprint(len(body)))
	_, _ = w.Write(body[:len(body)/2])
	w.(http.Flusher).Flush()
}

// cutCleanly sends half the body, in a response that looks complete.
func cutCleanly(w http.ResponseWriter, _ *http.Request, body []byte) {
	_, _ = w.Write(body[:len(body)/2])
	w.(http.Flusher).Flush()
}

func stall(w http.ResponseWriter, r *http.Request, body []byte) {
	cut(w, r, body)
	<-r.Context().Done()
}

func silence(_ http.ResponseWriter, r *http.Request, _ []byte) { <-r.Context().Done() }

func reset(w http.ResponseWriter, _ *http.Request, _ []byte) {
	conn, _, _ := w.(http.Hijacker).Hijack()
	_ = conn.(*net.TCPConn).SetLinger(0)
	_ = conn.Close()
}

func garble(w http.ResponseWriter, _ *http.Request, body []byte) {
	_, _ = w.Write(bytes.Repeat([]byte("x"), len(body)))
}

// failDials makes a store's connections fail with what fault returns for their address, unless that is nil.
func failDials(s *Store, fault func(address string) error) {
	s.registries.Base = &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		if err := fault(address); err != nil {
			return nil, &net.OpError{Op: "dial", Net: network, Err: err}
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
}

func TestAPullOutlastsPassingFaults(t *testing.T) {
	t.Parallel()
	type row struct {
		name  string
		fault registryFault
		kinds []string
	}
	all, bodies := []string{forPing, forToken, forManifest, forConfig, forLayer, forStorage}, []string{forToken, forManifest, forConfig, forStorage}
	var group sync.WaitGroup
	defer group.Wait()
	for _, c := range []row{
		{"429", status(429), all}, {"408", status(408), all[2:3]}, {"500", status(500), all[1:2]}, {"503", status(503), all[5:]}, {"520", status(520), all[4:5]},
		{"reset", reset, all}, {"silence", silence, all[1:3]}, {"cut", cut, bodies}, {"clean cut", cutCleanly, bodies}, {"stall", stall, bodies},
		{"garbled", garble, []string{forConfig, forStorage}}, {"expired address", status(403), all[5:]},
	} {
		for _, kind := range c.kinds {
			group.Go(func() { // They only wait, and t.Parallel would allow one for each CPU.
				t.Run(c.name+" of "+kind, func(t *testing.T) {
					m, s := newRegistry(t), open(t, t.TempDir())
					s.registries.Stall = 500 * time.Millisecond
					m.fail(kind, 2, c.fault)
					if img, err := s.Image(t.Context(), m.ref); err != nil || len(img.layers) != 2 || m.count(kind) <= 2 {
						t.Errorf("after %d requests: %v", m.count(kind), err)
					}
				})
			})
		}
	}
}

func TestACutLayerGoesOnWithANewTokenFromWhereItStopped(t *testing.T) {
	t.Parallel()
	for _, noRanges := range []bool{false, true} {
		m, s := newRegistry(t), open(t, t.TempDir())
		m.noRanges.Store(noRanges)
		var half atomic.Int64
		m.fail(forStorage, 1, func(w http.ResponseWriter, r *http.Request, body []byte) {
			half.Store(int64(len(body) / 2))
			m.token.Add(1)
			cut(w, r, body)
		})
		expectSample(t, s, m.ref)
		if want := fmt.Sprintf("[bytes=%d-]", half.Load()); fmt.Sprint(m.ranges) != want {
			t.Errorf("the ranges were %v, want %s", m.ranges, want)
		}
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	t.Parallel()
	m, s, began := newRegistry(t), open(t, t.TempDir()), time.Now()
	m.fail(forManifest, 1, status(429, "1"))
	got(s.Manifests().Named(t.Context(), m.ref))
	if waited := time.Since(began); waited < time.Second {
		t.Errorf("the registry was asked again after %s", waited)
	}

	ctx, cancel := context.WithCancelCause(t.Context())
	interrupt := errors.New("interrupted")
	m.fail(forLayer, 1, func(w http.ResponseWriter, r *http.Request, _ []byte) {
		status(429, time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))(w, r, nil)
		time.AfterFunc(500*time.Millisecond, func() { cancel(interrupt) })
	})
	if _, err := s.Image(ctx, m.ref); !errors.Is(err, interrupt) {
		t.Errorf("a wait that was cancelled gave %v", err)
	}
}

func TestARefusedConnectionIsAnOutageOnlyOfARegistryThatIsKnown(t *testing.T) {
	t.Parallel()
	m, dir := newRegistry(t), t.TempDir()
	s, refusals := open(t, dir), new(atomic.Int32)
	refuse := func(string) error {
		if refusals.Add(-1) >= 0 {
			return syscall.ECONNREFUSED
		}
		return nil
	}
	failDials(s, refuse)
	refusals.Store(2) // One for each scheme.
	if _, err := s.Image(t.Context(), m.ref); !errors.Is(err, fetch.ErrUnreachable) || !strings.Contains(err.Error(), m.ref) {
		t.Fatalf("the first contact gave %v", err)
	}
	_, err := s.Image(t.Context(), m.ref+"0")
	wantError(t, err, "MANIFEST_UNKNOWN")
	refusals.Store(4)
	got(s.Manifests().Named(t.Context(), m.ref))

	later := open(t, dir) // It has only the manifest to go by.
	failDials(later, refuse)
	refusals.Store(8)
	expectSample(t, later, m.ref)
}

func TestFaultsThatWillNotPassAreRefusedAtOnce(t *testing.T) {
	t.Parallel()
	m := newRegistry(t)
	untrusted := httptest.NewUnstartedServer(m)
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	// A second try would succeed, or wait until this ends.
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	refused := func(s *Store, ref string, words ...string) {
		t.Helper()
		_, err := s.Image(ctx, ref)
		if wantError(t, err, append(words, ref)...); errors.Is(err, fetch.ErrUnavailable) || !errors.As(err, new(PullError)) {
			t.Errorf("%v is of the wrong kind", err)
		}
	}
	s := open(t, t.TempDir())
	refused(s, untrusted.Listener.Addr().String()+"/sample:1", "certificate")
	for _, c := range []struct {
		kind, want string
		code       int
	}{{forToken, "docker login", 401}, {forManifest, "docker login", 403}, {forManifest, "404", 404}} {
		m.fail(c.kind, 1, status(c.code))
		refused(s, m.ref, c.want)
	}
	for _, fault := range []error{&net.DNSError{Err: "no such host", IsNotFound: true}, &net.DNSError{Err: "server misbehaving", IsTemporary: true}, syscall.ENETUNREACH} {
		offline := open(t, s.Dir())
		failDials(offline, func(string) error { return fault })
		refused(offline, m.ref+"0", fault.Error(), "docker save")
	}
}

func TestALongOutageIsTypedAndNotRemembered(t *testing.T) {
	t.Parallel()
	m, s := newRegistry(t), open(t, t.TempDir())
	build := Dockerfile{Context: files{"Dockerfile": "FROM scratch\nCOPY --from=" + m.ref + " /etc/kept /\n"}.write(t, t.TempDir())}
	for _, kind := range []string{forManifest, forStorage} {
		m.fail(kind, 100, status(503))
		_, err := s.Build(fetch.WithLimit(t.Context(), 0), build, nil, nil)
		if wantError(t, err, "Dockerfile:2", m.ref, "503"); !errors.Is(err, fetch.ErrUnavailable) || strings.Contains(err.Error(), "secret") {
			t.Errorf("an outage of the %s gave %v", kind, err)
		}
		m.fail(kind, 0, nil)
	}
	expect(t, top(t, s, got(s.Build(t.Context(), build, nil, nil))), files{"kept": "1"})
}

func TestAViewWithoutPullsIdentifiesAnImageByItsManifest(t *testing.T) {
	t.Parallel()
	m, s := newRegistry(t), open(t, t.TempDir())
	view := s.WithoutPulls()
	recipe := got(view.Manifests().Image(t.Context(), m.ref)).Recipe
	if _, err := view.Image(t.Context(), m.ref); !errors.Is(err, ErrNotPulled) || m.count(forLayer) > 0 {
		t.Fatalf("%d layers were asked for: %v", m.count(forLayer), err)
	}
	if whole := got(s.Image(t.Context(), m.ref)); whole.Recipe != recipe || got(view.Image(t.Context(), m.ref)).Digest != whole.Digest {
		t.Errorf("the image is %s, and was %s by its manifest", whole.Recipe, recipe)
	}
}
