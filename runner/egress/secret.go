package egress

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/redact"
)

// Secret is a value that the proxy sends to one host on a guest's behalf. It grants no access by
// itself: the rules must allow that host. Printing or encoding a Secret never shows the value.
type Secret struct {
	name string
	// host has port 0 for any.
	host  target
	value func() string
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// ParseSecret reads NAME@HOST or NAME@HOST:PORT, and takes the value from the variable NAME. The value
// travels only over TLS, unless HOST is a local or private address or a PORT other than 443 is given.
func ParseSecret(spec string) (Secret, error) {
	name, host, found := strings.Cut(spec, "@")
	if !found || !variableName.MatchString(name) {
		// It is not quoted, since it may hold the value.
		return Secret{}, errors.New("a secret is NAME@HOST or NAME@HOST:PORT, where the variable NAME holds its value")
	}
	t, err := parseTarget(host, 0)
	if err != nil {
		return Secret{}, fmt.Errorf("secret %s: it goes to one host, not to %q: %w", name, host, err)
	}
	value := strings.TrimSpace(os.Getenv(name))
	switch {
	case value == "":
		return Secret{}, fmt.Errorf("secret %s: that variable is not set", name)
	case len(value) < redact.MinLength || len(value) > 16<<10:
		return Secret{}, fmt.Errorf("secret %s: its value must have from %d to %d bytes", name, redact.MinLength, 16<<10)
	case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return Secret{}, fmt.Errorf("secret %s: its value has a control character, which cannot be sent in a header", name)
	}
	return Secret{name: name, host: t, value: func() string { return value }}, nil
}

// Name returns the variable's name, on the host and in the guest.
func (s Secret) Name() string { return s.name }

// Value returns the real value, so that it can be kept out of stored text.
func (s Secret) Value() string { return s.value() }

// Placeholder returns what the guest holds in place of the value. It depends on the name alone.
func (s Secret) Placeholder() string {
	sum := sha256.Sum256([]byte(s.name))
	return fmt.Sprintf("reprise-secret-%x", sum[:12])
}

// String returns NAME@HOST or NAME@HOST:PORT.
func (s Secret) String() string { return s.name + "@" + strings.TrimSuffix(s.host.String(), ":0") }

func (s Secret) goesTo(t target) bool { return s.host.rule().holds(t.rule()) }

// allowsPlain reports whether the value may travel without TLS. That is not for the guest to choose.
func (s Secret) allowsPlain() bool {
	return s.host.port != 443 && (s.host.port != 0 || isSpecial(s.host.rule().addresses))
}

// guardsSecret reports whether the target's host may know a secret. Every port counts, since what
// is sent to one may be read back from another.
func (p *Proxy) guardsSecret(t target) bool {
	return slices.ContainsFunc(p.config.Secrets, func(s Secret) bool { return s.host.host == t.host })
}

// insertSecrets puts the target's secrets in place of their placeholders, and returns their names.
// It also asks for a response that can be searched: whole, and not compressed.
func (p *Proxy) insertSecrets(r *http.Request, t target) (used []string, err error) {
	for _, name := range []string{"Range", "If-Range", "Request-Range", "X-Ms-Range", "Accept-Charset"} {
		r.Header.Del(name)
	}
	r.Header.Set("Accept-Encoding", "identity")
	var unsafe []string
	for _, secret := range p.config.Secrets {
		switch {
		case !secret.goesTo(t):
		case r.URL.Scheme != "https" && !secret.allowsPlain():
			if secret.insert(r.Clone(r.Context())) {
				unsafe = append(unsafe, secret.name)
			}
		case secret.insert(r):
			used = append(used, secret.name)
		}
	}
	for _, name := range unsafe {
		if !slices.Contains(used, name) {
			return nil, fmt.Errorf("the secret %s is sent only over TLS", name)
		}
	}
	return used, nil
}

// insert reports whether the request held the placeholder.
func (s Secret) insert(r *http.Request) (found bool) {
	placeholder, value := s.Placeholder(), s.Value()
	swap := func(text, value string) string {
		found = found || strings.Contains(text, placeholder)
		return strings.ReplaceAll(text, placeholder, value)
	}
	r.URL.RawPath = swap(r.URL.EscapedPath(), url.PathEscape(value))
	r.URL.Path = swap(r.URL.Path, value)
	r.URL.RawQuery = swap(r.URL.RawQuery, url.QueryEscape(value))
	for _, values := range r.Header {
		for i := range values {
			values[i] = swap(values[i], value)
		}
	}
	scheme, encoded, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if pair, err := base64.StdEncoding.DecodeString(encoded); err == nil && strings.EqualFold(scheme, "Basic") {
		r.Header.Set("Authorization", scheme+" "+base64.StdEncoding.EncodeToString([]byte(swap(string(pair), value))))
	}
	return found
}
