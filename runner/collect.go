package runner

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/reprise/reprise/runner/internal/wire"
)

// OverCap is the LeftOut of a File for which the Budget had no room.
const OverCap = wire.OverCap

// Budget bounds the files that are collected from a sandbox. The smallest are taken first.
type Budget struct {
	Bytes int64
	Files int
	// Exclude, if set, is a regular expression for the files and folders that Collect leaves alone, each as "./" and its Name.
	Exclude string
}

// File is one that was collected from a sandbox, or else the note that it was not.
type File struct {
	// Name is a valid path of package fs, except that it need not be UTF-8. It is relative to the path
	// that was asked for, and is "." for that itself.
	Name string
	// Now is the file as it is, and Was as the image has it. Either may be nil.
	Now, Was *Content
	// LeftOut says why the Contents have no Data.
	LeftOut string
}

// Content is a regular file's, or the target of a link.
type Content struct {
	Mode fs.FileMode
	Size int64
	Data []byte
}

// Collect returns the regular files at and beneath a path, which may be missing. Links are followed only
// above it. Unlike a Cell's Get, it takes nothing of the sandbox's limits, and no file can make it fail.
func (s *Sandbox) Collect(ctx context.Context, name string, budget Budget) ([]File, error) {
	return s.collect(ctx, "", name, wire.Collect{Bytes: budget.Bytes, Files: budget.Files, Exclude: budget.Exclude})
}

// Collect is Sandbox.Collect for a folder that is private to the cell.
func (c *Cell) Collect(ctx context.Context, name string, budget Budget) ([]File, error) {
	return c.sandbox.collect(ctx, c.name, name, wire.Collect{Bytes: budget.Bytes, Files: budget.Files, Exclude: budget.Exclude})
}

// notWork are the folders that are the kernel's, the harness's or for scratch.
var notWork = []string{"/dev", "/proc", "/sys", "/run", "/tmp", "/logs", "/solution", TestsDir, wire.ServicesDir}

// IsWork reports whether a path is outside the folders that are the kernel's, the harness's or for scratch.
func IsWork(name string) bool {
	return !slices.ContainsFunc(notWork, func(dir string) bool { return strings.HasPrefix(name+"/", dir+"/") })
}

// Changed returns the files and links beneath a folder that differ from the image's, but for those in
// a ".git" or in a folder beneath it such as /tmp or /logs. The environment must have no Warm.
func (s *Sandbox) Changed(ctx context.Context, dir string, budget Budget) ([]File, error) {
	return s.collect(ctx, "", dir, wire.Collect{Bytes: budget.Bytes, Files: budget.Files, Changed: true, Skip: notWork})
}

// Memory returns the sandbox's limit, in bytes.
func (s *Sandbox) Memory() int64 { return s.from.spec.Limits.Memory }

var errBadCollection = errors.New("the guest's list of files is malformed")

// maxFileMessage is room for the JSON of one wire.File.
const maxFileMessage = 8 << 10

func (s *Sandbox) collect(ctx context.Context, cell, name string, request wire.Collect) ([]File, error) {
	var stream bytes.Buffer
	most := request.Files + wire.MaxLeftOut + 1
	limited := &limitedWriter{&stream, request.Bytes + int64(most)*maxFileMessage, errBadCollection}
	err := s.download(ctx, wire.Request{Cell: cell, Get: &wire.Get{Path: name, Collect: &request}}, limited)
	if errors.Is(err, fs.ErrNotExist) && !request.Changed {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return readFiles(&stream, most)
}

// readFiles decodes the answer to a wire.Collect. The files' Data are parts of the stream's buffer.
func readFiles(stream *bytes.Buffer, most int) (files []File, err error) {
	for stream.Len() > 0 {
		var header wire.File
		if err := wire.Receive(stream, &header, maxFileMessage); err != nil {
			return nil, errors.Join(errBadCollection, err)
		}
		file := File{Name: string(header.Name), LeftOut: header.LeftOut}
		if file.Was, err = readContent(stream, header.Was, file.LeftOut); err == nil {
			file.Now, err = readContent(stream, header.Now, file.LeftOut)
		}
		// A note's name may have been cut, and names no file that is ever written.
		sound := file.LeftOut != "" || (file.Was != nil || file.Now != nil) && fs.ValidPath(string(bytes.ToValidUTF8(header.Name, []byte("?"))))
		if err != nil || !sound || len(files) == most {
			return nil, errors.Join(errBadCollection, err)
		}
		files = append(files, file)
	}
	return files, nil
}

func readContent(stream *bytes.Buffer, version *wire.FileVersion, leftOut string) (*Content, error) {
	switch {
	case version == nil:
		return nil, nil
	case leftOut != "":
		return &Content{Mode: version.Mode, Size: version.Size}, nil
	case version.Size < 0 || version.Size > int64(stream.Len()):
		return nil, io.ErrUnexpectedEOF
	}
	return &Content{Mode: version.Mode, Size: version.Size, Data: stream.Next(int(version.Size))}, nil
}
