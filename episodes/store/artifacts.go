package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
)

// artifactsDir holds the files that episodes have left, as they are, each named by its SHA-256.
const artifactsDir = "artifacts/"

var artifactDigest = regexp.MustCompile(`^sha256:([0-9a-f]{64})$`)

func artifactKey(digest string) (string, error) {
	match := artifactDigest.FindStringSubmatch(digest)
	if match == nil {
		return "", fmt.Errorf("%.100q is not the digest of an artifact: %w", digest, fs.ErrInvalid)
	}
	return artifactsDir + match[1], nil
}

// PutArtifact stores a file under its digest, unless another episode of the run has.
func (s *Store) PutArtifact(ctx context.Context, digest string, content []byte) error {
	key, err := artifactKey(digest)
	if err != nil {
		return err
	}
	if found, err := s.blobs.Exists(ctx, key); found || err != nil {
		return err
	}
	return ignore(fs.ErrExist, s.blobs.Create(ctx, key, content))
}

// Artifact returns the file that an artifact event names. The error is ErrCorrupt if it is missing, or
// does not have that digest.
func (s *Store) Artifact(ctx context.Context, digest string) ([]byte, error) {
	key, err := artifactKey(digest)
	if err != nil {
		return nil, err
	}
	content, err := s.blobs.ReadFile(ctx, key)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s: %w", blob.Join(s.location, key), corrupt("the artifact is missing"))
	case err == nil && episodes.ArtifactDigest(content) != digest:
		return nil, fmt.Errorf("%s: %w", blob.Join(s.location, key), corrupt("the artifact does not have this digest"))
	}
	return content, err
}

// CopyArtifacts takes the files that records name from the run that they come from. One that is damaged
// there is passed over, and whoever asks for it here is told that it is missing.
func (s *Store) CopyArtifacts(ctx context.Context, from *Store, records []episodes.Record) error {
	copied := map[string]bool{"": true}
	for i := range records {
		for _, artifact := range records[i].Artifacts() {
			if copied[artifact.Digest] {
				continue
			}
			content, err := from.Artifact(ctx, artifact.Digest)
			if err == nil {
				err = s.PutArtifact(ctx, artifact.Digest, content)
			}
			if copied[artifact.Digest] = true; err != nil && !errors.Is(err, ErrCorrupt) {
				return err
			}
		}
	}
	return nil
}
