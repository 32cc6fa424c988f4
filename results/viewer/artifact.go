package viewer

import (
	"mime"
	"net/http"
	"path"
)

// serveArtifact sends one of an episode's files as a download. A policy wrote it, so no browser may show or run it.
func (v *Viewer) serveArtifact(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Query().Get("path")
	content, err := v.artifact(r, name)
	if err != nil {
		http.Error(w, err.Error(), statusOf(err))
		return
	}
	header := w.Header()
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	header.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox")
	_, _ = w.Write(content)
}

func (v *Viewer) artifact(r *http.Request, name string) ([]byte, error) {
	run, record, err := v.record(r)
	if err != nil {
		return nil, err
	}
	artifact, ok := record.Artifact(name)
	if !ok {
		return nil, notFound("The episode has no such file.")
	}
	return run.Artifact(r.Context(), artifact.Digest)
}
