package snapshots

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

// format1Fingerprint is how the environments of a run of format 1 name the host image, and so what
// its resume must arrive at: the package databases, and the names and sizes where programs are installed.
func (h *host) format1Fingerprint(etc *rootfs.FS) string {
	digest := sha256.New()
	note := func(a ...any) { _, _ = fmt.Fprintln(digest, a...) }
	note(h.folders, h.links, etcOwn, skeletonFolders)
	for _, name := range []string{"etc/os-release", "var/lib/dpkg/status", "lib/apk/db/installed"} {
		data, _ := os.ReadFile(filepath.Join(h.root, name))
		note(name, sha256.Sum256(data))
	}
	places := []string{
		"usr", "usr/bin", "usr/sbin", "usr/lib", "usr/lib64", "usr/local", "usr/local/bin", "usr/local/sbin", "usr/local/lib",
		"usr/lib*/python3*/*-packages", "usr/local/lib*/python3*/*-packages",
		"usr/lib/node_modules", "usr/local/lib/node_modules", "var/lib/pacman/local",
	}
	for _, pattern := range slices.Concat(h.folders, places) {
		dirs, _ := fs.Glob(os.DirFS(h.root), pattern)
		for _, dir := range dirs {
			entries, _ := os.ReadDir(filepath.Join(h.root, dir))
			for _, e := range entries {
				if e.IsDir() && e.Name() != "__pycache__" {
					note(dir, e.Name())
				} else if info, err := e.Info(); err == nil && !e.IsDir() {
					note(dir, e.Name(), info.Size())
				}
			}
		}
	}
	_ = etc.Root().Walk("etc", func(name string, f *rootfs.File) error {
		note(name, f.Size, f.Target)
		return nil
	})
	return hex.EncodeToString(digest.Sum(nil))
}
