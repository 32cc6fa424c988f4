package sparse

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestDigestFollowsBytesAndNotHoles(t *testing.T) {
	ctx, base := t.Context(), t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		check := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		dense, err := os.MkdirTemp(base, "")
		check(err)
		copied, err := os.MkdirTemp(base, "")
		check(err)
		data := make([]byte, rapid.IntRange(1, 3*window).Draw(t, "size"))
		position := rapid.IntRange(0, len(data)-1)
		for _, at := range rapid.SliceOfN(position, 0, 6).Draw(t, "set") {
			data[at] = 1
		}
		check(os.WriteFile(filepath.Join(dense, "f"), data, 0o644))
		var pack bytes.Buffer
		check(Pack(ctx, &pack, dense))
		check(Unpack(bytes.NewReader(pack.Bytes()), copied))
		got, err := os.ReadFile(filepath.Join(copied, "f"))
		check(err)
		first, errFirst := Digest(ctx, dense)
		second, errSecond := Digest(ctx, copied)
		data[position.Draw(t, "flipped")] ^= 2
		check(os.WriteFile(filepath.Join(dense, "f"), data, 0o644))
		third, errThird := Digest(ctx, dense)
		check(errors.Join(errFirst, errSecond, errThird))
		if first != second || first == third || len(got) != len(data) {
			t.Fatalf("digests %s, of the copy %s, after a change %s", first, second, third)
		}
		check(os.Remove(filepath.Join(copied, "f")))
		cut := pack.Bytes()[:rapid.IntRange(0, pack.Len()-1).Draw(t, "cut")]
		if err := Unpack(bytes.NewReader(cut), copied); !errors.Is(err, ErrCorrupt) {
			t.Fatalf("a pack cut short gave %v", err)
		}
	})
}

func TestUnpackRefusesNamesOutsideTheFolder(t *testing.T) {
	base := t.TempDir()
	for _, name := range []string{"../f", base + "/f", "a/../../f", "absent/f", ".", "a\x00", strings.Repeat("a", 300)} {
		pack := bytes.NewBufferString(header)
		p := &packer{w: pack}
		if err := errors.Join(p.record(0, []byte(name)), p.record(0, nil), p.record(0, nil)); err != nil {
			t.Fatal(err)
		}
		if err := Unpack(pack, t.TempDir()); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%q gave %v", name, err)
		}
	}
}
