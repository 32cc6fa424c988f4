package snapshots

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/rootfs"
)

// systemFolders are the top-level folders of the host that a sandbox sees.
var systemFolders = []string{"bin", "lib", "lib32", "lib64", "libx32", "sbin", "usr"}

// etcAllowed matches what is taken from the host's /etc, with all below it that anyone may read.
// Nothing that names the host, its users or its network, or may hold a credential, belongs here.
var etcAllowed = []string{
	"alternatives", "ld.so.*", "ld-musl-*", "os-release", "debian_version", "lsb-release", "*-release",
	"ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates.conf", "ca-certificates/extracted", "crypto-policies",
	"pki/ca-trust/extracted", "pki/tls/certs/ca-bundle*", "pki/tls/cert.pem", "pki/tls/openssl.cnf",
	"python3*", "perl/Net", "java*/*/*.security", "java*/*/*.policy", "java*/*/*.certs", "java*/security/policy",
	"java*/security/*.cfg", "java*/security/*.dat", "java*/*.cfg", "java*/logging.properties", "maven/m2.conf", "maven/logging",
	"R/Renviron", "R/Makeconf", "R/ldpaths", "chromium.d", "ImageMagick-*", "texmf", "groff",
	"terminfo", "fonts", "mime.types", "magic", "magic.mime", "protocols", "services", "inputrc", "locale.alias", "shells",
}

// etcOwn is the rest of a sandbox's /etc.
var etcOwn = map[string]string{
	"passwd":        "root:x:0:0:root:/root:/bin/bash\nuser:x:1000:1000:user:/home/user:/bin/bash\nnobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n",
	"group":         "root:x:0:\ntty:x:5:\nuser:x:1000:\nnogroup:x:65534:\n",
	"hosts":         "127.0.0.1 localhost sandbox\n::1 localhost\n",
	"hostname":      "sandbox\n",
	"nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\nservices: files\nprotocols: files\n",
}

// skeletonFolders gives the mode of each empty folder of the image.
var skeletonFolders = map[string]int64{
	"dev": 0o755, "etc": 0o755, "home": 0o755, "home/user": 0o755, "mnt": 0o755, "opt": 0o755, "proc": 0o555,
	"root": 0o700, "run": 0o755, "srv": 0o755, "sys": 0o555, "tmp": 0o1777, "workspace": 0o755,
	"var": 0o755, "var/cache": 0o755, "var/lib": 0o755, "var/log": 0o755, "var/tmp": 0o1777,
}

// The fingerprint covers the bytes of packageLists, and the names and sizes in installPlaces.
var (
	packageLists  = []string{"etc/os-release", "var/lib/dpkg/status", "lib/apk/db/installed"}
	installPlaces = []string{
		"usr", "usr/bin", "usr/sbin", "usr/lib", "usr/lib64", "usr/local", "usr/local/bin", "usr/local/sbin", "usr/local/lib",
		"usr/lib*/python3*/*-packages", "usr/local/lib*/python3*/*-packages",
		"usr/lib/node_modules", "usr/local/lib/node_modules", "var/lib/pacman/local",
	}
)

// host describes the system folders that show through an image.
type host struct {
	root        string
	fingerprint string
	// folders are the systemFolders that are folders, and links those that are symbolic links.
	folders []string
	links   map[string]string
}

func (s *Store) hostImage(ctx context.Context) (*Image, error) {
	h := &host{root: s.hostRoot, links: map[string]string{}}
	for _, name := range systemFolders {
		if target, err := os.Readlink(filepath.Join(h.root, name)); err == nil {
			h.links[name] = target
		} else if info, err := os.Stat(filepath.Join(h.root, name)); err == nil && info.IsDir() {
			h.folders = append(h.folders, name)
		}
	}
	etc, err := rootfs.Scan(ctx, filepath.Join(h.root, "etc"), allowedInEtc)
	if err != nil {
		return nil, err
	}
	h.fingerprint = h.takeFingerprint(etc)
	digest, err := s.layer(ctx, object{key: h.fingerprint, label: "host"}, func(w io.Writer) error { return h.writeSkeleton(w, etc) })
	return &Image{
		Recipe: digestPrefix + h.fingerprint,
		Env:    []string{defaultPath, "HOME=/root", "LANG=C.UTF-8"},
		host:   h, layers: []string{digest},
	}, err
}

// allowedInEtc keeps what etcAllowed matches, and the folders that lead there.
func allowedInEtc(name string, info fs.FileInfo) bool {
	if !rootfs.Public(info) || strings.HasSuffix(name, ".key") || info.Name() == "__pycache__" {
		return false
	}
	return slices.ContainsFunc(etcAllowed, func(pattern string) bool {
		for name := name; ; {
			want, patternRest, morePattern := strings.Cut(pattern, "/")
			have, nameRest, moreName := strings.Cut(name, "/")
			if ok, _ := path.Match(want, have); !ok || !morePattern || !moreName {
				return ok && (!morePattern || info.IsDir())
			}
			pattern, name = patternRest, nameRest
		}
	})
}

// takeFingerprint leaves out times and inode numbers, in which identical hosts differ.
func (h *host) takeFingerprint(etc *rootfs.FS) string {
	digest := sha256.New()
	note := func(a ...any) { _, _ = fmt.Fprintln(digest, a...) }
	note(h.folders, h.links, etcOwn, skeletonFolders)
	for _, name := range packageLists {
		data, _ := os.ReadFile(filepath.Join(h.root, name))
		note(name, sha256.Sum256(data))
	}
	for _, pattern := range slices.Concat(h.folders, installPlaces) {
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

func (h *host) writeSkeleton(w io.Writer, etc *rootfs.FS) error {
	out := rootfs.NewWriter(w)
	out.Edit = func(header *tar.Header) {
		header.Uid, header.Gid = 0, 0
		if header.Name == "home/user" {
			header.Uid, header.Gid = 1000, 1000
		}
		// A module keeps its time, against which Python checks the compiled copy.
		if !strings.HasSuffix(header.Name, ".py") {
			header.ModTime = rootfs.Epoch
		}
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(skeletonFolders)) {
		errs = append(errs, out.Add(name, &rootfs.File{Type: tar.TypeDir, Mode: skeletonFolders[name]}))
	}
	links := map[string]string{"etc/mtab": "/proc/self/mounts", "etc/localtime": "/usr/share/zoneinfo/UTC", "var/run": "/run"}
	maps.Copy(links, h.links)
	for _, name := range slices.Sorted(maps.Keys(links)) {
		errs = append(errs, out.Add(name, &rootfs.File{Type: tar.TypeSymlink, Mode: 0o777, Target: links[name]}))
	}
	errs = append(errs, etc.Root().Walk("etc", out.Add))
	for _, name := range slices.Sorted(maps.Keys(etcOwn)) {
		errs = append(errs, out.Text("etc/"+name, etcOwn[name], 0o644))
	}
	return errors.Join(append(errs, out.Close())...)
}

// scan indexes what anyone may read of the host's system folders, or only the folders among that.
func (h *host) scan(ctx context.Context, foldersOnly bool) (*rootfs.FS, error) {
	return rootfs.Scan(ctx, h.root, func(name string, info fs.FileInfo) bool {
		top, _, _ := strings.Cut(name, "/")
		return slices.Contains(h.folders, top) && rootfs.Public(info) && (info.IsDir() || !foldersOnly)
	})
}
