package store

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/parquet"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/testenv"
)

func TestOtherToolsReadTheTablesWhileTheyGrow(t *testing.T) {
	s := open(t, t.TempDir())
	python := exec.Command(testenv.Python(t, "duckdb", "pyarrow", "polars"), "testdata/readers.py", s.Location())
	python.Stderr = os.Stderr
	in, err := python.StdinPipe()
	must(t, err)
	out, err := python.StdoutPipe()
	must(t, err)
	must(t, python.Start())
	defer func() { _, _ = in.Close(), python.Wait() }()
	read := func(request string) (count int, err error) {
		_, _ = fmt.Fprintln(in, request)
		_, err = fmt.Fscanln(out, &count)
		return count, err
	}

	finish(t, s)
	count, err := read("count")
	must(t, err)
	equal(t, "rows of an empty run", count, 0)

	const batches, size = 30, 50
	flushed := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < batches && err == nil; i++ {
			if err = s.Commit(t.Context(), fmt.Sprint(i), smallBatch(i*size, size)); err == nil {
				_, err = s.Flush(t.Context())
			}
		}
		flushed <- err
	}()
	for err == nil && len(flushed) == 0 {
		_, err = read("count")
	}
	must(t, <-flushed)
	must(t, err)

	// Text, a list and a map that are large enough for zstd share their files with columns that are not.
	large := record("large", episodes.Pass, strings.Repeat("x", 1<<20))
	large.Steps[0].PromptTokenIDs, large.Episode.Metadata["text"] = make([]int32, 1<<17), large.Episode.Worker
	commit(t, s, "last", record("binary", episodes.Pass, "\xff\x00ok"), record("broken", episodes.Error, ""), large)
	finish(t, s)
	count, err = read("values")
	must(t, err)
	equal(t, "rows", count, batches*size+3)
}

func TestPartsWithARepeatedRootReadBesideThoseWithARequiredOne(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(filepath.Join(testenv.Root(), "e2e/testdata/format6/run"))))
	s := open(t, dir)
	commit(t, s, "new", record("new", episodes.Pass, "new"))
	want := finish(t, s).Total()
	for number, root := range map[int]parquet.Repetition{1: parquet.Repetitions.Repeated, 2: parquet.Repetitions.Required} {
		p, err := s.openPart(t.Context(), partName(number), tableNames)
		must(t, err)
		for table, file := range p.files {
			equal(t, table, parquet.Repetition(file.ParquetReader().MetaData().FileMetaData.Schema[0].GetRepetitionType()), root)
		}
	}
	python := exec.Command(testenv.Python(t, "duckdb", "pyarrow", "polars"), "testdata/readers.py", dir)
	python.Stdin, python.Stderr = strings.NewReader("count\n"), os.Stderr
	out, err := python.Output()
	must(t, err)
	equal(t, "rows", string(out), fmt.Sprintln(want))
}
