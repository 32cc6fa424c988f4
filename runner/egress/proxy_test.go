package egress

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
)

func TestOnlyAllowedHostsAreLookedUpOrDialled(t *testing.T) {
	w := newWorld(t, Config{}).start("a.test", hello)
	w.addresses = []netip.Addr{netip.MustParseAddr("10.9.9.9"), publicAddress}
	client := w.client()
	contains(t, w.get(client, "http://a.test/x?key=1"), "200 ", "hello from a.test ")
	contains(t, w.get(client, "http://b.test/"), "403 ", "denied b.test:80: no rule allows it") // On the same connection.
	contains(t, w.get(client, "https://b.test/"), "Forbidden")
	contains(t, w.get(client, "https://a.test/"), "hello from a.test ")
	seen, attempts := w.finish()
	if want := "lookup a.test\ndial 11.0.0.1:80\nlookup a.test\ndial 11.0.0.1:443"; seen != want {
		t.Errorf("the network saw:\n%s", seen)
	}
	if want := `a.test:80 true GET /x
a.test:80 true status 200: GET /x
b.test:80 false no rule allows it: GET /
b.test:443 false no rule allows it: CONNECT
a.test:443 true CONNECT
a.test:443 true closed: CONNECT
`; attempts != want {
		t.Errorf("the attempts are:\n%s", attempts)
	}
	for _, a := range w.attempts {
		if a.Done != (a.Sent > 0 && a.Received > 0) {
			t.Errorf("the bytes of %+v", a)
		}
	}
}

func TestAttemptsSayBeforehandWhetherTheyHaveAnEffect(t *testing.T) {
	for _, test := range []struct {
		method, address, upgrade string
		effect                   bool
	}{
		{"GET", "http://a.test/", "", false},
		{"HEAD", "http://a.test/", "", false},
		{"OPTIONS", "http://a.test/", "", false},
		{"POST", "http://a.test/", "", true},
		{"DELETE", "http://a.test/", "", true},
		{"PURGE", "http://a.test/", "", true},
		{"GET", "http://a.test/", "websocket", true},
		{"GET", "https://a.test/", "", true}, // The proxy cannot see into this tunnel.
		{"GET", "https://b.test/", "", false},
		{"PUT", "https://b.test/", "", true},
	} {
		t.Run(test.method+" "+test.address+" "+test.upgrade, func(t *testing.T) {
			w := newWorld(t, Config{}, "TOKEN@b.test")
			w.start("*.test", func(http.ResponseWriter, *http.Request) {
				w.mu.Lock()
				defer w.mu.Unlock()
				if len(w.attempts) != 1 || w.attempts[0].Effect != test.effect {
					t.Errorf("when the request arrived, the attempts were %+v", w.attempts)
				}
			})
			request, err := http.NewRequest(test.method, test.address, nil)
			w.must(err)
			if test.upgrade != "" {
				request.Header.Set("Upgrade", test.upgrade)
			}
			response, err := w.client().Do(request)
			w.must(err)
			w.must(response.Body.Close())
			w.finish()
			if response.StatusCode != http.StatusOK || len(w.attempts) != 2 || w.attempts[1].Effect != test.effect {
				t.Errorf("status %d, attempts %+v", response.StatusCode, w.attempts)
			}
		})
	}
}

func TestRedirectIsLeftToTheGuest(t *testing.T) {
	w := newWorld(t, Config{}).start("a.test", http.RedirectHandler("http://b.test/", http.StatusFound).ServeHTTP)
	contains(t, w.get(w.client(), "http://a.test/"), "403 ", "denied b.test")
	seen, _ := w.finish()
	lacks(t, seen, "b.test")
}

func TestTLSNameMustMatch(t *testing.T) {
	w := newWorld(t, Config{}).start("a.test 11.0.0.1", hello)
	for address, name := range map[string]string{"https://a.test": "b.test", "https://11.0.0.1": "b.test", "https://a.test/unnamed": "11.0.0.1"} {
		client := w.client()
		client.Transport.(*http.Transport).TLSClientConfig.ServerName = name
		contains(t, w.get(client, address), "failed")
	}
	seen, attempts := w.finish()
	lacks(t, seen, "dial")
	contains(t, attempts, `a.test:443 false the TLS name "b.test"`, `11.0.0.1:443 false the TLS name "b.test"`, `a.test:443 false the TLS name ""`)
}

func TestTunnelWithoutTLSCarriesOnlyHTTPToItsHost(t *testing.T) {
	w := newWorld(t, Config{}).start("a.test", hello)
	const connect, end = "CONNECT a.test:80 HTTP/1.1\r\n\r\n", "Connection: close\r\n\r\n"
	contains(t, w.raw(connect+"GET / HTTP/1.1\r\nHost: a.test\r\n\r\nGET / HTTP/1.1\r\nHost: b.test\r\n"+end), "hello from a.test", "403 Forbidden")
	contains(t, w.raw("GET http://a.test/ HTTP/1.1\r\nHost: b.test\r\n"+end), "hello from a.test")
	w.raw(connect + "SSH-2.0-OpenSSH_9.2\r\n")
	w.raw(connect + "\x16\x03\x01\x00\x04\x01\x00\x00\x00")
	for _, line := range []string{"GET /", "OPTIONS *", "GET ftp://a.test/", "GET http://127.1/", "CONNECT a.test", "GET http://a.test@b.test/"} {
		contains(t, w.raw(line+" HTTP/1.1\r\nHost: a.test\r\n"+end), "403 Forbidden")
	}
	seen, attempts := w.finish()
	contains(t, attempts, `the Host header "b.test"`, "neither TLS nor HTTP", "greeting is malformed")
	if strings.Count(seen, "dial") != 2 {
		t.Errorf("the network saw:\n%s", seen)
	}
}

func TestAttemptThatCannotBeRecordedGoesNowhere(t *testing.T) {
	w := newWorld(t, Config{})
	w.recordError = errors.New("the disk is full")
	client := w.start("a.test", hello).client()
	contains(t, w.get(client, "http://a.test/"), "403 ")
	contains(t, w.get(client, "https://a.test/"), "failed")
	seen, _ := w.finish()
	lacks(t, seen, "dial")
}

func megabyte(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	_, _ = w.Write(bytes.Repeat([]byte("#"), 1<<20))
}

func TestByteLimitCutsTransfersOff(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		w := newWorld(t, Config{MaxBytes: 100_000}).start("a.test", megabyte)
		got := w.get(w.client(), scheme+"://a.test/")
		if n := strings.Count(got, "#"); n == 0 || n > 100_000 || strings.HasSuffix(got, "<nil>") {
			t.Errorf("%s: got %d bytes and %q", scheme, n, got[max(0, len(got)-30):])
		}
		contains(t, w.get(w.client(), "http://a.test/next"), "403 ", "100000 bytes")
		_, attempts := w.finish()
		if strings.Count(attempts, "false the limit of 100000 bytes") != 2 {
			t.Errorf("the attempts are:\n%s", attempts)
		}

		w = newWorld(t, Config{MaxBytes: 100_000}).start("a.test", megabyte)
		if resp, err := w.client().Post(scheme+"://a.test/", "", bytes.NewReader(make([]byte, 1<<20))); err == nil {
			_ = resp.Body.Close()
		}
		w.finish()
		if last := w.attempts[len(w.attempts)-1]; last.Allowed || last.Sent < 50_000 || last.Sent+last.Received > 100_000 {
			t.Errorf("%s: an upload ended as %+v", scheme, last)
		}
	}
}

func TestRateLimitsSlowTheGuest(t *testing.T) {
	w := newWorld(t, Config{BytesPerSecond: 2 << 20, AttemptsPerSecond: 10}).start("a.test", megabyte)
	client, start := w.client(), time.Now()
	const least = time.Second * (1<<20 - chunk) / (2 << 20) // The first chunk passes at once.
	if got := w.get(client, "https://a.test/"); strings.Count(got, "#") != 1<<20 || time.Since(start) < least {
		t.Errorf("got %d bytes in %v", len(got), time.Since(start))
	}
	start = time.Now()
	for range 15 {
		contains(t, w.get(client, "http://b.test/"), "403 ")
	}
	if took := time.Since(start); took < 400*time.Millisecond {
		t.Errorf("15 attempts took %v", took)
	}
}

func TestTrafficStopsWithTheSession(t *testing.T) {
	for _, address := range []string{"http://a.test/", "https://a.test/", "https://b.test/"} {
		w := newWorld(t, Config{}, "TOKEN@b.test").start("*.test", func(w http.ResponseWriter, r *http.Request) {
			_, _ = flushing{w}.Write([]byte("event\n"))
			<-r.Context().Done()
		})
		resp, err := w.client().Get(address)
		w.must(err)
		_, err = io.ReadFull(resp.Body, make([]byte, len("event\n")))
		w.must(err)
		w.endSession()
		if _, err := io.ReadAll(resp.Body); err == nil {
			t.Errorf("%s ended as if it were whole", address)
		}
		_ = resp.Body.Close()
	}
}

func TestServingOverAMultiplexedStream(t *testing.T) {
	w := newWorld(t, Config{}, "TOKEN@b.test").start("", hello)
	near, far := net.Pipe()
	host, err1 := yamux.Server(near, nil)
	guest, err2 := yamux.Client(far, nil)
	w.must(errors.Join(err1, err2))
	defer func() { _, _ = host.Close(), guest.Close() }()
	client, session := w.client(), w.proxy.NewSession(mustRules(t, "*.test"), nil)
	client.Transport.(*http.Transport).DialContext = func(context.Context, string, string) (net.Conn, error) { return guest.Open() }
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	served := make(chan struct{})
	addresses := []string{"http://a.test", "https://a.test", "https://b.test"}
	serve := func() {
		if stream, err := host.Accept(); err == nil {
			w.proxy.Serve(ctx, stream, session)
		}
		served <- struct{}{}
	}
	for _, address := range addresses {
		go serve()
		contains(t, w.get(client, address)+w.get(client, address+"/again"), "<nil>200 ", "hello from")
	}
	// This one never closes its half.
	go serve()
	silent, err := guest.Open()
	w.must(err)
	_, _ = io.WriteString(silent, "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n")
	_, err = silent.Read(make([]byte, 1000))
	w.must(err)
	cancel()
	for range len(addresses) + 1 {
		select {
		case <-served:
		case <-time.After(20 * time.Second):
			t.Fatal("Serve outlived its context")
		}
	}
}
