package egress

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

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
		if slices.ContainsFunc(p.config.Secrets, func(s Secret) bool { return strings.Contains(lower, strings.ToLower(s.Value())) }) {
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
