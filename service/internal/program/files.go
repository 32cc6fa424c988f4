package program

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/reprise/reprise/runner"
)

// maxFetched is the size of all the files that one request gets back.
const maxFetched = 32 << 20

var errTooLarge = errors.New("the files to fetch are larger than 32 MiB together")

// inside returns a name as an absolute path of the sandbox.
func inside(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(workdir, name)
}

func putFiles(ctx context.Context, sandbox *runner.Sandbox, request Request, lang language) error {
	files := map[string][]byte{}
	for name, content := range request.Files {
		files[inside(name)] = content
	}
	if request.Language != python { // The fork writes its own.
		files[inside(lang.file)] = []byte(request.Code)
	}
	if len(files) == 0 {
		return nil
	}
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name[1:], Mode: 0o755, Size: int64(len(files[name]))}); err != nil {
			return err
		}
		_, _ = archive.Write(files[name]) // It goes to memory, and is of the size declared.
	}
	cell, err := sandbox.Inspector(ctx)
	if err = errors.Join(err, archive.Close()); err != nil {
		return err
	}
	return cell.Put(ctx, "/", &packed)
}

// fetch reads those of the names that are regular files. That the others cannot be read is the
// program's doing, and so no error.
func (o *Outcome) fetch(ctx context.Context, sandbox *runner.Sandbox, names []string) error {
	o.Files = map[string][]byte{}
	room := maxFetched
	for _, name := range names {
		packed := boundedBuffer{room: room + 4096} // A tar's header and end.
		cell, err := sandbox.Inspector(ctx)
		if err == nil {
			err = cell.Get(ctx, inside(name), &packed)
		}
		switch {
		case ctx.Err() != nil || errors.Is(err, runner.ErrKilled):
			return err
		case errors.Is(err, errTooLarge):
			o.Note = name + " is left out: " + err.Error()
		}
		archive := tar.NewReader(&packed.data)
		if header, unreadable := archive.Next(); err == nil && unreadable == nil && header.Typeflag == tar.TypeReg {
			o.Files[name], _ = io.ReadAll(archive)
			room -= len(o.Files[name])
		}
	}
	return nil
}

type boundedBuffer struct {
	data bytes.Buffer
	room int
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.room -= len(p); b.room < 0 {
		return 0, errTooLarge
	}
	return b.data.Write(p)
}
