package snapshots

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// files maps names to contents. "name/" is a folder, and content "->target" a symbolic link.
type files map[string]string

// got panics on an error, which fails the test with the line at fault.
func got[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func open(t *testing.T, dir string) *Store {
	s := got(Open(dir))
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func (f files) write(t *testing.T, dir string) string {
	t.Helper()
	for name, text := range f {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, ok := strings.CutPrefix(text, "->"); ok {
			check(t, os.Symlink(target, path))
		} else if strings.HasSuffix(name, "/") {
			check(t, os.MkdirAll(path, 0o755))
		} else {
			check(t, os.WriteFile(path, []byte(text), 0o644))
		}
	}
	return dir
}

// tar returns the files as an archive, owned by 7:8.
func (f files) tar() []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		h := &tar.Header{Name: name, Mode: 0o755, Uid: 7, Gid: 8, Size: int64(len(f[name]))}
		got(0, w.WriteHeader(h))
		got(io.WriteString(w, f[name]))
	}
	got(0, w.Close())
	return b.Bytes()
}

// layerOf returns a RunFunc whose steps all make the given changes.
func layerOf(f files) RunFunc {
	return func(_ context.Context, _ Step, layer io.Writer) error {
		_, err := layer.Write(f.tar())
		return err
	}
}

const absent = "<absent>"

// expect compares files under dir with their contents, or with absent.
func expect(t *testing.T, dir string, want files) {
	t.Helper()
	for name, text := range want {
		path := filepath.Join(dir, name)
		have := absent
		if target, err := os.Readlink(path); err == nil {
			have = "->" + target
		} else if exists(path) {
			data, _ := os.ReadFile(path)
			have = string(data)
		}
		if have != text {
			t.Errorf("%s holds %.100q, want %.100q", name, have, text)
		}
	}
}

func top(t *testing.T, s *Store, img *Image) string { return got(s.Tree(t.Context(), img)).Top }

// writing returns a snapshot's build function, which counts its calls.
func writing(text string, calls *int) func(context.Context, string) error {
	return func(_ context.Context, dir string) error {
		*calls++
		return os.WriteFile(filepath.Join(dir, "memory"), []byte(text), 0o600)
	}
}

// damage flips a byte of a file, and keeps its size and time.
func damage(t *testing.T, path string, at int) {
	info, data := got(os.Stat(path)), got(os.ReadFile(path))
	data[at] ^= 0xff
	check(t, os.Chmod(path, 0o600))
	check(t, os.WriteFile(path, data, 0))
	check(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
}
