package snapshots

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	ocilayout "github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"

	"github.com/reprise/reprise/internal/testenv"
)

var sampleFiles = files{"etc/kept": "1", "etc/gone": absent, "app/new": "2"}

func sampleImage(arch string) v1.Image {
	img := got(mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, Config: v1.Config{Env: []string{"A=b"}, User: "7", WorkingDir: "/app"},
	}))
	for _, f := range []files{{"etc/kept": "1", "etc/gone": "1"}, {"etc/.wh.gone": "", "app/new": "2"}} {
		layer := got(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(f.tar())), nil }))
		img = got(mutate.AppendLayers(img, layer))
	}
	return img
}

func sampleIndex() v1.ImageIndex {
	var index v1.ImageIndex = empty.Index
	for _, arch := range []string{"s390x", platform.Architecture} {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: sampleImage(arch), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
	}
	return index
}

func expectSample(t *testing.T, s *Store, ref string) {
	t.Helper()
	img := got(s.Image(t.Context(), ref))
	expect(t, top(t, s, img), sampleFiles)
	id := got(sampleImage(platform.Architecture).ConfigName()).String()
	if img.Recipe != id || img.User != "7" || img.Workdir != "/app" || !slices.Equal(img.Env, []string{defaultPath, "A=b"}) {
		t.Errorf("%s is %+v", ref, img)
	}
}

func TestPullWithDockerCredentialsThenOffline(t *testing.T) {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "word" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	defer server.Close()
	address := server.Listener.Addr().String()
	ref := address + "/sample:1"
	check(t, remote.WriteIndex(got(name.ParseReference(ref)), sampleIndex(), remote.WithAuth(&authn.Basic{Username: "me", Password: "word"})))
	config, dir := files{"config.json": "{}"}.write(t, t.TempDir()), t.TempDir()
	t.Setenv("DOCKER_CONFIG", config)
	s := open(t, dir)
	_, err := s.Image(t.Context(), ref)
	wantError(t, err, ref, "docker login "+address)

	files{"config.json": fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, address, base64.StdEncoding.EncodeToString([]byte("me:word")))}.write(t, config)
	expectSample(t, s, ref)
	layer := got(filepath.Glob(dir + "/store/entries/layer/*/data/layer.tar"))[0]
	check(t, os.Chmod(layer, 0o600))
	check(t, os.Truncate(layer, 10))
	check(t, os.RemoveAll(dir+"/store/entries/tree"))
	expectSample(t, open(t, dir), ref)

	server.Close()
	s = open(t, dir)
	expectSample(t, s, ref)
	context := files{"Dockerfile": "FROM " + ref + "\nCOPY --from=" + ref + " /etc/kept .\n"}.write(t, t.TempDir())
	expect(t, top(t, s, got(s.Build(t.Context(), Dockerfile{Context: context}, nil, nil))), files{"app/kept": "1", "app/new": "2"})
}

func TestArchivesAndLayouts(t *testing.T) {
	dir := t.TempDir()
	check(t, tarball.WriteToFile(dir+"/saved", got(name.NewTag("sample:1")), sampleImage(platform.Architecture)))
	got(ocilayout.Write(dir+"/layout", mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: sampleIndex()})))
	check(t, exec.Command(testenv.Tool(t, "tar"), "-czf", dir+"/oci", "-C", dir+"/layout", ".").Run())
	for _, ref := range []string{"saved", "layout", "oci"} {
		expectSample(t, open(t, t.TempDir()), filepath.Join(dir, ref))
	}

	layers := got(sampleImage(platform.Architecture).Layers())
	files{"layout/blobs/sha256/" + got(layers[0].Digest()).Hex: string(files{"other": "x"}.tar())}.write(t, dir)
	check(t, tarball.WriteToFile(dir+"/foreign", got(name.NewTag("sample:1")), sampleImage("s390x")))
	files{"text": strings.Repeat("not a tar\n", 100), "nothing": "", "cut": string(got(os.ReadFile(dir + "/oci"))[:300])}.write(t, dir)
	for ref, want := range map[string]string{
		"layout": "layer 1: it is damaged", "foreign": "for linux/s390x", "text": "invalid tar header",
		"nothing": "holds no files", "cut": "unexpected EOF", "missing": "no such file",
	} {
		_, err := open(t, t.TempDir()).Image(t.Context(), filepath.Join(dir, ref))
		wantError(t, err, "image "+filepath.Join(dir, ref), want)
	}
}

func TestRootFileSystems(t *testing.T) {
	content := files{"bin/sh": "shell", "manifest.json": `{"name": "not an image"}`}
	var zipped bytes.Buffer
	z := gzip.NewWriter(&zipped)
	got(z.Write(content.tar()))
	check(t, z.Close())
	dir := files{"plain": string(content.tar()), "gz": zipped.String(), "zst": string(got(zstd.NewWriter(nil)).EncodeAll(content.tar(), nil))}.write(t, t.TempDir())
	content.write(t, dir+"/folder")
	cache := t.TempDir()
	s := open(t, cache)
	for _, ref := range []string{"plain", "gz", "zst", "folder"} {
		img := got(s.Image(t.Context(), filepath.Join(dir, ref)))
		if expect(t, top(t, s, img), content); ref != "folder" && img.Digest != got(s.Image(t.Context(), dir+"/plain")).Digest {
			t.Errorf("%s has a digest of its own", ref)
		}
	}
	files{"bin/sh": "edited"}.write(t, dir+"/folder")
	s = open(t, cache)
	expect(t, top(t, s, got(s.Image(t.Context(), dir+"/folder"))), files{"bin/sh": "edited"})
}
