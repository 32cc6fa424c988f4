package episodes

import (
	"io/fs"
	"slices"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"
)

func TestAnyNameBecomesAPathThatCanBePrintedAndCreated(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "é", "/", ".", "..", "\\", "\x00", "\xff", "\x1b", "\u202e", "\n", strings.Repeat("\x01", 90), strings.Repeat("語", 70)})
	rapid.Check(t, func(t *rapid.T) {
		plain := plainPath("artifacts/" + strings.Join(rapid.SliceOf(pieces).Draw(t, "name"), ""))
		if !fs.ValidPath(plain) || strings.ContainsFunc(plain, func(r rune) bool { return !unicode.IsGraphic(r) || r == '\\' }) ||
			slices.ContainsFunc(strings.Split(plain, "/"), func(element string) bool { return len(element) > maxElement }) {
			t.Fatalf("got %q", plain)
		}
	})
}
