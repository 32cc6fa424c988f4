package plan

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/blob"
)

func TestAWorkerGetsADatasetsFolderWithADockerfile(t *testing.T) {
	t.Parallel()
	sweep := environments(t, "datasets: [{path: open.jsonl, grader: own.py, image: env}]")
	p, _ := planOf(t, Request{Source: sweep, Policies: []string{"nop"}})
	store, err := blob.Open(t.Context(), t.TempDir())
	must(t, err)
	launch := Launch{Manifest: Manifest{Spec: p.Spec}}
	launch.Images, err = p.LocalImages(t.Context())
	must(t, err)
	must(t, p.Upload(t.Context(), store))
	must(t, launch.UploadImages(t.Context(), store))

	must(t, os.Remove(filepath.Join(filepath.Dir(sweep), "env", "Dockerfile")))
	loaded, err := launch.Load(t.Context(), store, t.TempDir())
	must(t, err)
	if text, err := os.ReadFile(filepath.Join(firstJobs(t, loaded)["open"].Settings.Image, "Dockerfile")); string(text) != "FROM host\n" {
		t.Errorf("the worker's Dockerfile is %q (%v)", text, err)
	}
	if _, err := p.LocalImages(t.Context()); err == nil || !strings.Contains(err.Error(), "workers cannot see") {
		t.Errorf("a root file system's folder gives %v", err)
	}
}
