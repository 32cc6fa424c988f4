package egress

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/redact"
)

// newScrubber returns the Redactor that turns every value that a secret has had into its placeholder,
// or nil if there are no secrets.
func newScrubber(secrets []Secret) *redact.Redactor {
	if len(secrets) == 0 {
		return nil
	}
	type held struct {
		value  string
		secret *Secret
	}
	return redact.Rotating(func() (all []held) {
		for i := range secrets {
			for _, value := range secrets[i].values() {
				all = append(all, held{value, &secrets[i]})
			}
		}
		return all
	}, func(all []held) *redact.Redactor {
		placeholders := map[string]string{}
		for _, h := range all {
			placeholders[h.value] = h.secret.Placeholder()
		}
		return redact.Replacing(placeholders)
	})
}

// scrub puts placeholders in place of the secrets in a response. It denies one that it cannot search.
func (p *Proxy) scrub(resp *http.Response) error {
	if resp.StatusCode == http.StatusPartialContent {
		return denial("a partial response cannot be searched for secrets")
	}
	if resp.Body != http.NoBody {
		plain, err := decompress(resp)
		if err != nil {
			return err
		}
		resp.Body = struct {
			io.Reader
			io.Closer
		}{p.scrubber.Reader(plain), resp.Body}
		resp.Header.Del("Content-Encoding")
		resp.Header.Del("Content-Length")
	}
	resp.Header.Del("Accept-Ranges")
	for name, values := range resp.Header {
		for i := range values {
			values[i] = p.scrubber.String(values[i])
		}
		// The case of a name has been changed by now.
		lower := strings.ToLower(name)
		isInName := func(value string) bool { return strings.Contains(lower, strings.ToLower(value)) }
		if slices.ContainsFunc(p.config.Secrets, func(s Secret) bool { return slices.ContainsFunc(s.values(), isInName) }) {
			delete(resp.Header, name)
		}
	}
	return nil
}

// decompress deals with servers that compress although they were asked not to.
func decompress(resp *http.Response) (plain io.Reader, err error) {
	switch strings.ToLower(strings.Join(resp.Header.Values("Content-Encoding"), ",")) {
	case "", "identity":
		return resp.Body, nil
	case "gzip", "x-gzip":
		plain, err = gzip.NewReader(resp.Body)
	case "deflate":
		plain, err = zlib.NewReader(resp.Body)
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		return nil, denial("the response's encoding cannot be searched for secrets")
	}
	return plain, nil
}
