// Package artifacts lists the files that a run's episodes have left, and copies them out of the run.
package artifacts

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"strings"
	"text/tabwriter"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
)

// ErrNoMatch marks an episode or a path that names nothing, or an episode's prefix that names several.
var ErrNoMatch = errors.New("no single match")

type noMatch struct{ error }

func (noMatch) Is(target error) bool { return target == ErrNoMatch }

// File is an Artifact with its episode.
type File struct {
	EpisodeID string `json:"episode_id"`
	TaskID    string `json:"task_id"`
	Path      string `json:"path"`
	episodes.Artifact
}

// List returns the artifacts of a run, or of the one episode whose id is or begins with episode.
func List(ctx context.Context, run *store.Store, episode string) ([]File, error) {
	files := []File{}
	add := func(record *episodes.Record) {
		for _, artifact := range record.Artifacts() {
			files = append(files, File{record.Episode.EpisodeID, record.Episode.TaskID, artifact.Path, artifact})
		}
	}
	if episode != "" {
		record, err := find(ctx, run, episode)
		add(&record)
		return files, err
	}
	for record, err := range run.All(ctx) {
		if err != nil {
			return nil, err
		}
		add(&record)
	}
	return files, nil
}

func find(ctx context.Context, run *store.Store, prefix string) (episodes.Record, error) {
	record, err := run.Record(ctx, prefix)
	if !errors.Is(err, fs.ErrNotExist) {
		return record, err
	}
	var found []string
	for part, err := range run.Parts(ctx, 0, "episode_id") {
		if err != nil {
			return record, err
		}
		for _, row := range part.Rows {
			if strings.HasPrefix(row.EpisodeID, prefix) {
				found = append(found, row.EpisodeID)
			}
		}
	}
	switch len(found) {
	case 0:
		return record, noMatch{err}
	case 1:
		return run.Record(ctx, found[0])
	}
	return record, noMatch{fmt.Errorf("%d episodes begin with %q, such as %s and %s", len(found), prefix, found[0], found[1])}
}

// Beneath returns the files at or beneath a path.
func Beneath(files []File, name string) (chosen []File, err error) {
	for _, file := range files {
		if strings.HasPrefix(file.Path+"/", path.Clean(name)+"/") {
			chosen = append(chosen, file)
		}
	}
	if len(chosen) == 0 {
		return nil, noMatch{fmt.Errorf("the episode has no artifact %q; leave the path out to list them", name)}
	}
	return chosen, nil
}

// Note says in what way the stored file is not the one that the episode had, if in any.
func (f *File) Note() string {
	var notes []string
	if f.Redacted {
		notes = append(notes, "redacted")
	}
	if f.LeftOut != "" && f.Digest != "" {
		notes = append(notes, "lacks "+f.LeftOut)
	} else if f.LeftOut != "" {
		notes = append(notes, "left out: "+f.LeftOut)
	}
	return strings.Join(notes, "; ")
}

// WriteText writes a table of the files.
func WriteText(w io.Writer, files []File) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "episode\ttask\tbytes\tpath")
	for _, f := range files {
		if note := f.Note(); note != "" {
			f.Path += fmt.Sprintf("  %q", note)
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%d\t%s\n", f.EpisodeID, f.TaskID, f.Size, f.Path)
	}
	return table.Flush()
}

// Copy writes the stored files into dir, with byEpisode in a folder for each episode, and returns how many
// it wrote. It writes nothing outside dir, whatever the run's events say, and goes on past a file that fails.
func Copy(ctx context.Context, run *store.Store, files []File, dir string, byEpisode bool) (written int, err error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return 0, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return 0, err
	}
	defer func() { _ = root.Close() }()
	var faults []error
	for _, file := range files {
		if file.Digest == "" {
			continue
		}
		name := file.Path
		if byEpisode {
			name = url.PathEscape(file.EpisodeID) + "/" + name
		}
		if err := copyFile(ctx, run, file.Digest, root, name); ctx.Err() != nil {
			return written, ctx.Err()
		} else if err != nil {
			faults = append(faults, fmt.Errorf("%q: %w", name, err))
		} else {
			written++
		}
	}
	return written, errors.Join(faults...)
}

func copyFile(ctx context.Context, run *store.Store, digest string, root *os.Root, name string) error {
	if !fs.ValidPath(name) {
		return errors.New("it is not a relative path")
	}
	content, err := run.Artifact(ctx, digest)
	if err == nil {
		err = root.MkdirAll(path.Dir(name), 0o777)
	}
	if err != nil {
		return err
	}
	return root.WriteFile(name, content, 0o666)
}
