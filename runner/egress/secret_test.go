package egress

import (
	"compress/gzip"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"
)

var placeholder = Secret{name: "TOKEN"}.Placeholder()

// noting returns a handler that notes what credentials arrive.
func (w *world) noting(_ http.ResponseWriter, r *http.Request) {
	_, password, _ := r.BasicAuth()
	w.note("%s got %s %s %s %s", r.Host, r.Header.Get("X-Key"), password, r.URL.Path, r.URL.Query().Get("key"))
}

func TestSecretGoesToItsHostAlone(t *testing.T) {
	w := newWorld(t, Config{}, "TOKEN@a.test")
	client := w.start("*.test", w.noting).client()
	get := func(scheme, host string) string {
		return w.get(client, fmt.Sprintf("%s://me:%s@%s/%[2]s?key=%[2]s", scheme, placeholder, host), "X-Key", placeholder)
	}
	contains(t, get("https", "a.test"), "200 ")
	contains(t, get("https", "b.test"), "200 ")
	contains(t, get("http", "b.test:81"), "200 ")
	contains(t, get("http", "a.test"), "403 ", "only over TLS")
	contains(t, w.get(client, "https://a.test/", "Host", "b.test", "X-Key", placeholder), "403 ")
	seen, attempts := w.finish()
	got := func(host, value string) string { return fmt.Sprintf("%s got %s %[2]s /%[2]s %[2]s", host, value) }
	contains(t, seen, got("a.test", token), got("b.test", placeholder), got("b.test:81", placeholder))
	if strings.Count(seen, token) != 4 {
		t.Errorf("the network saw:\n%s", seen)
	}
	contains(t, attempts, "a.test:443 true with TOKEN: GET")
	lacks(t, attempts, "T0ken")
}

func TestSecretWithAPortGoesThereAlone(t *testing.T) {
	w := newWorld(t, Config{}, "TOKEN@a.test:8080")
	client := w.start("a.test", w.noting).client()
	w.get(client, "http://a.test:8080/", "X-Key", placeholder)
	w.get(client, "https://a.test/", "X-Key", placeholder)
	seen, _ := w.finish()
	contains(t, seen, "a.test:8080 got "+token, "a.test got "+placeholder)
}

func TestSecretIsNotSentToAHostThatFailsVerification(t *testing.T) {
	w := newWorld(t, Config{}, "TOKEN@a.test")
	w.proxy.config.RootCAs = x509.NewCertPool()
	contains(t, w.get(w.start("a.test", w.noting).client(), "https://a.test/", "X-Key", placeholder), "502 ", "certificate")
	seen, _ := w.finish()
	lacks(t, seen, "got")
}

func echo(w http.ResponseWriter, r *http.Request) {
	key := r.Header.Get("X-Key")
	switch r.URL.Path {
	case "/headers":
		w.Header().Set("Link", key)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Trailer", "X-Late")
		w.Header().Set("X-Url", url.QueryEscape(key))
		w.WriteHeader(http.StatusOK)
		w.Header().Set("X-Late", key)
	case "/bytes":
		for _, c := range []byte(key) {
			_, _ = flushing{w}.Write([]byte{c})
		}
	case "/basic":
		_, _ = io.WriteString(w, base64.StdEncoding.EncodeToString([]byte("me:"+key)))
	case "/gzip":
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		_, _ = io.WriteString(packed, key)
		_ = packed.Close()
	case "/range":
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(key))
	case "/brotli":
		w.Header().Set("Content-Encoding", "br")
		_, _ = io.WriteString(w, key[:9])
	case "/partial":
		w.WriteHeader(http.StatusPartialContent)
		_, _ = io.WriteString(w, key[:9])
	case "/garbage":
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, key[:9]+" x\r\n\r\n")
		_ = conn.Close()
	}
}

func TestEchoedSecretNeverReachesTheGuest(t *testing.T) {
	w := newWorld(t, Config{}, "TOKEN@a.test").start("a.test", echo)
	client := w.client()
	for path, want := range map[string]string{
		"/headers": "X-Url:[" + placeholder, "/bytes": placeholder + " <nil>", "/basic": placeholder, "/gzip": placeholder + " <nil>",
		"/range": placeholder + " <nil>", "/brotli": "403 ", "/partial": "403 ", "/garbage": "502 ",
	} {
		got := w.get(client, "https://a.test"+path, "X-Key", placeholder, "Range", "bytes=0-8", "Accept-Encoding", "br")
		contains(t, got, want)
		lacks(t, got, "T0ken", base64.StdEncoding.EncodeToString([]byte(token[:9])))
	}
	_, attempts := w.finish()
	lacks(t, attempts, "T0ken")
}
