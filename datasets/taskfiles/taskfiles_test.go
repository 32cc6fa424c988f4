package taskfiles

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyScriptsAreChangedAndLinksAreNotFollowed(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(
		os.WriteFile(filepath.Join(dir, "test.sh"), []byte("\uFEFFa\r\nb\r\n"), 0o600),
		os.WriteFile(filepath.Join(dir, "unix.sh"), []byte("a\nb\r\n"), 0o600),
		os.WriteFile(filepath.Join(dir, "data"), []byte("a\r\n"), 0o600),
		os.Symlink("../outside", filepath.Join(dir, "link")),
	); err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for archive := tar.NewReader(Pack(os.DirFS(filepath.Dir(dir)), filepath.Base(dir))); ; {
		header, err := archive.Next()
		if err == io.EOF {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		content, _ := io.ReadAll(archive)
		got[header.Name] = fmt.Sprintf("%o %s%s", header.Mode, content, header.Linkname)
	}
	if want := map[string]string{"test.sh": "755 a\nb\n", "unix.sh": "755 a\nb\r\n", "data": "644 a\r\n", "link": "755 ../outside"}; !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// The step loop tells the host's faults from the policy's by this type.
func TestAMissingFolderIsAPathError(t *testing.T) {
	if _, err := io.ReadAll(Pack(os.DirFS(t.TempDir()), "none")); !errors.As(err, new(*fs.PathError)) {
		t.Errorf("got %v", err)
	}
}
