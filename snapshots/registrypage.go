package snapshots

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/reprise/reprise/internal/fetch"
)

const (
	// maxDocument bounds a manifest or a token.
	maxDocument = 100 << 20
	// sniffLength is how much http.DetectContentType looks at.
	sniffLength = 512
)

// pageError is an answer that is not the registry's own, such as an ingress gives while its backend restarts.
type pageError struct {
	host   string
	status int
}

func (e pageError) Error() string {
	return fmt.Sprintf("%s answered %d %s, and not as a registry does", e.host, e.status, http.StatusText(e.status))
}

// asPage finds a pageError, but not that of plain HTTP that was tried beside a bad certificate.
func asPage(err error) (pageError, bool) {
	page, ok := errors.AsType[pageError](err)
	return page, ok && !errors.As(err, new(*tls.CertificateVerificationError))
}

// ownAnswers turns a page into a pageError, and notices a manifest or a token that was cut short in a
// response that looks complete. It leaves the content of a blob to its reader.
type ownAnswers struct {
	http.RoundTripper
	// greeted says that the server has answered the ping as only a registry does.
	greeted atomic.Bool
}

func (t *ownAnswers) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.RoundTripper.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	first := request
	for first.Response != nil && first.Response.Request != nil {
		first = first.Response.Request
	}
	status, path := response.StatusCode, first.URL.Path
	ping, blob := path == "/v2/", strings.Contains(path, "/blobs/sha")
	manifest := !blob && strings.Contains(path, "/manifests/")
	switch {
	case request.Method != http.MethodGet && status == http.StatusNotFound: // A token server without OAuth, which is then asked another way.
		return response, nil
	case status == http.StatusUnauthorized && ping:
		t.greeted.Store(true)
		return response, nil
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusRequestedRangeNotSatisfiable,
		status < http.StatusBadRequest && (blob || status != http.StatusOK):
		return response, nil
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, maxDocument))
	_ = response.Body.Close()
	if err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(data))
	var fields map[string]json.RawMessage
	err = json.NewDecoder(bytes.NewReader(data)).Decode(&fields)
	own := err == nil
	switch {
	case status != http.StatusOK && blob && request != first: // Storage has errors of its own kind.
		own = !strings.HasPrefix(response.Header.Get("Content-Type"), "text/html")
	case status != http.StatusOK && (ping || blob || manifest):
		own = fields["errors"] != nil
	case status != http.StatusOK:
	case ping:
		if own || response.Header.Get("Docker-Distribution-Api-Version") != "" {
			t.greeted.Store(true)
		}
		return response, nil
	case len(data) == maxDocument:
		return response, nil
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF):
		err = fmt.Errorf("the answer of %s broke off after %d bytes", request.URL.Host, len(data))
		if response.ContentLength >= 0 { // It may be stored so.
			return nil, fetch.Doubtful(err)
		}
		return nil, fetch.Transient(err)
	case manifest:
		own = fields["schemaVersion"] != nil || fields["layers"] != nil || fields["manifests"] != nil
	}
	if !own {
		return nil, pageError{request.URL.Host, status}
	}
	return response, nil
}

// blobBody returns the body of a 200 for a blob, or a pageError if that is a text in the blob's place.
func blobBody(response *http.Response, blob v1.Descriptor) (io.Reader, error) {
	if response.ContentLength == blob.Size {
		return response.Body, nil
	}
	start, err := io.ReadAll(io.LimitReader(response.Body, sniffLength))
	if err != nil {
		return nil, err
	}
	sniffed, declared := http.DetectContentType(start), response.Header.Get("Content-Type")
	isText := strings.HasPrefix(sniffed, "text/") && (strings.HasPrefix(declared, "text/") || strings.Contains(declared, "json"))
	mayBeConfig := !blob.MediaType.IsLayer() && bytes.HasPrefix(bytes.TrimSpace(start), []byte("{"))
	if strings.HasPrefix(sniffed, "text/html") || isText && len(start) > 0 && !mayBeConfig {
		return nil, pageError{response.Request.URL.Host, response.StatusCode}
	}
	return io.MultiReader(bytes.NewReader(start), response.Body), nil
}
