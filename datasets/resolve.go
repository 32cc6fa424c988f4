package datasets

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/reprise/reprise/datasets/internal/shards"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/fetch"
)

// source is a public file, pinned by commit and by SHA-256.
type source struct {
	// file is its name in the cache, which becomes the dataset's name.
	file, url, digest string
}

var sources = map[string]source{
	"humaneval": {
		"humaneval.jsonl.gz",
		"https://raw.githubusercontent.com/openai/human-eval/6d43fb980f9fee3c892a914eda09951f772ad10d/data/HumanEval.jsonl.gz",
		"b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef",
	},
	"mbpp": {
		"mbpp.jsonl",
		"https://raw.githubusercontent.com/google-research/google-research/f82046ba5aabbbb427dbfd38a254d26bff08b533/mbpp/mbpp.jsonl",
		"ccf64ceae9c5403bf50a044cb6d505bfd2a2963ee58338ba268fd65beab92a9f",
	},
	"gsm8k": {
		"gsm8k.jsonl",
		"https://raw.githubusercontent.com/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl",
		"3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
	},
}

const maxDownload = 16 << 20

// Resolve returns the path to give to Load. An existing path, or a pattern, is returned as it is. The names
// humaneval, mbpp and gsm8k are downloaded once into cacheDir, and checked against a pinned digest.
func Resolve(ctx context.Context, nameOrPath, cacheDir string) (string, error) {
	_, err := os.Stat(nameOrPath)
	src, known := sources[strings.ToLower(nameOrPath)]
	switch {
	case err == nil, shards.IsPattern(nameOrPath):
		return nameOrPath, nil
	case !errors.Is(err, fs.ErrNotExist):
		return "", pathError(nameOrPath, err)
	case !known:
		return "", fmt.Errorf("%w, and not one of the names humaneval, mbpp and gsm8k", pathError(nameOrPath, err))
	}
	path, err := src.fetch(ctx, cacheDir)
	if err != nil {
		return "", fmt.Errorf("%s: %w", nameOrPath, err)
	}
	return path, nil
}

func (s source) fetch(ctx context.Context, cacheDir string) (string, error) {
	path := filepath.Join(cacheDir, "datasets", s.digest[:12], s.file)
	if data, err := os.ReadFile(path); err == nil && s.matches(data) {
		return path, nil
	}
	data, err := s.download(ctx)
	if err != nil {
		return "", fmt.Errorf("cannot download the dataset: %w; get %s some other way, and pass the file's path in place of the name", err, s.url)
	}
	// A store makes the file appear whole or not at all, also when several processes race to write it.
	cache, err := blob.Open(ctx, filepath.Dir(path))
	if err != nil {
		return "", err
	}
	return path, cache.Put(ctx, s.file, data)
}

func (s source) matches(data []byte) bool { return fmt.Sprintf("%x", sha256.Sum256(data)) == s.digest }

// download waits out the server's passing faults.
func (s source) download(ctx context.Context) (data []byte, err error) {
	address, err := url.Parse(s.url)
	if err != nil {
		return nil, err
	}
	var client fetch.Client
	err = client.Retry(ctx, address.Host, "the dataset "+s.file, func(ctx context.Context) (err error) {
		data, err = s.get(ctx, &http.Client{Transport: &client})
		return err
	})
	return data, err
}

func (s source) get(ctx context.Context, client *http.Client) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	// Otherwise a server that labels a .gz file as gzip-encoded would have it unpacked before the check.
	request.Header.Set("Accept-Encoding", "identity")
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %s", response.Status)
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, maxDownload))
	if err != nil || s.matches(data) {
		return data, err
	}
	err = fmt.Errorf("its SHA-256 digest is not the pinned %s", s.digest)
	if response.ContentLength < 0 { // It may have been cut short.
		err = fetch.Doubtful(err)
	}
	return nil, err
}
