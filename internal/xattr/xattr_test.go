package xattr

import (
	"archive/tar"
	"bytes"
	"maps"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestOnlyAnImagesAttributesAreKept(t *testing.T) {
	all := Set{
		Capability: "c", AccessACL: "a", "user.note": "n", "user.large": strings.Repeat("x", maxBytes),
		"user.overlay.opaque": "y", "trusted.overlay.redirect": "/etc", "security.selinux": "label", "user.": "x",
	}
	want := Set{Capability: "c", AccessACL: "a", "user.note": "n"}
	if got := FromHeader(&tar.Header{PAXRecords: all.Records()}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestWhatIsKeptSurvivesATar(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		given := Set{}
		for name, value := range rapid.MapOf(rapid.StringMatching(`(user|trusted)\.[a=. \n\x00é]{0,4}`), rapid.SliceOf(rapid.Byte())).Draw(t, "attributes") {
			given[name] = string(value)
		}
		kept := FromHeader(&tar.Header{PAXRecords: given.Records()})
		var archive bytes.Buffer
		if err := tar.NewWriter(&archive).WriteHeader(&tar.Header{Name: "file", PAXRecords: kept.Records()}); err != nil {
			t.Fatal(err)
		}
		header, err := tar.NewReader(&archive).Next()
		if err != nil || !maps.Equal(FromHeader(header), kept) {
			t.Fatalf("%v came back as %v: %v", kept, header, err)
		}
	})
}
