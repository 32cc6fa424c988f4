package taskfiles

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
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

// The digest is the one that the released program gave the same folder.
func TestTheArchiveOfAFolderNeverChanges(t *testing.T) {
	dir := t.TempDir()
	err := errors.Join(os.Mkdir(dir+"/tests", 0o700), os.Mkdir(dir+"/.git", 0o700), os.Symlink("../task.toml", dir+"/tests/link"))
	for name, content := range map[string]string{
		"task.toml": "", "instruction.md": "Do it.", "tests/test.sh": "true\r\n", ".git/HEAD": "", "\xe9": "Latin-1", strings.Repeat("é", 80): "long",
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	hash := sha256.New()
	archive := tar.NewWriter(hash)
	if err := errors.Join(err, os.Chmod(dir, 0o751), Archive(archive, Dir(dir), "a"), archive.Close()); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprintf("%x", hash.Sum(nil)); got != "070336308cfb1eb5960456db1a4ec11fd97d5dcae9f98eebf4a9729a71510341" {
		t.Errorf("got %s", got)
	}
}
