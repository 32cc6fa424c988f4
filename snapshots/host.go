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
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise/reprise/snapshots/hostfs"
	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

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

// host describes the system folders that show through an image.
type host struct {
	root  string
	state *hostfs.State
	// id identifies what shows, and what is hidden.
	id string
	// hidden holds state.Hidden as paths of this machine.
	hidden map[string]bool
	// folders are the hostfs.Folders that are folders, and links those that are symbolic links.
	folders []string
	links   map[string]string
}

// hostImage returns the image "host" as it was when it was last scanned.
func (s *Store) hostImage(ctx context.Context) (*Image, error) {
	h, err := s.host.get(ctx, s.local)
	if err != nil {
		return nil, fmt.Errorf("image host: %w", err)
	}
	return s.loadOnce(ctx, "host "+h.state.Stamp, "host", func(ctx context.Context, _ string) (*Image, error) {
		etc, err := rootfs.Scan(ctx, filepath.Join(h.root, "etc"), allowedInEtc)
		if err != nil {
			return nil, err
		}
		skeleton, err := h.skeletonKey(etc)
		if err != nil {
			return nil, err
		}
		recipe := sum(skeleton, h.state.Fingerprint)
		if s.host.view.Format1 && !h.state.Edited {
			recipe = h.format1Fingerprint(etc)
		}
		digest, err := s.layer(ctx, object{key: skeleton, label: "host"}, func(w io.Writer) error { return h.writeSkeleton(w, etc) })
		return &Image{
			Recipe: digestPrefix + recipe,
			Env:    []string{defaultPath, "HOME=/root", "LANG=C.UTF-8"},
			host:   h, layers: []string{digest},
		}, err
	})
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

// skeletonKey identifies the image's own files. It leaves out times, in which identical hosts differ.
func (h *host) skeletonKey(etc *rootfs.FS) (string, error) {
	digest := sha256.New()
	_, _ = fmt.Fprintln(digest, h.folders, h.links, etcOwn, skeletonFolders)
	err := etc.Root().Walk("etc", func(name string, f *rootfs.File) error {
		_, _ = fmt.Fprintln(digest, name, f.Mode, f.Size, f.Target)
		return f.CopyTo(digest)
	})
	return hex.EncodeToString(digest.Sum(nil)), err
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

// scan indexes the visible entries of the host's system folders that keep picks.
func (h *host) scan(ctx context.Context, keep rootfs.Filter) (*rootfs.FS, error) {
	return rootfs.Scan(ctx, h.root, func(name string, info fs.FileInfo) bool {
		top, _, _ := strings.Cut(name, "/")
		return slices.Contains(h.folders, top) && rootfs.Public(info) && !h.hidden[filepath.Join(h.root, name)] && keep(name, info)
	})
}

// mask returns a layer of whiteouts for all that is hidden, with the folders that lead to them.
func (h *host) mask(ctx context.Context) (*rootfs.FS, error) {
	above := map[string]bool{}
	for _, name := range h.state.Hidden {
		for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
			above[dir[1:]] = true
		}
	}
	mask, err := h.scan(ctx, func(name string, _ fs.FileInfo) bool { return above[name] })
	if err != nil {
		return nil, err
	}
	for _, name := range h.state.Hidden {
		mask.Whiteout(name)
	}
	return mask, nil
}

// emptyFolders returns the host's folders without their files. An overlay takes a folder's owner
// from its uppermost layer, so a copy of these lets an ordinary user's sandbox write there.
func (h *host) emptyFolders(ctx context.Context) (*rootfs.FS, error) {
	return h.scan(ctx, func(_ string, info fs.FileInfo) bool { return info.IsDir() })
}
