package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

const token = "T0ken/with+marks=end"

// These are only ever compared: the tests' dialer connects to servers on loopback.
var publicAddress, ownAddress = netip.MustParseAddr("11.0.0.1"), netip.MustParseAddr("11.0.0.2")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is a proxy whose network is two servers on loopback. Every name resolves to addresses, and
// every address leads to the TLS server on port 443 and to the plain one on any other.
type world struct {
	t         *testing.T
	proxy     *Proxy
	addresses []netip.Addr
	// public signed the TLS server's certificates, for a.test and b.test.
	public      *authority
	plain, tls  *httptest.Server
	url         *url.URL
	endSession  func()
	recordError error
	downloads   Downloads

	mu sync.Mutex
	// seen holds each lookup and dial, and what handlers note.
	seen     []string
	attempts []Attempt
}

func newWorld(t *testing.T, config Config, secrets ...string) *world {
	t.Helper()
	w := &world{t: t, addresses: []netip.Addr{publicAddress}}
	for _, spec := range secrets {
		t.Setenv("TOKEN", token)
		secret, err := ParseSecret(spec)
		w.must(err)
		config.Secrets = append(config.Secrets, secret)
	}
	var err error
	w.public, err = newAuthority()
	w.must(err)
	config.RootCAs = x509.NewCertPool()
	config.RootCAs.AppendCertsFromPEM(w.public.pem)
	config.Lookup = func(_ context.Context, host string) ([]netip.Addr, error) {
		w.note("lookup %s", host)
		return w.addresses, nil
	}
	config.Dial = func(_ context.Context, address netip.AddrPort) (net.Conn, error) {
		w.note("dial %v", address)
		if address.Port() == 443 {
			return net.Dial("tcp", w.tls.Listener.Addr().String())
		}
		return net.Dial("tcp", w.plain.Listener.Addr().String())
	}
	w.proxy, err = New(config)
	w.must(err)
	return w
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) note(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = append(w.seen, fmt.Sprintf(format, args...))
}

// start serves the handler upstream, and a session with these rules at w.url.
func (w *world) start(rules string, handler http.HandlerFunc) *world {
	w.plain, w.tls = httptest.NewServer(handler), httptest.NewUnstartedServer(handler)
	w.tls.TLS = new(tls.Config)
	for _, host := range []string{"a.test", "b.test"} {
		leaf, err := w.public.certificate(target{host: host})
		w.must(err)
		w.tls.TLS.Certificates = append(w.tls.TLS.Certificates, *leaf)
	}
	w.tls.Config.ErrorLog = log.New(io.Discard, "", 0)
	w.tls.StartTLS()
	session := w.proxy.NewSession(mustRules(w.t, rules), func(a Attempt) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.attempts = append(w.attempts, a)
		return w.recordError
	})
	if w.downloads.Set != nil {
		session.UseDownloads(w.downloads)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.must(err)
	w.url = &url.URL{Scheme: "http", Host: listener.Addr().String()}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { w.proxy.Serve(ctx, conn, session) })
		}
	})
	w.endSession = func() { cancel(); _ = listener.Close(); serving.Wait() }
	w.t.Cleanup(func() { w.endSession(); w.plain.Close(); w.tls.Close() })
	return w
}

// finish ends the session, and returns what the network saw and the attempts, a line each.
func (w *world) finish() (seen, attempts string) {
	w.endSession()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, a := range w.attempts {
		attempts += fmt.Sprintln(a.Target, a.Allowed, a.Detail)
	}
	return strings.Join(w.seen, "\n"), attempts
}

func (w *world) attemptsSoFar() []Attempt {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.attempts)
}

// trusted returns the certificates that a guest trusts.
func (w *world) trusted() []byte { return slices.Concat(w.public.pem, w.proxy.CACert()) }

func (w *world) client() *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(w.trusted())
	transport := &http.Transport{Proxy: http.ProxyURL(w.url), TLSClientConfig: &tls.Config{RootCAs: roots}, DisableCompression: true}
	w.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: time.Minute}
}

// get returns the status, headers and body of a response, and the error if any. header is name, value, ...
func (w *world) get(client *http.Client, address string, header ...string) string {
	req, err := http.NewRequest(http.MethodGet, address, nil)
	w.must(err)
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := client.Do(req)
	if err != nil {
		return "failed: " + err.Error()
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d %v %s %v", resp.StatusCode, resp.Header, body, err)
}

// raw sends bytes to the proxy, and returns all that comes back.
func (w *world) raw(text string) string {
	conn, err := net.Dial("tcp", w.url.Host)
	w.must(err)
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn, text)
	reply, _ := io.ReadAll(conn)
	return string(reply)
}

func hello(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "hello from "+r.Host) }

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%.2000s", want, text)
		}
	}
}

func lacks(t *testing.T, text string, unwanted ...string) {
	t.Helper()
	for _, part := range unwanted {
		if strings.Contains(strings.ToLower(text), strings.ToLower(part)) {
			t.Errorf("%q is in:\n%.2000s", part, text)
		}
	}
}
