package snapshots

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/reprise/reprise/internal/fetch"
)

// source reads one image from its registry, and waits out the registry's passing faults.
type source struct {
	client *fetch.Client
	// served maps a registry to the name.Reference of the last manifest that it has served.
	served *sync.Map
	ref    name.Reference
}

func (s source) retry(ctx context.Context, try func(context.Context) error) error {
	return s.client.Retry(ctx, s.ref.Context().RegistryStr(), "the image "+s.ref.String(), try)
}

// logIn returns a transport with a new token. Each try logs in, since a wait may outlast a token, or the credentials of a helper.
func (s source) logIn(ctx context.Context, answers *ownAnswers) (http.RoundTripper, error) {
	repository := s.ref.Context()
	auth, err := authn.Resolve(ctx, authn.DefaultKeychain, repository)
	if err != nil {
		return nil, err
	}
	return transport.NewWithContext(ctx, repository.Registry, auth, answers, []string{repository.Scope(transport.PullScope)})
}

// manifest returns that of the image for this platform.
func (s source) manifest(ctx context.Context) (raw []byte, err error) {
	err = s.retry(ctx, func(ctx context.Context) error {
		answers := &ownAnswers{RoundTripper: s.client}
		raw, err = s.readManifest(ctx, answers)
		page, isPage := asPage(err)
		if !isPage {
			return err
		}
		if page.status == http.StatusOK && answers.greeted.Load() {
			return fetch.Transient(page)
		}
		// Some registries answer so for an image that they lack, but those go on serving the others.
		if served, ok := s.served.Load(s.ref.Context().RegistryStr()); ok {
			if _, err := (source{ref: served.(name.Reference)}).readManifest(ctx, answers); err != nil {
				return fetch.Transient(page)
			}
			if raw, err = s.readManifest(ctx, answers); !errors.As(err, &page) { // It has just come back.
				return err
			}
		}
		return fetch.Unreachable(page)
	})
	if err == nil {
		s.served.Store(s.ref.Context().RegistryStr(), s.ref)
	}
	return raw, err
}

func (s source) readManifest(ctx context.Context, answers *ownAnswers) ([]byte, error) {
	loggedIn, err := s.logIn(ctx, answers)
	if err != nil {
		return nil, err
	}
	img, err := remote.Image(s.ref, remote.WithContext(ctx), remote.WithTransport(loggedIn), remote.WithPlatform(platform))
	if err != nil {
		return nil, err
	}
	return img.RawManifest()
}

// blob fills an empty file with a layer or a configuration, and checks its digest. After a broken
// connection it asks only for the rest.
func (s source) blob(ctx context.Context, blob v1.Descriptor, file *os.File) error {
	var have, most int64
	err := s.retry(ctx, func(ctx context.Context) (err error) {
		fetch.Expect(ctx) // The manifest came from there.
		if have < blob.Size {
			have, err = s.append(ctx, blob, file, have)
		}
		if have > most {
			most = have
			fetch.Progress(ctx)
		}
		if page, ok := asPage(err); ok {
			return fetch.Transient(page)
		} else if err != nil {
			return err
		}
		if err = checkDigest(io.NewSectionReader(file, 0, have), blob.Digest); err != nil {
			have = 0
		}
		return err
	})
	if err == nil || ctx.Err() != nil || errors.Is(err, fetch.ErrUnavailable) || errors.As(err, new(*fs.PathError)) {
		return err
	}
	return BlobError{err}
}

// append adds to a file that holds the first bytes of a blob, and returns how many it then holds.
// It starts again if the server does not serve ranges.
func (s source) append(ctx context.Context, blob v1.Descriptor, file *os.File, have int64) (int64, error) {
	response, err := s.get(ctx, blob.Digest, have)
	if err != nil {
		return have, err
	}
	defer func() { _ = response.Body.Close() }()
	var body io.Reader = response.Body
	switch status := response.StatusCode; {
	case status == http.StatusOK:
		if body, err = blobBody(response, blob); err != nil {
			return have, err
		}
		have = 0
	case status == http.StatusPartialContent && strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", have)):
	case have > 0 && (status == http.StatusPartialContent || status == http.StatusRequestedRangeNotSatisfiable):
		return s.append(ctx, blob, file, 0)
	case response.Request.Response != nil: // The storage that a registry redirects to refuses an address that has expired.
		return have, fetch.Doubtful(fmt.Errorf("%s, where the registry keeps %s, answered %s", response.Request.URL.Host, blob.Digest, response.Status))
	default:
		return have, transport.CheckError(response, http.StatusOK)
	}
	n, err := io.CopyN(io.NewOffsetWriter(file, have), body, blob.Size-have)
	if whole := response.StatusCode == http.StatusOK && response.ContentLength >= 0; err == io.EOF && !whole {
		err = fetch.Transient(fmt.Errorf("%s broke off after %d of its %d bytes", blob.Digest, have+n, blob.Size))
	} else if err == io.EOF {
		err = fetch.Doubtful(fmt.Errorf("%s has %d bytes, and its manifest says %d", blob.Digest, have+n, blob.Size))
	}
	return have + n, err
}

// get asks for a blob from an offset on.
func (s source) get(ctx context.Context, digest v1.Hash, offset int64) (*http.Response, error) {
	loggedIn, err := s.logIn(ctx, &ownAnswers{RoundTripper: s.client})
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
