package rootfs

import (
	"archive/tar"
	"bytes"
	"maps"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/internal/xattr"
)

func TestALayersAttributesReachTheDisk(t *testing.T) {
	const (
		owner, named = "\x01\x00\x06\x00", "\x02\x00\x04\x00\xe8\x03\x00\x00"
		capability   = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	)
	given := xattr.Set{
		xattr.Capability: capability, xattr.AccessACL: "\x02\x00\x00\x00" + owner + "\xff\xff\xff\xff" + named, xattr.DefaultACL: "malformed",
		"trusted.overlay.opaque": "y", "user.overlay.redirect": "/etc",
	}
	s := New()
	must(t, applyRaw(t, s, t.TempDir(), archive(t, []string{"ping=program"}, func(h *tar.Header) { h.PAXRecords = given.Records() })))
	var disk bytes.Buffer
	must(t, s.WriteTar(t.Context(), &disk))
	h, err := tar.NewReader(&disk).Next()
	must(t, err)
	want := xattr.Set{xattr.Capability: capability, xattr.AccessACL: "\x01\x00\x00\x00" + owner + named}.Records()
	if !maps.Equal(h.PAXRecords, want) {
		t.Errorf("got %q, want %q", h.PAXRecords, want)
	}
}

func TestAnyACLIsConvertedOrDropped(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		acl := append([]byte{2, 0, 0, 0}, rapid.SliceOf(rapid.ByteMax(8)).Draw(t, "entries")...)
		wellFormed := len(acl) > 4 && len(acl)%8 == 4
		if stored := ext4ACL(acl); (stored != nil) != wellFormed || len(stored) > len(acl) || len(stored)%4 != 0 {
			t.Fatalf("%x became %x", acl, stored)
		}
	})
}
