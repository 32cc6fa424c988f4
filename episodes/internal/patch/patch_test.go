package patch

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func anyFile(t *rapid.T) *File {
	lines := rapid.SliceOfN(rapid.SampledFrom([]string{"a\n", "b\n", "\n", "a\r\n", "-- x\n", "++ y\n", "@@ -1 +1 @@\n", "\\ No\n", "\xff", " ", "}\n"}), 0, 30)
	switch mode := rapid.SampledFrom([]fs.FileMode{0, 0o644, 0o644, 0o644, 0o755, fs.ModeSymlink}).Draw(t, "mode"); mode {
	case 0:
		return nil
	case fs.ModeSymlink:
		return &File{mode, []byte(rapid.SampledFrom([]string{"x", "y z"}).Draw(t, "target"))}
	default:
		return &File{mode, []byte(strings.Join(lines.Draw(t, "lines"), ""))}
	}
}

func (f *File) write(name string) error {
	switch {
	case f == nil:
		return nil
	case f.Mode == fs.ModeSymlink:
		return os.Symlink(string(f.Data), name)
	}
	return os.WriteFile(name, f.Data, f.Mode)
}

func (f *File) String() string {
	if f == nil {
		return "none"
	}
	return fmt.Sprintf("%s %q", f.gitMode(), f.Data)
}

func read(name string) *File {
	info, err := os.Lstat(name)
	if err != nil {
		return nil
	}
	if target, err := os.Readlink(name); err == nil {
		return &File{info.Mode(), []byte(target)}
	}
	data, _ := os.ReadFile(name)
	return &File{info.Mode(), data}
}

func TestGitAndPatchApplyAnyChange(t *testing.T) {
	scratch := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		names := []string{"plain", "a b", "q\"\\\té\xff\n", "-x "}
		var text []byte
		var was, now []*File
		for i, name := range names {
			was, now = append(was, anyFile(t)), append(now, anyFile(t))
			section, err := Section(name, was[i], now[i])
			if text = append(text, section...); err != nil {
				t.Fatal(err)
			}
		}
		for _, argv := range [][]string{{"git", "apply"}, {"patch", "-p1", "--batch"}} {
			dir, err := os.MkdirTemp(scratch, "")
			for i, name := range names {
				err = errors.Join(err, was[i].write(filepath.Join(dir, name)))
			}
			command := exec.Command(argv[0], argv[1:]...)
			command.Dir, command.Stdin = dir, bytes.NewReader(text)
			if output, failed := command.CombinedOutput(); err != nil || failed != nil && len(text) > 0 {
				t.Fatalf("%s: %v\n%s\n%s", argv[0], errors.Join(err, failed), output, text)
			}
			for i, name := range names {
				if got := read(filepath.Join(dir, name)); got.String() != now[i].String() {
					t.Fatalf("%s made %q %s, want %s\n%s", argv[0], name, got, now[i], text)
				}
			}
		}
	})
}

func TestWhatNoDiffCanHoldIsRefused(t *testing.T) {
	for want, data := range map[error][]byte{ErrBinary: {'a', 0}, ErrTooLong: bytes.Repeat([]byte("\n"), maxLines+1)} {
		if _, err := Section("f", nil, &File{Data: data}); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}
