package blob

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
)

var errForeign404 = errors.New("it answered 404, and not as an S3 server does")

// gatewayFilter fails a 404 that comes from a gateway whose S3 server is away. minio-go would report a missing object.
type gatewayFilter struct{ http.RoundTripper }

func (g gatewayFilter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := g.RoundTripper.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusNotFound {
		return response, err
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	if err = errors.Join(err, response.Body.Close()); err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	own := bytes.Contains(body, []byte("<Code>")) || response.Header.Get("X-Amz-Request-Id") != ""
	if request.Method == http.MethodHead { // Its answer has no body.
		own = own || response.Header.Get("X-Amzn-Requestid") != "" || !strings.HasPrefix(response.Header.Get("Content-Type"), "text/html")
	}
	if !own {
		return nil, errForeign404
	}
	return response, nil
}
