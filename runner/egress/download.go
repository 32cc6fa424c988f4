package egress

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/runner/egress/downloads"
)

// maxQueryBytes is the size of the largest body with which a POST can be a download.
const maxQueryBytes = 8 << 20

// Downloads is a session's use of a set of recorded downloads.
type Downloads struct {
	Set *downloads.Set
	// Phase names the entries that the session is served, and those that it adds.
	Phase string
	// Record lets the session add what its rules allow it to fetch.
	Record bool
	// IndexesOf, if set, is a phase whose apt indexes the session is also served. apt fetches none that
	// the image has, so a phase may have recorded none, and yet need them once they have been deleted.
	IndexesOf string
	// Private holds values that make a request unfit to be recorded, as secrets do.
	Private []string
}

// download is a request that only fetches something, so that a recorded response can answer it.
type download struct {
	// key leaves out the Accept header. The first response to be recorded for a URL is stored under
	// it, and any for other types under keyByAccept.
	key    downloads.Key
	accept string
}

func (d *download) keyByAccept() downloads.Key {
	key := d.key
	key.Variant += "\naccept " + d.accept
	return key
}

var (
	// queryPaths matches the paths at which a POST changes nothing: git's fetch, and npm's audit.
	queryPaths       = regexp.MustCompile(`/git-upload-pack$|/-/npm/v1/security/(advisories/bulk|audits(/quick)?)$`)
	credentialHeader = regexp.MustCompile(`(?i)auth|cookie|token|secret|password|api-?key`)
)

// asDownload returns a request as a download, or else the reason why it is none. It may read the
// request's body, which it then puts back.
func (s *Session) asDownload(r *http.Request, t target, scheme string) (_ *download, whyNot string) {
	var body []byte
	switch {
	case r.Header.Get("Upgrade") != "" && r.Header.Get("Upgrade") != "h2c":
		return nil, "it asks for another protocol"
	case r.Method == http.MethodPost && queryPaths.MatchString(r.URL.Path):
		var whole bool
		if body, whole = peekBody(r); !whole {
			return nil, "its body is too large, or is cut off"
		}
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		return nil, "a " + r.Method + " may change something"
	case r.ContentLength != 0:
		return nil, "it has a body"
	}
	if s.carriesSecret(r, body) {
		return nil, "it carries a secret, a password or a cookie"
	}
	d := &download{key: s.downloadKey(r.Method, t, scheme, r.URL), accept: strings.Join(r.Header.Values("Accept"), ", ")}
	if d.accept == "*/*" {
		d.accept = ""
	}
	if version := r.Header.Get("Git-Protocol"); version != "" {
		d.key.Variant = "git " + version
	}
	if r.Method == http.MethodPost {
		d.key.Variant += fmt.Sprintf("\nbody %x", sha256.Sum256(body))
	}
	return d, ""
}

func (s *Session) downloadKey(method string, t target, scheme string, address *url.URL) downloads.Key {
	// Clients differ in what they escape: apt writes "+" as "%2b". A "%2F" is not a "/", though.
	plain := url.URL{Path: address.Path, RawQuery: address.RawQuery}
	if strings.Contains(strings.ToUpper(address.RawPath), "%2F") {
		plain.RawPath = address.RawPath
	}
	return downloads.Key{
		Phase: s.downloads.Phase, Host: t.host, Port: t.port, Method: method, URL: scheme + "://" + t.hostHeader(scheme) + plain.RequestURI(),
	}
}

// peekBody returns a request's body, decompressed, and leaves it to be read again.
func peekBody(r *http.Request) (body []byte, whole bool) {
	body, err := io.ReadAll(io.LimitReader(r.Body, maxQueryBytes+1))
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), r.Body), r.Body}
	if err == nil && r.Header.Get("Content-Encoding") == "gzip" {
		var plain *gzip.Reader
		if plain, err = gzip.NewReader(bytes.NewReader(body)); err == nil {
			body, err = io.ReadAll(io.LimitReader(plain, maxQueryBytes+1))
		}
	}
	return body, err == nil && len(body) <= maxQueryBytes
}

func (s *Session) carriesSecret(r *http.Request, body []byte) bool {
	texts := []string{r.URL.RequestURI(), string(body)}
	for name, values := range r.Header {
		switch {
		case name == "Proxy-Authorization", name == "Referer", name == "Npm-Auth-Type": // The last only names a way to log in.
		case credentialHeader.MatchString(name):
			return true
		default:
			texts = append(texts, values...)
		}
	}
	return slices.ContainsFunc(texts, func(text string) bool { return s.private.String(text) != text })
}

// newPrivate returns the Redactor that finds what no recorded request may hold.
func (p *Proxy) newPrivate(values []string) *redact.Redactor {
	marks := map[string]string{}
	for _, value := range values {
		if !redact.IsPlaceholder(value) {
			marks[value] = redact.Mark
		}
	}
	for _, secret := range p.config.Secrets {
		marks[secret.Placeholder()] = redact.Mark
	}
	return redact.Replacing(marks)
}
