package blobtest

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"regexp"
	"sync"
	"time"

	"github.com/minio/minio-go/v7/pkg/signer"
)

// Front stands before a Server, on loopback, as Amazon's own would: far away, and with keys that expire.
// It accepts any access key that has not expired, and signs the request again for the Server.
type Front struct {
	URL string
	// Busy, if it is set before any request, picks those that get a 503.
	Busy    func(*http.Request) bool
	expired sync.Map
}

var signedBy = regexp.MustCompile(`Credential=([^/]+)/`)

// Front starts a front that adds a delay to each request. It ends with the test.
func (s *Server) Front(delay time.Duration) *Front {
	f := new(Front)
	proxy := &httputil.ReverseProxy{
		Transport: &http.Transport{MaxIdleConnsPerHost: 256}, ErrorLog: log.New(io.Discard, "", 0), BufferPool: new(buffers),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host = "http", s.Address, s.Address
			r.Out.Header.Del("X-Amz-Security-Token")
			r.Out = signer.SignV4(*r.Out, accessKey, secretKey, "", region)
		},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(delay)
		key := signedBy.FindStringSubmatch(r.Header.Get("Authorization"))
		if f.Busy != nil && f.Busy(r) {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if key == nil {
			http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
		} else if _, expired := f.expired.Load(key[1]); expired {
			http.Error(w, "<Error><Code>ExpiredToken</Code></Error>", http.StatusBadRequest)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	s.t.Cleanup(server.Close)
	f.URL = server.URL
	return f
}

// Expire has the front answer ExpiredToken to an access key from now on.
func (f *Front) Expire(key string) { f.expired.Store(key, true) }

// Credentials returns the text of a shared credentials file that holds an access key.
func Credentials(key string) string {
	return "[default]\naws_access_key_id=" + key + "\naws_secret_access_key=secret\naws_session_token=token\n"
}

// buffers keeps the front from spending a benchmark's CPU on garbage.
type buffers struct{ pool sync.Pool }

func (b *buffers) Put(buffer []byte) { b.pool.Put(&buffer) }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, 32<<10)
}
