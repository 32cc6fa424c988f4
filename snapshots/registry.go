package snapshots

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/reprise/reprise/internal/fetch"
)

// maxDocument bounds a manifest or a token.
const maxDocument = 100 << 20

// source reads one image from its registry, and waits out the registry's passing faults.
type source struct {
	client *fetch.Client
	ref    name.Reference
}

func (s source) retry(ctx context.Context, try func(context.Context) error) error {
	return s.client.Retry(ctx, s.ref.Context().RegistryStr(), "the image "+s.ref.String(), try)
}

// logIn returns a transport with a new token. Each try logs in, since a wait may outlast a token, or the credentials of a helper.
func (s source) logIn(ctx context.Context) (http.RoundTripper, error) {
	repository := s.ref.Context()
	auth, err := authn.Resolve(ctx, authn.DefaultKeychain, repository)
	if err != nil {
		return nil, err
	}
	return transport.NewWithContext(ctx, repository.Registry, auth, wholeDocuments{s.client}, []string{repository.Scope(transport.PullScope)})
}

// manifest returns that of the image for this platform.
func (s source) manifest(ctx context.Context) (raw []byte, err error) {
	err = s.retry(ctx, func(ctx context.Context) error {
		loggedIn, err := s.logIn(ctx)
		if err != nil {
			return err
		}
		img, err := remote.Image(s.ref, remote.WithContext(ctx), remote.WithTransport(loggedIn), remote.WithPlatform(platform))
		if err == nil {
			raw, err = img.RawManifest()
		}
		return err
	})
	return raw, err
}

// blob fills an empty file with a layer or a configuration, and checks its digest. After a broken
// connection it asks only for the rest.
func (s source) blob(ctx context.Context, blob v1.Descriptor, file *os.File) error {
	var have, most int64
	return s.retry(ctx, func(ctx context.Context) (err error) {
		fetch.Expect(ctx) // The manifest came from there.
		if have < blob.Size {
			have, err = s.append(ctx, blob, file, have)
		}
		if have > most {
			most = have
			fetch.Progress(ctx)
		}
		if err != nil {
			return err
		}
		if err = checkDigest(io.NewSectionReader(file, 0, have), blob.Digest); err != nil {
			have = 0
		}
		return err
	})
}

// append adds to a file that holds the first bytes of a blob, and returns how many it then holds.
// It starts again if the server does not serve ranges.
func (s source) append(ctx context.Context, blob v1.Descriptor, file *os.File, have int64) (int64, error) {
	response, err := s.get(ctx, blob.Digest, have)
	if err != nil {
		return have, err
	}
	defer func() { _ = response.Body.Close() }()
	switch status := response.StatusCode; {
	case status == http.StatusOK:
		have = 0
	case status == http.StatusPartialContent && strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", have)):
	case have > 0 && (status == http.StatusPartialContent || status == http.StatusRequestedRangeNotSatisfiable):
		return s.append(ctx, blob, file, 0)
	case response.Request.Response != nil: // The storage that a registry redirects to refuses an address that has expired.
		return have, fetch.Doubtful(fmt.Errorf("%s, where the registry keeps %s, answered %s", response.Request.URL.Host, blob.Digest, response.Status))
	default:
		return have, transport.CheckError(response, http.StatusOK)
	}
	n, err := io.CopyN(io.NewOffsetWriter(file, have), response.Body, blob.Size-have)
	if whole := response.StatusCode == http.StatusOK && response.ContentLength >= 0; err == io.EOF && !whole {
		err = fetch.Transient(fmt.Errorf("%s broke off after %d of its %d bytes", blob.Digest, have+n, blob.Size))
	} else if err == io.EOF {
		err = fetch.Doubtful(fmt.Errorf("%s has %d bytes, and its manifest says %d", blob.Digest, have+n, blob.Size))
	}
	return have + n, err
}

// get asks for a blob from an offset on.
func (s source) get(ctx context.Context, digest v1.Hash, offset int64) (*http.Response, error) {
	loggedIn, err := s.logIn(ctx)
	if err != nil {
		return nil, err
	}
	repository := s.ref.Context()
	address := fmt.Sprintf("%s://%s/v2/%s/blobs/%s", repository.Scheme(), repository.RegistryStr(), repository.RepositoryStr(), digest)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept-Encoding", "identity") // Offsets count the blob's own bytes.
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	return (&http.Client{Transport: loggedIn}).Do(request)
}

func checkDigest(r io.Reader, want v1.Hash) error {
	hash, err := v1.Hasher(want.Algorithm)
	if err != nil {
		return err
	}
	if _, err := io.Copy(hash, r); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != want.Hex {
		return fetch.Doubtful(fmt.Errorf("it is damaged: its digest is not %s", want))
	}
	return nil
}

// wholeDocuments notices a manifest or a token that was cut short in a response that looks complete.
type wholeDocuments struct{ http.RoundTripper }

func (t wholeDocuments) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.RoundTripper.RoundTrip(request)
	path := request.URL.Path
	if err != nil || response.StatusCode != http.StatusOK || path == "/v2/" || strings.Contains(path, "/blobs/sha") || request.Response != nil {
		return response, err
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, maxDocument))
	_ = response.Body.Close()
	if err != nil {
		return nil, err
	}
	err = json.NewDecoder(bytes.NewReader(data)).Decode(new(json.RawMessage))
	if len(data) < maxDocument && (errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)) {
		err = fmt.Errorf("the answer of %s broke off after %d bytes", request.URL.Host, len(data))
		if response.ContentLength >= 0 { // It may be stored so.
			return nil, fetch.Doubtful(err)
		}
		return nil, fetch.Transient(err)
	}
	response.Body = io.NopCloser(bytes.NewReader(data))
	return response, nil
}
