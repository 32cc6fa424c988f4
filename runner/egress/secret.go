package egress

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/internal/secret"
)

// Secret is a value that the proxy sends to one host on a guest's behalf. It grants no access by
// itself: the rules must allow that host. Printing or encoding a Secret never shows the value.
type Secret struct {
	name string
	// host has port 0 for any.
	host target
	// values returns those that the secret has had, which end with the present one.
	values func() []string
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// ParseSecret reads NAME@HOST or NAME@HOST:PORT, and takes the value from the variable NAME or its file.
// The value travels only over TLS, unless HOST is a local or private address or a PORT other than 443 is given.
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
	value, err := secret.Lookup(name)
	switch {
	case err != nil:
		return Secret{}, fmt.Errorf("secret %s: %w", name, err)
	case value == "":
		return Secret{}, fmt.Errorf("secret %s: that variable is not set, nor is %s", name, name+secret.Suffix)
	case len(value) < redact.MinLength || len(value) > secret.MaxBytes:
		return Secret{}, fmt.Errorf("secret %s: its value must have from %d to %d bytes", name, redact.MinLength, secret.MaxBytes)
	case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return Secret{}, fmt.Errorf("secret %s: its value has a control character, which cannot be sent in a header", name)
	}
	s := Secret{name: name, host: t, values: func() []string { return []string{value} }}
	if file := secret.FileOf(name); file != nil {
		s.values = func() []string {
			// One that is too short to be taken out of a response is never sent.
			return slices.DeleteFunc(append([]string{value}, file.Values()...), func(v string) bool { return len(v) < redact.MinLength })
		}
	}
	return s, nil
}

// Name returns the variable's name, on the host and in the guest.
func (s Secret) Name() string { return s.name }

// Value returns the real value as it is now.
func (s Secret) Value() string {
	values := s.values()
	return values[len(values)-1]
}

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
	for _, s := range p.config.Secrets {
		switch {
		case !s.goesTo(t):
		case r.URL.Scheme != "https" && !s.allowsPlain():
			if s.insert(r.Clone(r.Context())) {
				unsafe = append(unsafe, s.name)
			}
		case s.insert(r):
			used = append(used, s.name)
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
