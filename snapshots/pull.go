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

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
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
	entry, err := s.object(ctx, object{
		kind: kindImage, key: sum(ref.Name(), platform.String()), label: text, shared: true,
		build: func(ctx context.Context, dir string) error { return advise(ref, saveManifest(ctx, ref, dir)) },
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
		layer, err := remote.Layer(ref.Context().Digest(manifest.Layers[i].Digest.String()), pullOptions(ctx)...)
		if err != nil {
			return nil, advise(ref, err)
		}
		r, err := layer.Compressed()
		return r, advise(ref, err)
	})
}

func pullOptions(ctx context.Context) []remote.Option {
	return []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithPlatform(platform)}
}

func saveManifest(ctx context.Context, ref name.Reference, dir string) error {
	img, err := remote.Image(ref, pullOptions(ctx)...)
	if err != nil {
		return err
	}
	for file, get := range map[string]func() ([]byte, error){manifestFile: img.RawManifest, configFile: img.RawConfigFile} {
		data, err := get()
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, file), data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// advise adds what to do to an error from a registry.
func advise(ref name.Reference, err error) error {
	var refusal *transport.Error
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case !errors.As(err, &refusal):
		return fmt.Errorf("%w; if the registry is out of reach, give --image an archive from `docker save`, or \"host\"", err)
	case refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%w; check the name, or run `docker login %s`", err, ref.Context().RegistryStr())
	}
	return err
}
