// Package patch writes unified diffs with git's headers, which both `git apply` and `patch -p1` take.
package patch

import (
	"bytes"
	"crypto/sha1"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
)

// maxLines bounds the memory that comparing two files takes.
const maxLines = 500_000

// Errors for a change that no section can hold.
var (
	// ErrBinary is for a file with a NUL byte. Only git could apply a change to it.
	ErrBinary  = errors.New("binary")
	ErrTooLong = fmt.Errorf("over %d lines", maxLines)
)

// File is one version of a regular file, or of a link, whose Data is its target.
type File struct {
	Mode fs.FileMode
	Data []byte
}

const linkMode = "120000"

// gitMode returns the part of the mode that git records.
func (f *File) gitMode() string {
	switch {
	case f.Mode.Type() == fs.ModeSymlink:
		return linkMode
	case f.Mode&0o100 != 0:
		return "100755"
	}
	return "100644"
}

func (f *File) data() []byte {
	if f == nil {
		return nil
	}
	return f.Data
}

// blobID returns git's short name for the content. patch needs it to delete an empty file.
func (f *File) blobID() string {
	if f == nil {
		return "0000000"
	}
	hash := sha1.New()
	_, _ = fmt.Fprintf(hash, "blob %d\x00%s", len(f.Data), f.Data)
	return fmt.Sprintf("%x", hash.Sum(nil))[:7]
}

// Section returns the part of a diff that turns one version of a file into another, where nil means no
// file. It is empty if git would see no difference.
func Section(name string, was, now *File) ([]byte, error) {
	both, sameData := was != nil && now != nil, bytes.Equal(was.data(), now.data())
	if was == now || both && sameData && was.gitMode() == now.gitMode() {
		return nil, nil
	}
	if both && (was.gitMode() == linkMode) != (now.gitMode() == linkMode) {
		removal, err := Section(name, was, nil)
		if err != nil {
			return nil, err
		}
		creation, err := Section(name, nil, now)
		return slices.Concat(removal, creation), err
	}
	text := header(name, was, now)
	if sameData {
		return text, nil
	}
	for _, data := range [][]byte{was.data(), now.data()} {
		if bytes.IndexByte(data, 0) >= 0 {
			return nil, ErrBinary
		}
		if bytes.Count(data, []byte("\n")) > maxLines {
			return nil, ErrTooLong
		}
	}
	text = fmt.Appendf(text, "--- %s\n+++ %s\n", label("a/", name, was), label("b/", name, now))
	const headerLines = 3 // The library's own.
	hunks := bytes.SplitN(diff.Diff("a", was.data(), "b", now.data()), []byte("\n"), headerLines+1)[headerLines]
	return append(text, hunks...), nil
}

func header(name string, was, now *File) []byte {
	text, mode := fmt.Appendf(nil, "diff --git %s %s\n", quote("a/"+name), quote("b/"+name)), ""
	switch {
	case was == nil:
		text = fmt.Appendf(text, "new file mode %s\n", now.gitMode())
	case now == nil:
		text = fmt.Appendf(text, "deleted file mode %s\n", was.gitMode())
	case was.gitMode() != now.gitMode():
		text = fmt.Appendf(text, "old mode %s\nnew mode %s\n", was.gitMode(), now.gitMode())
	default:
		mode = " " + now.gitMode()
	}
	if was.blobID() == now.blobID() {
		return text
	}
	return fmt.Appendf(text, "index %s..%s%s\n", was.blobID(), now.blobID(), mode)
}

func label(prefix, name string, file *File) string {
	if file == nil {
		return "/dev/null"
	}
	return quote(prefix + name)
}

// quote writes a name as a C string if it has any but plain characters. Git leaves spaces bare, which patch cannot always read.
func quote(name string) string {
	special := func(r rune) bool { return r <= ' ' || r >= 0x7f || r == '"' || r == '\\' }
	if !strings.ContainsFunc(name, special) {
		return name
	}
	quoted := []byte{'"'}
	for _, b := range []byte(name) {
		if b != ' ' && special(rune(b)) {
			quoted = fmt.Appendf(quoted, `\%03o`, b)
		} else {
			quoted = append(quoted, b)
		}
	}
	return string(quoted) + `"`
}
