package datasets

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"

	"github.com/reprise/reprise/datasets/internal/shards"
	"github.com/reprise/reprise/internal/spool"
)

// Source is what a dataset's path and split stand for: files of rows, or else task folders.
type Source struct {
	// Name is the dataset's, and Path is as it was given.
	Name, Path string
	// Files are the shards in order. There are none for task folders.
	Files []string
	// Split names the split, after its config if it has one. It is empty if nothing names it.
	Split string
	// Filter says that the files hold several splits, which each row's "split" tells apart.
	Filter bool

	tasks []string
}

// Find returns the source that a file, a folder or a pattern is. It refuses to choose between splits or configs, unless split does.
func Find(path, split string) (Source, error) {
	if !shards.IsPattern(path) {
		info, err := os.Stat(path)
		switch {
		case err != nil:
			return Source{}, pathError(path, err)
		case !info.IsDir() && filepath.Base(path) != taskFile:
			filter := split != "" && shards.Place(filepath.Dir(path), path).Split != split
			return Source{Name: shards.Stem(path), Path: path, Files: []string{path}, Split: split, Filter: filter}, nil
		case !info.IsDir():
			path = filepath.Dir(path)
		}
		tasks, err := taskFolders(path)
		if len(tasks) > 0 && split != "" {
			err = fmt.Errorf("%s holds task folders, which have no splits; choose among them with --tasks", path)
		}
		if err != nil || len(tasks) > 0 {
			return Source{Path: path, tasks: tasks}, err
		}
	}
	return findShards(path, split)
}

func findShards(path, split string) (Source, error) {
	parts, err := shards.Parts(path, func(dir string) bool { return folderFormat(dir) != nil })
	switch {
	case err != nil:
		return Source{}, err
	case len(parts) == 0 && shards.IsPattern(path):
		return Source{}, fmt.Errorf("%s matches no file of rows", path)
	case len(parts) == 0:
		return Source{}, fmt.Errorf("%s: no %s in this folder or directly under it, and no file of rows "+
			"(.jsonl, .json, .csv, .tsv, .parquet or .arrow) below it", path, taskFile)
	}
	chosen, filter := parts, split != "" && len(parts) == 1 && parts[0].Split == "" && parts[0].Config != split
	if split != "" && !filter {
		chosen = shards.Choose(parts, split)
	}
	switch {
	case len(chosen) == 0:
		return Source{}, fmt.Errorf("%s has no split %q; it has %s", path, split, partNames(parts))
	case len(chosen) > 1:
		return Source{}, fmt.Errorf("%s holds several splits or configs: choose one of %s with --split, or name the files with a quoted pattern", path, partNames(chosen))
	}
	part := chosen[0]
	if !filter {
		split = part.Name()
	}
	return Source{Name: shards.Name(path, part.Files), Path: path, Files: part.Files, Split: split, Filter: filter}, part.Check()
}

func partNames(parts []shards.Part) string {
	var names []string
	for _, part := range parts {
		names = append(names, cmp.Or(part.Name(), filepath.Base(part.Files[0])))
	}
	return listed(names)
}

// maxListed is how many names a message lists.
const maxListed = 60

func listed(names []string) string {
	text := fmt.Sprintf("%.100q", names[:min(len(names), maxListed)])
	if text = strings.ReplaceAll(text[1:len(text)-1], `" "`, `", "`); len(names) > maxListed {
		text += " and more"
	}
	return text
}

// Root returns the folder that a pattern's matches lie in, and any other path as it is.
func Root(path string) string { return shards.Root(path) }

// Exists reports whether a path, or anything that a pattern matches, is there.
func Exists(path string) bool {
	if !shards.IsPattern(path) {
		return exists(path)
	}
	parts, _ := shards.Parts(path, func(string) bool { return false })
	return len(parts) > 0
}

// JoinShards takes a command's arguments, and puts a pattern in place of each run of them that can only
// be the shards of one table, as a shell makes of a pattern that is not quoted. With whole, they
// are all to be one dataset, and so may be of several splits.
func JoinShards(paths []string, whole bool) (joined []string) {
	for len(paths) > 0 {
		n := slices.IndexFunc(paths, func(path string) bool { return !whole && shards.Family(path) != shards.Family(paths[0]) })
		if n < 0 {
			n = len(paths)
		}
		if pattern, ok := shards.Join(paths[:n]); ok && n > 1 {
			joined = append(joined, pattern)
		} else {
			joined = append(joined, paths[:n]...)
		}
		paths = paths[n:]
	}
	return joined
}

// shard is one file of a dataset.
type shard struct {
	// unit is "line" or "row", whichever its rows are numbered by.
	path, family, unit string
	// Its rows have the positions from first up to end. tasks counts those that are not skipped, and format is the first one's.
	first, end, tasks int
	format            string
}

// checkOneDataset refuses files that are not named as shards of one table, if their rows show that they
// are not that: they are of other formats, or share most of their tasks, as the subsets of a benchmark do.
func checkOneDataset(ctx context.Context, index *Index, files []shard, spoolDir string) error {
	files = slices.DeleteFunc(slices.Clone(files), func(s shard) bool { return s.tasks == 0 })
	if !slices.ContainsFunc(files, func(s shard) bool { return s.family != files[0].family }) {
		return nil
	}
	const advice = "so they are not shards of one dataset: name one file, or a quoted pattern"
	digests := spool.NewNames(spoolDir)
	var starts []int // How many digests there were before each file.
	for _, file := range files {
		if a, b := files[0].format, file.format; a != b && file.family != files[0].family {
			return fmt.Errorf("%s is of the format %s and %s of %s, %s", files[0].path, a, file.path, b, advice)
		}
		starts = append(starts, digests.Len())
		common := map[*shard]int{}
		for position := file.first; position < file.end; position++ {
			if index.IsSkipped(position) {
				continue
			}
			task, err := index.Task(position)
			if err != nil {
				return err
			}
			number, _, err := digests.Add(task.Digest)
			if err != nil || ctx.Err() != nil {
				return cmp.Or(err, ctx.Err())
			}
			other := &files[sort.SearchInts(starts, number+1)-1]
			common[other]++
			if other.family != file.family && 2*common[other] > min(file.tasks, other.tasks) {
				return fmt.Errorf("%s and %s hold the same tasks, %s", other.path, file.path, advice)
			}
		}
	}
	return nil
}
