package sandboxfusion

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/runner"
)

// maxFetched is the size of all the files that one request gets back.
const maxFetched = 32 << 20

// absolute returns a name as an absolute path of the sandbox.
func absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(workdir, name)
}

func (p *program) putFiles(ctx context.Context, box *episodes.Box) error {
	if len(p.files) == 0 {
		return nil
	}
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(p.files)) {
		if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name[1:], Mode: 0o755, Size: int64(len(p.files[name]))}); err != nil {
			return err
		}
		_, _ = archive.Write(p.files[name]) // It goes to memory, and is of the size declared.
	}
	cell, err := box.Inspector(ctx)
	if err = errors.Join(err, archive.Close()); err == nil {
		err = cell.Put(ctx, "/", &packed)
	}
	if err != nil { // No program has run, so even a broken sandbox is not its doing.
		return fmt.Errorf("writing the files: %v", err)
	}
	return nil
}

// fetch puts into the answer those of the files to fetch that are regular files. That the others cannot
// be read is the program's doing, and so no error.
func (p *program) fetch(ctx context.Context, box *episodes.Box) error {
	clear(p.answer.Files)
	room := maxFetched
	for _, name := range p.FetchFiles {
		var data []byte
		cell, err := box.Inspector(ctx)
		if err == nil {
			data, err = cell.ReadFile(ctx, absolute(name), room)
		}
		switch {
		case ctx.Err() != nil || errors.Is(err, runner.ErrKilled):
			return err
		case errors.Is(err, runner.ErrTooLarge):
			p.answer.Message = name + " is left out: the files to fetch are larger than 32 MiB together"
		case data != nil:
			p.answer.Files[name], room = data, room-len(data)
		}
	}
	return nil
}
