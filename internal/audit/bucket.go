package audit

import (
	"context"
	"io/fs"
	"strings"
	"time"

	"github.com/reprise/reprise/internal/blob"
)

// bucket shows a store as the files of an audit folder.
type bucket struct {
	ctx   context.Context
	store blob.Store
}

func (b bucket) Open(name string) (fs.File, error) {
	o, err := b.store.Get(b.ctx, name)
	if err != nil {
		return nil, err
	}
	return object{o, name}, nil
}

// ReadDir lists files, and no folders.
func (b bucket) ReadDir(name string) ([]fs.DirEntry, error) {
	prefix := strings.TrimPrefix(name+"/", "./")
	entries, err := b.store.List(b.ctx, prefix)
	var files []fs.DirEntry
	for _, entry := range entries {
		if entry.Key = strings.TrimPrefix(entry.Key, prefix); !strings.Contains(entry.Key, "/") {
			files = append(files, fs.FileInfoToDirEntry(info{entry}))
		}
	}
	return files, err
}

type object struct {
	blob.Object
	name string
}

func (o object) Stat() (fs.FileInfo, error) {
	return info{blob.Entry{Key: o.name, Size: o.Size()}}, nil
}

type info struct{ entry blob.Entry }

func (i info) Name() string       { return i.entry.Key }
func (i info) Size() int64        { return i.entry.Size }
func (i info) ModTime() time.Time { return i.entry.Modified }
func (info) Mode() fs.FileMode    { return 0o444 }
func (info) IsDir() bool          { return false }
func (info) Sys() any             { return nil }
