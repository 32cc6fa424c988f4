package service

import (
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

	"github.com/reprise/reprise/internal/access"
)

// Access says who may use the service, and which addresses a request may name.
type Access struct {
	// Tokens, if set, are demanded of everyone. Without them the service answers only its owner.
	Tokens       access.Tokens
	modelServers []*url.URL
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
	if !resolved.IP.IsLoopback() && a.Tokens == nil {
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

// checkHead refuses what can be refused without reading a request's body.
func (s *Service) checkHead(r *http.Request) huma.StatusError {
	// Under DNS rebinding a page's origin is the Host, but that is the page's name and none of ours.
	if s.Access.Tokens == nil && !isLoopback(r.Host) {
		return huma.Error403Forbidden("without --tokens the service answers only to localhost and loopback addresses")
	}
	if fromAnotherOrigin(r) {
		return huma.Error403Forbidden("requests from web pages of other origins are refused")
	}
	if err := s.Access.authorize(r); err != nil {
		return err
	}
	if r.ContentLength > s.Limits.Body {
		return s.tooLarge()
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
	if a.Tokens == nil && !access.FromOwner(r) {
		return huma.Error403Forbidden("without --tokens the service answers only to the account that started it")
	}
	if a.Tokens == nil || r.URL.Path == "/healthz" {
		return nil
	}
	reads := (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.Header.Get("Upgrade") == ""
	switch scope := a.Tokens.Scope(r); {
	case scope == "":
		return huma.Error401Unauthorized("send a valid token, as Authorization: Bearer TOKEN")
	case scope == access.Read && !reads:
		return huma.Error403Forbidden("this token may only read")
	}
	return nil
}
