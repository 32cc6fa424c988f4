package rootfs

import (
	"archive/tar"
	"encoding/binary"
	"maps"
	"os"

	"github.com/reprise/reprise/internal/xattr"
)

// ReadXattrs adds the extended attributes to an FS that Scan made of dir.
func (s *FS) ReadXattrs(dir string) {
	_ = s.root.Walk(dir, func(name string, f *File) error {
		if f.Type == tar.TypeReg || f.IsDir() {
			f.Xattrs = xattr.Read(name)
		}
		return nil
	})
}

// capabilities returns those of the files that the layers made, by path.
func (s *FS) capabilities() map[string][]byte {
	found := map[string][]byte{}
	_ = s.root.walkOwn("", func(name string, e entry) error {
		if e.file != nil && e.file.Type == tar.TypeReg && e.file.Xattrs[xattr.Capability] != "" {
			found[name] = []byte(e.file.Xattrs[xattr.Capability])
		}
		return nil
	})
	return found
}

// onHost returns the attributes to give a file of a tree. An ordinary user's sandbox could not copy up an
// ACL, as it lacks the users that one names.
func onHost(set xattr.Set) xattr.Set {
	if os.Geteuid() != 0 {
		set = maps.Clone(set)
		delete(set, xattr.AccessACL)
		delete(set, xattr.DefaultACL)
	}
	return set
}

// onExt4 changes the ACLs in a set to the form that ext4 stores, and drops those that are malformed.
func onExt4(set xattr.Set) xattr.Set {
	for _, name := range []string{xattr.AccessACL, xattr.DefaultACL} {
		if stored := ext4ACL([]byte(set[name])); stored != nil {
			set[name] = string(stored)
		} else {
			delete(set, name)
		}
	}
	return set
}

// ext4ACL converts an ACL: a version, then entries of a tag, permissions and an id. ext4 has its own
// version, and keeps the id only where the tag is for a named user or group.
func ext4ACL(acl []byte) []byte {
	const version, storedVersion, entrySize, namedUser, namedGroup = 2, 1, 8, 0x02, 0x08
	if len(acl) < 4+entrySize || (len(acl)-4)%entrySize != 0 || binary.LittleEndian.Uint32(acl) != version {
		return nil
	}
	stored := binary.LittleEndian.AppendUint32(nil, storedVersion)
	for entry := acl[4:]; len(entry) > 0; entry = entry[entrySize:] {
		if tag := binary.LittleEndian.Uint16(entry); tag == namedUser || tag == namedGroup {
			stored = append(stored, entry[:entrySize]...)
		} else {
			stored = append(stored, entry[:4]...)
		}
	}
	return stored
}
