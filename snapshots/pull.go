package snapshots

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/reprise/reprise/internal/fetch"
	"github.com/reprise/reprise/snapshots/internal/cache"
)

// The files of an entry of kindImage.
const (
	manifestFile = "manifest.json"
	configFile   = "config.json"
)

// pull stores what a reference comes to, and then those of its layers that are missing.
func (s *Store) pull(ctx context.Context, text string) (*Image, error) {
	ref, err := name.ParseReference(text)
	if err != nil || strings.ContainsAny(text[:1], "./") {
		return nil, errors.New("it is not a registry reference such as python:3.12")
	}
	from := source{&s.registries, &s.served, ref}
	entry, err := s.object(ctx, object{
		kind: kindImage, key: sum(ref.Name(), platform.String()), label: text, shared: true,
		build: func(ctx context.Context, dir string) error { return advise(ref, saveManifest(ctx, from, dir)) },
	})
	if err != nil {
		return nil, err
	}
	config, errConfig := os.ReadFile(filepath.Join(s.cache.Path(entry), configFile))
	raw, errManifest := os.ReadFile(filepath.Join(s.cache.Path(entry), manifestFile))
	if err := errors.Join(errConfig, errManifest); err != nil {
		return nil, err
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(raw))
	if err != nil {
		return nil, err
	}
	return s.layeredImage(ctx, text, config, len(manifest.Layers), func(ctx context.Context, i int) (io.ReadCloser, error) {
		if s.noLayers {
			return nil, ErrNotPulled
		}
		layer, err := s.pullLayer(ctx, from, manifest.Layers[i])
		return layer, advise(ref, err)
	})
}

// saveManifest writes the files of an entry of kindImage.
func saveManifest(ctx context.Context, from source, dir string) error {
	raw, err := from.manifest(ctx)
	if err != nil {
		return err
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(raw))
	if err != nil {
		return fmt.Errorf("its manifest: %w", err)
	}
	if err := os.WriteFile(filepath.Join(dir, manifestFile), raw, 0o644); err != nil {
		return err
	}
	config, err := os.OpenFile(filepath.Join(dir, configFile), os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(from.blob(ctx, manifest.Config, config), config.Close())
}

// pullLayer returns a layer as the registry has it, in a file that is deleted when it is closed.
func (s *Store) pullLayer(ctx context.Context, from source, layer v1.Descriptor) (io.ReadCloser, error) {
	draft, err := s.cache.Draft()
	if err != nil {
		return nil, err
	}
	file := scratchFile{draft: draft}
	if file.File, err = os.CreateTemp(draft.Dir, ""); err == nil {
		err = from.blob(ctx, layer, file.File)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// scratchFile is the only file of a draft that is never published.
type scratchFile struct {
	*os.File
	draft *cache.Draft
}

func (f scratchFile) Close() error {
	defer f.draft.Close()
	return f.File.Close()
}

// PullError is a failure to get an image from its registry.
type PullError struct{ error }

func (e PullError) Unwrap() error { return e.error }

// BlobError says that a registry does not supply a layer or a configuration that its manifest lists. The
// reference is right, so it is no fault of the task's.
type BlobError struct{ error }

func (e BlobError) Unwrap() error { return e.error }

// DeniedError says that a registry has refused this host in a way that waiting does not cure: for its
// credentials or its lack of them, or with a BlobError.
type DeniedError struct{ error }

func (e DeniedError) Unwrap() error { return e.error }

// advise makes a PullError that says what to do.
func advise(ref name.Reference, err error) error {
	refusal, refused := errors.AsType[*transport.Error](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fetch.ErrUnavailable):
	case refused && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden):
		err = DeniedError{fmt.Errorf("%w; check the name, or run `docker login %s`", err, ref.Context().RegistryStr())}
	case errors.As(err, new(pageError)):
		err = fmt.Errorf("%w; check the name, and that the registry is up", err)
	case errors.Is(err, fetch.ErrUnreachable):
		err = fmt.Errorf("%w; if the registry is out of reach, give --image an archive from `docker save`, or \"host\"", err)
	case errors.As(err, new(BlobError)):
		err = DeniedError{fmt.Errorf("%w; %s does not supply what the image's manifest lists: check it, or push the image again", err, ref.Context().RegistryStr())}
	}
	return PullError{err}
}

// IsOutage reports whether an error is that of a registry or a Remote that this host could not use just
// then. Another host or a later try may succeed, so it must not be remembered.
func IsOutage(err error) bool {
	return errors.Is(err, fetch.ErrUnavailable) || errors.As(err, new(RemoteError)) || MayBeMisnamed(err)
}

// MayBeMisnamed reports whether an outage is also what a wrong reference looks like: the registry has
// never answered, or it denies access.
func MayBeMisnamed(err error) bool {
	return !errors.Is(err, fetch.ErrUnavailable) && (errors.Is(err, fetch.ErrUnreachable) || errors.As(err, new(DeniedError)))
}
