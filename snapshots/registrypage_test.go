package snapshots

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/reprise/reprise/internal/fetch"
)

func page(code int, kind, text string) registryFault {
	return func(w http.ResponseWriter, _ *http.Request, _ []byte) {
		w.Header().Set("Content-Type", kind)
		w.WriteHeader(code)
		_, _ = io.WriteString(w, text)
	}
}

func TestAPageFromAKnownRegistryIsAnOutage(t *testing.T) {
	t.Parallel()
	var group sync.WaitGroup
	defer group.Wait()
	for label, fault := range map[string]registryFault{
		"200": page(200, "text/html", "<html>maintenance</html>"), "long 200": page(200, "text/html", strings.Repeat("<p>later</p>", 1000)),
		"plain 200": page(200, "text/plain", "maintenance"), "404": page(404, "text/html", "<html>later</html>"),
		"empty 404": status(404), "a gateway's 404": page(404, "application/json", `{"message":"no route"}`),
	} {
		for _, kind := range []string{forPing, forToken, forManifest, forConfig, forLayer} {
			if kind == forPing && strings.Contains(label, "200") || kind == forToken && strings.Contains(label, "gateway") {
				continue // A registry may answer so itself.
			}
			group.Go(func() {
				t.Run(label+" for "+kind, func(t *testing.T) {
					m, s := newRegistry(t), open(t, t.TempDir())
					_, err := source{&s.registries, &s.served, got(name.ParseReference(m.ref))}.manifest(t.Context())
					check(t, err)
					m.fail(kind, 100, fault)
					if _, err := s.Image(fetch.WithLimit(t.Context(), 0), m.ref); !errors.Is(err, fetch.ErrUnavailable) {
						t.Errorf("it gave %v", err)
					}
					m.fail(kind, 2, fault)
					expectSample(t, s, m.ref)
				})
			})
		}
	}
}

func TestAMissingImageIsNotWaitedForThoughAPageSaysSo(t *testing.T) {
	t.Parallel()
	m, s := newRegistry(t), open(t, t.TempDir())
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	m.fail(forManifest, 1000, func(w http.ResponseWriter, r *http.Request, body []byte) {
		if strings.HasSuffix(r.URL.Path, "/absent") {
			http.NotFound(w, r)
		} else {
			_, _ = w.Write(body)
		}
	})
	absent := strings.TrimSuffix(m.ref, "1") + "absent"
	for range 2 { // Before the registry has served another, and after.
		_, err := s.Image(ctx, absent)
		if wantError(t, err, absent, "404"); !MayBeMisnamed(err) {
			t.Errorf("%v is of the wrong kind", err)
		}
		got(s.Manifests().Named(ctx, m.ref))
	}
}

func TestALayerThatStaysWrongOrMissingIsNoFaultOfTheTask(t *testing.T) {
	t.Parallel()
	for kind, fault := range map[string]registryFault{
		forLayer: page(404, "application/json", `{"errors":[{"code":"BLOB_UNKNOWN"}]}`), forStorage: garble,
	} {
		m, s := newRegistry(t), open(t, t.TempDir())
		m.fail(kind, 100, fault)
		_, err := s.Image(fetch.WithLimit(t.Context(), 0), m.ref)
		if wantError(t, err, m.ref, "push"); !IsOutage(err) || !errors.As(err, new(DeniedError)) || errors.Is(err, fetch.ErrUnavailable) {
			t.Errorf("%v is of the wrong kind", err)
		}
		m.fail(kind, 0, nil)
		expectSample(t, s, m.ref)
	}
}
