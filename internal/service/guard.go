package service

import (
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"mime"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/reprise/reprise/internal/textfile"
)

// The scopes of tokens. One that may run may also read.
const (
	scopeRead = "read"
	scopeRun  = "run"
)

const minToken = 16

// Access says who may use the service, and which addresses a request may name.
type Access struct {
	// scopes is by the digests of tokens, so that the time of a look-up tells nothing about one.
	scopes       map[[sha256.Size]byte]string
	modelServers []*url.URL
}

// ReadTokens makes the service demand one of a file's tokens. Each line is a scope and a token.
func (a *Access) ReadTokens(file string) error {
	text, err := textfile.ReadAll(file)
	if err != nil {
		return err
	}
	a.scopes = map[[sha256.Size]byte]string{}
	for i, line := range strings.Split(string(text), "\n") {
		// No message quotes the line, which holds a secret.
		switch words := strings.Fields(line); {
		case len(words) == 0 || strings.HasPrefix(words[0], "#"):
		case len(words) != 2 || words[0] != scopeRead && words[0] != scopeRun:
			return fmt.Errorf(`%s:%d: a line must be "read TOKEN" or "run TOKEN"`, file, i+1)
		case len(words[1]) < minToken:
			return fmt.Errorf("%s:%d: a token must have at least %d characters", file, i+1, minToken)
		case a.scopes[sha256.Sum256([]byte(words[1]))] != "":
			return fmt.Errorf("%s:%d: the token is repeated", file, i+1)
		default:
			a.scopes[sha256.Sum256([]byte(words[1]))] = words[0]
		}
	}
	if len(a.scopes) == 0 {
		return fmt.Errorf("%s holds no token", file)
	}
	return nil
}

// AllowModelServer lets requests name a base URL, or any path below it.
func (a *Access) AllowModelServer(address string) error {
	u, err := parseBaseURL(address)
	if err == nil {
		a.modelServers = append(a.modelServers, u)
	}
	return err
}

// parseBaseURL takes only what every parser reads the same way.
func parseBaseURL(address string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimRight(address, "/"))
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil ||
		strings.ContainsAny(address, `?#%\;`) || u.Path != "" && path.Clean(u.Path) != u.Path {
		return nil, errors.New("use a plain URL such as http://localhost:8000/v1, without a user, a query or escapes")
	}
	return u, nil
}

func (a *Access) checkModelServer(address string) error {
	u, err := parseBaseURL(address)
	if err != nil {
		return invalid("base_url: %v", err)
	}
	for _, allowed := range a.modelServers {
		if u.Scheme == allowed.Scheme && strings.EqualFold(u.Host, allowed.Host) && strings.HasPrefix(u.Path+"/", allowed.Path+"/") {
			return nil
		}
	}
	return huma.Error403Forbidden("base_url is not one that the service was given with --allow-model-server")
}

// Listen opens an address, with TLS if it is given a certificate. Beyond loopback it needs tokens.
func (a *Access) Listen(address, certFile, keyFile string) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	if !resolved.IP.IsLoopback() && a.scopes == nil {
		return nil, fmt.Errorf("--listen %s is not a loopback address, so anyone who reaches it could run code: add --tokens FILE", address)
	}
	var certificate tls.Certificate
	if certFile != "" {
		if certificate, err = tls.LoadX509KeyPair(certFile, keyFile); err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another --listen", err)
	}
	if certFile == "" {
		return listener, nil
	}
	return tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}), nil
}

// admit decides on a request from its head alone.
func (s *Service) admit(r *http.Request) huma.StatusError {
	// Under DNS rebinding a page's origin is the Host, but that is the page's name and none of ours.
	if s.Access.scopes == nil && !isLoopback(r.Host) {
		return huma.Error403Forbidden("without --tokens the service answers only to localhost and loopback addresses")
	}
	if fromAnotherOrigin(r) {
		return huma.Error403Forbidden("requests from web pages of other origins are refused")
	}
	if err := s.Access.authorize(r); err != nil {
		return err
	}
	if r.ContentLength > s.Limits.Body {
		return huma.NewError(http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is larger than the limit of %d bytes (--max-body)", s.Limits.Body))
	}
	// No page can send this type to another origin without asking first.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); r.ContentLength != 0 && kind != "application/json" {
		return huma.Error415UnsupportedMediaType("send the body as JSON, with Content-Type: application/json")
	}
	r.Header.Set("Content-Type", "application/json")
	return nil
}

func isLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	ip, err := netip.ParseAddr(name)
	return strings.EqualFold(name, "localhost") || err == nil && ip.IsLoopback()
}

func fromAnotherOrigin(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" && site != "same-origin" && site != "none" {
		return true
	}
	origin := r.Header.Get("Origin")
	u, err := url.Parse(origin)
	return origin != "" && (err != nil || !strings.EqualFold(u.Host, r.Host))
}

func (a *Access) authorize(r *http.Request) huma.StatusError {
	if a.scopes == nil || r.URL.Path == "/healthz" {
		return nil
	}
	// Clients that cannot set a header can still put the token in their URL, as its password.
	_, token, basic := r.BasicAuth()
	if kind, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); !basic && strings.EqualFold(kind, "Bearer") {
		token = bearer
	}
	reads := (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.Header.Get("Upgrade") == ""
	switch scope := a.scopes[sha256.Sum256([]byte(token))]; {
	case scope == "":
		return huma.Error401Unauthorized("send a valid token, as Authorization: Bearer TOKEN")
	case scope == scopeRead && !reads:
		return huma.Error403Forbidden("this token may only read")
	}
	return nil
}
