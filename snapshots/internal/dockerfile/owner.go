package dockerfile

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"github.com/moby/sys/user"
	mode "github.com/tonistiigi/dchapes-mode"

	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

// lookUpOwner reads USER[:GROUP], which may be empty. A number without a group serves for both.
func lookUpOwner(image *rootfs.FS, text string) (*user.ExecUser, error) {
	if text == "" {
		return nil, nil
	}
	text = strings.TrimSuffix(text, ":")
	if _, err := strconv.Atoi(text); err == nil {
		text += ":" + text
	}
	table := func(name string) io.Reader {
		lines, _ := image.ReadFile(name)
		return bytes.NewReader(append([]byte("root:x:0:0\n"), lines...)) // An image without the file has root too.
	}
	owner, err := user.GetExecUser(text, nil, table("/etc/passwd"), table("/etc/group"))
	if err != nil {
		return nil, fmt.Errorf("--chown: %q is not in the image's /etc/passwd and /etc/group: %w", text, err)
	}
	return owner, nil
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
