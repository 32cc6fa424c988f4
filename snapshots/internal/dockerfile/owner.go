package dockerfile

import (
	"archive/tar"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	mode "github.com/tonistiigi/dchapes-mode"

	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

type owner struct{ uid, gid int }

// lookUpOwner reads USER[:GROUP], which may be empty. A number without a group serves for both.
func lookUpOwner(image *rootfs.FS, text string) (*owner, error) {
	if text == "" {
		return nil, nil
	}
	user, group, _ := strings.Cut(text, ":")
	o, err := lookUp(image, "/etc/passwd", user)
	if err != nil || group == "" {
		return o, err
	}
	g, err := lookUp(image, "/etc/group", group)
	if err != nil {
		return nil, err
	}
	return &owner{o.uid, g.uid}, nil
}

// lookUp returns the third and fourth fields of a name's line.
func lookUp(image *rootfs.FS, table, name string) (*owner, error) {
	if id, err := strconv.ParseUint(name, 10, 32); err == nil || name == "root" {
		return &owner{int(id), int(id)}, nil
	}
	text, _ := image.ReadFile(table)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) >= 4 && fields[0] == name {
			if id, err := strconv.Atoi(fields[2]); err == nil {
				gid, _ := strconv.Atoi(fields[3])
				return &owner{id, gid}, nil
			}
		}
	}
	return nil, fmt.Errorf("--chown: %q is not in the image's %s", name, table)
}

// parseMode returns the change that a --chmod makes, which may be empty, octal or symbolic.
func parseMode(text string) (func(*tar.Header), error) {
	if text == "" {
		return func(*tar.Header) {}, nil
	}
	if bits, err := strconv.ParseUint(text, 8, 12); err == nil {
		return func(h *tar.Header) { h.Mode = int64(bits) }, nil
	}
	change, err := mode.ParseWithUmask(text, 0)
	if err != nil || strings.ContainsAny(text, "0123456789") {
		return nil, fmt.Errorf("--chmod=%s is not a mode such as 755 or u+x", text)
	}
	return func(h *tar.Header) {
		changed := change.Apply(h.FileInfo().Mode())
		h.Mode = int64(changed.Perm())
		for flag, bit := range map[fs.FileMode]int64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000} {
			if changed&flag != 0 {
				h.Mode |= bit
			}
		}
	}, nil
}
