// Package xattr carries the extended attributes that an image keeps between files and tar headers: file
// capabilities, ACLs and the user's own. It drops all others, as they belong to the host or to an overlay.
package xattr

import (
	"archive/tar"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The names of the attributes that the kernel acts on.
const (
	Capability = "security.capability"
	AccessACL  = "system.posix_acl_access"
	DefaultACL = "system.posix_acl_default"
)

const (
	paxPrefix = "SCHILY.xattr."
	// maxBytes bounds the attributes of one file to what a block of ext4 holds. Each takes overhead more than its name and value.
	maxBytes, overhead = 4000, 24
)

// Set maps the names of a file's attributes to their values. It is nil for none.
type Set map[string]string

func isKept(name string) bool {
	if own, found := strings.CutPrefix(name, "user."); found {
		return own != "" && len(name) <= 255 && !strings.HasPrefix(own, "overlay.") && !strings.ContainsAny(own, "=\x00")
	}
	return name == Capability || name == AccessACL || name == DefaultACL
}

// collect returns those of the named attributes that are kept and fit. The kernel's come first.
func collect(names []string, value func(name string) string) (set Set) {
	room := maxBytes
	for _, name := range slices.Sorted(slices.Values(names)) {
		if !isKept(name) {
			continue
		}
		if v := value(name); v != "" && len(name)+len(v)+overhead <= room {
			if set == nil {
				set = Set{}
			}
			set[name] = v
			room -= len(name) + len(v) + overhead
		}
	}
	return set
}

// FromHeader returns the attributes of a tar's entry.
func FromHeader(h *tar.Header) Set {
	var names []string
	for key := range h.PAXRecords {
		if name, found := strings.CutPrefix(key, paxPrefix); found {
			names = append(names, name)
		}
	}
	return collect(names, func(name string) string { return h.PAXRecords[paxPrefix+name] })
}

// Records returns the attributes as a tar header's PAXRecords.
func (s Set) Records() map[string]string {
	if len(s) == 0 {
		return nil
	}
	records := map[string]string{}
	for name, value := range s {
		records[paxPrefix+name] = value
	}
	return records
}

// Read returns the attributes that can be read of the file that a path leads to.
func Read(path string) Set {
	return collect(list(path), func(name string) string {
		value := make([]byte, maxBytes)
		n, _ := unix.Getxattr(path, name, value)
		return string(value[:max(n, 0)])
	})
}

func list(path string) []string {
	size, _ := unix.Listxattr(path, nil)
	if size <= 0 {
		return nil
	}
	names := make([]byte, size)
	n, _ := unix.Listxattr(path, names)
	return strings.Split(string(names[:max(n, 0)]), "\x00")
}

// Write gives the file that a path leads to those of the attributes that its file system, and this
// process's privileges, allow. Call it after a change of owner, which clears a capability.
func (s Set) Write(path string) {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		_ = unix.Setxattr(path, name, []byte(s[name]), 0)
	}
}

// Replace is Write, and also removes the file's other attributes, such as an ACL from its folder.
func (s Set) Replace(path string) {
	for _, name := range list(path) {
		if _, stays := s[name]; !stays && isKept(name) {
			_ = unix.Removexattr(path, name)
		}
	}
	s.Write(path)
}
