package episodes_test

import (
	"crypto/rand"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/reprise/reprise/internal/fetch"
)

// serveImage starts a registry with a new image, which holds the file /name. While busy is set, its layer gets a 429.
func (l lab) serveImage() (ref string, busy *atomic.Bool) {
	image, err := crane.Image(map[string][]byte{"name": []byte(rand.Text())})
	must(l, err)
	config, err := image.ConfigFile()
	must(l, err)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: config.RootFS})
	must(l, err)
	manifest, err := image.Manifest()
	must(l, err)
	busy, handler := new(atomic.Bool), registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if busy.Load() && path.Base(r.URL.Path) == manifest.Layers[0].Digest.String() {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	l.Cleanup(server.Close)
	ref = server.Listener.Addr().String() + "/" + strings.ToLower(rand.Text()) // The tests' cache outlives the port.
	must(l, crane.Push(image, ref))
	return ref, busy
}

func TestAnOutageOfARegistryLeavesNoRecordAndIsNotRemembered(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const separate = "verifier.environment_mode = 'separate'\n"
	for _, files := range []taskFiles{
		{"task.toml": "environment.docker_image = 'REF'"},
		{"environment/Dockerfile": "FROM REF"},
		{"environment/Dockerfile": "FROM host", "environment/docker-compose.yaml": "services: {db: {image: REF}}"},
		{"task.toml": separate + "verifier.environment.docker_image = 'REF'"},
		{"task.toml": separate, "tests/Dockerfile": "FROM host\nCOPY --from=REF /name /\nCOPY test.sh /tests/"},
	} {
		ref, busy := l.serveImage()
		for name, text := range files {
			files[name] = strings.ReplaceAll(text, "REF", ref)
		}
		j := l.job(l.task(files), running("touch done"))
		j.Settings.Image = ""
		busy.Store(true)
		if record, err := l.engine.Run(fetch.WithLimit(t.Context(), 0), j); !errors.Is(err, fetch.ErrUnavailable) {
			t.Errorf("%v gave the error %v, and a row with %q", files, err, record.Episode.Error)
		}
		if busy.Store(false); files["tests/Dockerfile"] != "" { // The other images have no shell.
			l.ends("pass done", j)
		}
	}
}

func TestAVerifiersMissingImageIsFoundBeforeAnyEpisode(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	ref, _ := l.serveImage()
	j := l.job(l.task(taskFiles{"task.toml": "verifier.environment_mode = 'separate'\nverifier.environment.docker_image = '" + ref + ":absent'"}), nil)
	if _, err := l.engine.Environment(t.Context(), j.Task, j.Settings); err == nil || !strings.Contains(err.Error(), ref+":absent") {
		t.Errorf("the error is %v", err)
	}
}
