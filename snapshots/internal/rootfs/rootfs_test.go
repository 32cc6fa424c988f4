package rootfs

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mholt/archives"
	"pgregory.net/rapid"
)

type failer interface {
	Helper()
	Fatal(...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// header reads "dir/", "file=text", "link->target", "link=>target" (hard) or "device!".
func header(spec string) (*tar.Header, string) {
	h := &tar.Header{Mode: 0o755, ModTime: Epoch}
	var ok bool
	if h.Name, h.Linkname, ok = strings.Cut(spec, "->"); ok {
		h.Typeflag = tar.TypeSymlink
	} else if h.Name, h.Linkname, ok = strings.Cut(spec, "=>"); ok {
		h.Typeflag = tar.TypeLink
	} else if h.Name, ok = strings.CutSuffix(spec, "!"); ok {
		h.Typeflag, h.Devmajor = tar.TypeBlock, 8
	} else if strings.HasSuffix(spec, "/") {
		h.Typeflag = tar.TypeDir
	} else {
		name, text, _ := strings.Cut(spec, "=")
		h.Name, h.Size = name, int64(len(text))
		return h, text
	}
	return h, ""
}

func applyRaw(t failer, s *FS, scratch string, raw []byte) error {
	f, err := os.CreateTemp(scratch, "layer")
	must(t, err)
	defer func() { must(t, f.Close()) }()
	if err := Normalize(context.Background(), f, bytes.NewReader(raw)); err != nil {
		return err
	}
	return s.Apply(f.Name())
}

func archive(t failer, specs []string, edit func(*tar.Header)) []byte {
	var raw bytes.Buffer
	w := tar.NewWriter(&raw)
	for _, spec := range specs {
		h, text := header(spec)
		if edit != nil {
			edit(h)
		}
		must(t, w.WriteHeader(h))
		_, err := w.Write([]byte(text))
		must(t, err)
	}
	must(t, w.Close())
	return raw.Bytes()
}

// listing describes a folder in the notation of header, with "name#" for a whiteout.
func listing(t failer, dir string) string {
	var specs []string
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		switch path := filepath.Join(dir, name); {
		case err != nil || name == ".":
		case e.IsDir():
			specs = append(specs, name+"/")
		case e.Type() == fs.ModeSymlink:
			target, _ := os.Readlink(path)
			specs = append(specs, name+"->"+target)
		case e.Type().IsRegular():
			text, _ := os.ReadFile(path)
			specs = append(specs, name+"="+string(text))
		default:
			specs = append(specs, name+"#")
		}
		return err
	}))
	return strings.Join(specs, " ")
}

func unpacked(t failer, s *FS, scratch string, donor Donor) string {
	dir, err := os.MkdirTemp(scratch, "tree")
	must(t, err)
	must(t, s.Unpack(context.Background(), dir, donor))
	return dir
}

func TestLayersFlatten(t *testing.T) {
	for _, c := range []struct{ name, host, layers, want string }{
		{"replace", "", "a=1 b=1 | a=2", "a=2 b=1"},
		{"whiteout", "", "d/a=1 d/b=1 e/f=1 | d/.wh.a .wh.e", "d/ d/b=1"},
		{"opaque spares its own layer", "", "d/a=1 d/s/x=1 | d/b=2 d/s/ d/.wh..wh..opq", "d/ d/b=2 d/s/"},
		{"opaque folder over a link", "", "real/a=1 d->real | d/ d/.wh..wh..opq", "d/ real/ real/a=1"},
		{"file over folder and back", "", "d/a=1 f=1 | d=2 f/", "d=2 f/"},
		{"through a link", "", "usr/bin/ bin->usr/bin | bin/x=1", "bin->usr/bin usr/ usr/bin/ usr/bin/x=1"},
		{"hard link outlives its first name", "", "a=1 b=>a | .wh.a", "b=1"},
		{"hard link keeps the old content", "", "a=1 b=>a | a=2", "a=2 b=1"},
		{"escapes stay inside", "", "../../a=1 /b=1 up->../.. up/c=1 abs->/ abs/d=1", "a=1 abs->/ b=1 c=1 d=1 up->../.."},
		{"devices are dropped", "", "dev/ dev/sda!", "dev/"},
		{"host file deleted", "a=1 b=1", "usr/.wh.a usr/.wh.absent", "usr/ usr/a#"},
		{"own file deleted", "a=1", "usr/a=2 usr/n=2 | usr/.wh.a usr/.wh.n", "usr/ usr/a#"},
		{"host folder opaque", "d/a=1 d/s/b=1", "usr/d/.wh..wh..opq usr/d/s/", "usr/ usr/d/ usr/d/a# usr/d/s/ usr/d/s/b#"},
		{"host folder made anew", "d/a=1", "usr/.wh.d | usr/d/n=2", "usr/ usr/d/ usr/d/a# usr/d/n=2"},
		{"through a host link", "real/a=1 l->real", "usr/l/n=2", "usr/ usr/real/ usr/real/n=2"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s, scratch := New(), t.TempDir()
			if c.host != "" {
				host := New()
				must(t, applyRaw(t, host, scratch, archive(t, strings.Fields(c.host), nil)))
				s.Above("usr", unpacked(t, host, scratch, Donor{}), nil)
			}
			for layer := range strings.SplitSeq(c.layers, "|") {
				must(t, applyRaw(t, s, scratch, archive(t, strings.Fields(layer), nil)))
			}
			if got := listing(t, unpacked(t, s, scratch, Donor{})); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestAttributesSurvive(t *testing.T) {
	s, scratch, when := New(), t.TempDir(), time.Unix(1_600_000_000, 0)
	must(t, applyRaw(t, s, scratch, archive(t, []string{"d/", "d/a=1", "d/b=>d/a"}, func(h *tar.Header) {
		h.Uid, h.Gid, h.Mode, h.ModTime = 12, 34, 0o6750, when
	})))
	dir := unpacked(t, s, scratch, Donor{})
	for name, links := range map[string]uint64{"d": 0, "d/a": 2} {
		var st syscall.Stat_t
		must(t, syscall.Lstat(filepath.Join(dir, name), &st))
		if st.Mode&0o7777 != 0o6750 || st.Mtim.Sec != when.Unix() || (links > 0 && uint64(st.Nlink) != links) {
			t.Errorf("%s: %+v", name, st)
		}
		if os.Geteuid() == 0 && (st.Uid != 12 || st.Gid != 34) {
			t.Errorf("%s belongs to %d:%d", name, st.Uid, st.Gid)
		}
	}
}

func TestBadLayersAreRefused(t *testing.T) {
	var huge bytes.Buffer
	must(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: maxBytes + 1}))
	for want, raw := range map[string][]byte{
		"not a file of the image": archive(t, []string{"a=>../../etc/passwd"}, nil),
		"too many levels":         archive(t, []string{"a->b", "b->a", "a/x=1"}, nil),
		"is not a folder":         archive(t, []string{"a=1", "a/x=1"}, nil),
		"a name may have":         archive(t, []string{strings.Repeat("a/", 2000)}, nil),
		"unexpected EOF":          archive(t, []string{"a=" + strings.Repeat("x", 2000)}, nil)[:1000],
		"128 GiB":                 huge.Bytes(),
	} {
		if err := applyRaw(t, New(), t.TempDir(), raw); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// state records all that a write could change in a folder.
func state(t failer, dir string) map[string]string {
	all := map[string]string{"": listing(t, dir)}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			all[path] = fmt.Sprint(info.Mode(), info.ModTime())
		}
		return err
	}))
	return all
}

func TestAnyLayersStayInsideAndAgreeWithADonor(t *testing.T) {
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		scratch, err := os.MkdirTemp(base, "")
		must(t, err)
		outside := filepath.Join(scratch, "outside")
		must(t, os.MkdirAll(filepath.Join(outside, "b"), 0o755))
		must(t, os.WriteFile(filepath.Join(outside, "a"), []byte("secret"), 0o644))
		name := rapid.Custom(func(t *rapid.T) string {
			parts := []string{"a", "a", "b", "b", "usr", "..", "../outside", outside, ".wh.a", ".wh.b", ".wh...", opaque}
			return strings.Join(rapid.SliceOfN(rapid.SampledFrom(parts), 1, 3).Draw(t, "parts"), "/")
		})
		spec := rapid.Custom(func(t *rapid.T) string {
			link := name.Draw(t, "target")
			return name.Draw(t, "name") + rapid.SampledFrom([]string{"/", "/", "=1", "=2", "->" + link, "->" + link, "=>" + link}).Draw(t, "kind")
		})
		s, donor, before := New(), Donor{}, state(t, outside)
		s.Above("usr", outside, nil)
		for _, specs := range rapid.SliceOfN(rapid.SliceOfN(spec, 1, 5), 1, 4).Draw(t, "layers") {
			if applyRaw(t, s, scratch, archive(t, specs, nil)) != nil {
				break
			}
			var donorBefore map[string]string
			if donor.Dir != "" {
				donorBefore = state(t, donor.Dir)
			}
			fresh, linked := unpacked(t, s, scratch, Donor{}), unpacked(t, s, scratch, donor)
			if a, b := listing(t, fresh), listing(t, linked); a != b || strings.Contains(a, "secret") {
				t.Fatalf("without a donor: %s\nwith one: %s", a, b)
			}
			if donor.Dir != "" && !maps.Equal(donorBefore, state(t, donor.Dir)) {
				t.Fatal("the donor changed")
			}
			donor = Donor{linked, donor.Layers + 1}
		}
		if !maps.Equal(before, state(t, outside)) {
			t.Fatal("a folder outside the root changed")
		}
		entries, err := os.ReadDir(scratch)
		must(t, err)
		for _, e := range entries {
			if n := e.Name(); n != "outside" && !strings.HasPrefix(n, "tree") && !strings.HasPrefix(n, "layer") {
				t.Fatalf("%s landed beside the root", n)
			}
		}
	})
}

func TestDecompressGoesByContent(t *testing.T) {
	// Some of the names begin like a zlib or a bzip2 stream, and the empty one stands for an empty tar.
	for _, name := range []string{"file", "x^2", "HK.txt", "BZh9", ""} {
		var plain bytes.Buffer
		out := NewWriter(&plain)
		if name != "" {
			if err := out.Text(name, strings.Repeat("text ", 1000), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if err := out.Close(); err != nil {
			t.Fatal(err)
		}
		streams := map[string][]byte{"plain": plain.Bytes()}
		for _, format := range []archives.Compression{archives.Gz{}, archives.Zstd{}, archives.Xz{}, archives.Bz2{}} {
			var packed bytes.Buffer
			w, err := format.OpenWriter(&packed)
			if err != nil {
				t.Fatal(err)
			}
			_, err = w.Write(plain.Bytes())
			if err := errors.Join(err, w.Close()); err != nil {
				t.Fatal(err)
			}
			streams[format.Extension()] = packed.Bytes()
		}
		for format, stream := range streams {
			r, err := Decompress(bytes.NewReader(stream))
			if err != nil {
				t.Fatalf("%q, %s: %v", name, format, err)
			}
			got, err := io.ReadAll(r)
			if err := errors.Join(err, r.Close()); err != nil || !bytes.Equal(got, plain.Bytes()) {
				t.Errorf("%q, %s: got %d other bytes, or %v", name, format, len(got), err)
			}
		}
	}
}
