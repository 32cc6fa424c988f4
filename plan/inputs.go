package plan

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/lease"
)

// ErrCorrupt marks a stored object that is not what the run says it is.
var ErrCorrupt = errors.New("it is damaged")

// Input identifies a file, or a tar archive of task folders, that is copied into a run's store.
type Input struct {
	// Digest is the SHA-256 of the bytes, in hex.
	Digest string `json:"sha256"`
	Size   int64  `json:"size"`
	// File is the file's name; empty for task folders.
	File string `json:"file,omitempty"`
}

func (in Input) key() string { return "inputs/" + in.Digest }

func (in Input) describe(source string) string {
	if in.Digest == "" {
		return source
	}
	return fmt.Sprintf("%s (sha256 %.12s)", source, in.Digest)
}

func digest(parts ...any) string {
	data, _ := json.Marshal(parts)
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// content writes an input's bytes.
type content func(io.Writer) error

// meter counts the bytes that are written to it, and fails once ctx has ended.
type meter struct {
	ctx  context.Context
	size int64
}

func (m *meter) Write(p []byte) (int, error) {
	m.size += int64(len(p))
	return len(p), m.ctx.Err()
}

// copyTo writes the content to w, and identifies what it wrote. It stops early if ctx ends.
func (write content) copyTo(ctx context.Context, w io.Writer) (Input, error) {
	hash, written := sha256.New(), &meter{ctx: ctx}
	err := write(io.MultiWriter(w, hash, written))
	return Input{Digest: fmt.Sprintf("%x", hash.Sum(nil)), Size: written.size}, err
}

func fileContent(name string) content {
	return func(w io.Writer) error {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer func() { _ = f.Close() }()
		_, err = io.Copy(w, f)
		return err
	}
}

func fileInput(ctx context.Context, name string) (Input, error) {
	info, err := os.Stat(name)
	if err != nil {
		return Input{}, fmt.Errorf("%s: %w", name, errors.Unwrap(err))
	}
	if !info.Mode().IsRegular() {
		return Input{}, fmt.Errorf("%s is not a regular file; a run keeps a copy of its inputs, so save it as one", name)
	}
	in, err := fileContent(name).copyTo(ctx, io.Discard)
	in.File = filepath.Base(name)
	return in, err
}

// folderContent packs task folders, and what they share, without times or owners, so that a fresh checkout has the same digest.
func folderContent(set *datasets.Index, positions Ranges) content {
	return func(w io.Writer) error {
		if len(positions) == 0 {
			return nil
		}
		archive := taskfiles.NewTaskArchive(w)
		for position := range positions.all() {
			task, err := set.Task(position)
			if err != nil {
				return err
			}
			if task.Files() == nil {
				return fmt.Errorf("task %s has no folder; name its dataset's file", task.ID)
			}
			if err := archive.Add(task.Interactive.Folder(), task.ID); err != nil {
				return fmt.Errorf("%s: %w", task.Dir(), err)
			}
		}
		return archive.Close()
	}
}

// uploadDataset copies one dataset's files, or its chosen task folders, into a store.
func (p *Plan) uploadDataset(ctx context.Context, store blob.Store, i int) error {
	d := &p.Spec.Datasets[i]
	if d.Input.File == "" {
		return d.Input.upload(ctx, store, folderContent(p.datasets[i], p.chosen[i]))
	}
	for n, in := range d.inputs() {
		if err := in.upload(ctx, store, fileContent(p.sources[i].Files[n])); err != nil {
			return err
		}
	}
	return nil
}

// Upload copies the inputs of a plan that was made from a user's files into a store, unless they are there and sound.
func (p *Plan) Upload(ctx context.Context, store blob.Store) error {
	for i, d := range p.Spec.Datasets {
		if err := p.uploadDataset(ctx, store, i); err != nil {
			return fmt.Errorf("copying %s into the run: %w", d.Source, err)
		}
	}
	for i, name := range p.samplePaths {
		if name == "" {
			continue
		}
		if err := p.Spec.Policies[i].Input.upload(ctx, store, samplesContent(name, fileContent)); err != nil {
			return fmt.Errorf("copying %s into the run: %w", name, err)
		}
	}
	if origin := p.Spec.Origin; origin != nil {
		return origin.Input.upload(ctx, store, fileContent(origin.path))
	}
	return nil
}

func (in Input) upload(ctx context.Context, store blob.Store, write content) error {
	if in.download(ctx, store, io.Discard) == nil {
		return nil
	}
	r, w := io.Pipe()
	defer func() { _ = r.Close() }()
	go func() {
		sent, err := write.copyTo(ctx, w)
		if err == nil && sent.Digest != in.Digest {
			err = errors.New("it changed while it was being read")
		}
		_ = w.CloseWithError(err)
	}()
	return store.Upload(ctx, in.key(), r, in.Size)
}

func (in Input) download(ctx context.Context, store blob.Store, w io.Writer) error {
	object, err := store.Get(ctx, in.key())
	if err != nil {
		return err
	}
	defer func() { _ = object.Close() }()
	got, err := content(func(w io.Writer) error {
		_, err := io.Copy(w, object)
		return err
	}).copyTo(ctx, w)
	if err == nil && got.Digest != in.Digest {
		return fmt.Errorf("the run's %s: %w", in.key(), ErrCorrupt)
	}
	return err
}

// copyInto returns the path of a sound copy of the input under cache, and downloads it if there is
// none. The caller must hold the lock that keeps sweeps of the cache out.
func (in Input) copyInto(ctx context.Context, store blob.Store, cache string) (string, error) {
	if in.File != "" && !filepath.IsLocal(in.File) {
		return "", fmt.Errorf("the name of the run's %s: %w", in.key(), ErrCorrupt)
	}
	parent, dir := inputsDir(cache), in.dir(cache)
	target := filepath.Join(dir, in.File)
	if in.File == "" {
		if _, err := os.Stat(dir); err == nil {
			return dir, nil
		}
	} else if cached, err := fileInput(ctx, target); err == nil && cached == in {
		return target, nil
	}
	temp, err := os.CreateTemp(parent, ".download-*"+lease.Mark(parent))
	if err != nil {
		return "", err
	}
	defer func() { _, _ = temp.Close(), os.Remove(temp.Name()) }()
	if err := in.download(ctx, store, temp); err != nil {
		return "", err
	}
	if in.File == "" {
		return dir, unpack(io.NewSectionReader(temp, 0, in.Size), dir)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return target, os.Rename(temp.Name(), target)
}

// unpack makes dir from an archive, whole or not at all. Another process may win the race to make it.
func unpack(r io.Reader, dir string) error {
	temp, err := os.MkdirTemp(filepath.Dir(dir), ".unpack-*"+lease.Mark(filepath.Dir(dir)))
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(temp) }()
	root, err := os.OpenRoot(temp)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = unpackEntry(root, header, archive)
		}
		if err != nil {
			return fmt.Errorf("unpacking the run's tasks: %w", err)
		}
	}
	if err := os.Rename(temp, dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func unpackEntry(root *os.Root, header *tar.Header, body io.Reader) error {
	mode := fs.FileMode(header.Mode).Perm()
	switch header.Typeflag {
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, header.Name)
	case tar.TypeLink:
		return root.Link(header.Linkname, header.Name)
	case tar.TypeDir:
		if err := root.Mkdir(header.Name, 0o700); err != nil {
			return err
		}
		return root.Chmod(header.Name, mode|0o700)
	}
	f, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, body)
	return errors.Join(err, f.Chmod(mode), f.Close())
}

// Tasks reads the tasks that a run keeps a copy of, by their dataset's name and their id. It unpacks them under cache.
func (m *Manifest) Tasks(ctx context.Context, store blob.Store, cache string) (map[[2]string]*datasets.Task, error) {
	tasks := map[[2]string]*datasets.Task{}
	for _, d := range m.Datasets {
		set, err := d.loadCopy(ctx, cache, func(in Input) (string, error) { return in.fetch(ctx, store, cache) })
		if err == nil {
			err = set.EachTask(ctx, func(task *datasets.Task) error {
				tasks[[2]string{d.Name, task.ID}] = task
				return nil
			})
		}
		if err != nil {
			return nil, err
		}
	}
	return tasks, nil
}
