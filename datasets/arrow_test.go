package datasets

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

// writeColumns writes a JSON Lines file as Arrow and Parquet, in the ways that common tools do.
const writeColumns = `
import json, sys
import polars, pyarrow, pyarrow.ipc as ipc, pyarrow.parquet as pq
table = pyarrow.Table.from_pylist([json.loads(line) for line in open(sys.argv[1])])
table = table.set_column(0, "prompt", table["prompt"].dictionary_encode())
for codec in None, "lz4", "zstd":
    for kind, new in ("stream", ipc.new_stream), ("file", ipc.new_file):
        with new(f"{kind}-{codec}", table.schema, options=ipc.IpcWriteOptions(compression=codec)) as writer:
            writer.write_table(table, max_chunksize=7)
pq.write_table(table, "groups", row_group_size=7)
polars.read_ndjson(sys.argv[1]).write_ipc("polars")
`

// nestedRows has lists of structs and structs of lists, with nulls and empty lists at each depth.
const nestedRows = `{"prompt":"p","chat":[{"role":"user","parts":["a longer text than fits in a view",null]},null],"cases":{"input":["1","2"],"output":[]},"n":9007199254740993}
{"prompt":"é","chat":[],"cases":{"input":null,"output":["x"]},"n":null}
{"prompt":"p","chat":null,"cases":null,"n":-1}
{"prompt":"q","chat":[{"role":null,"parts":[]},{"role":"r","parts":null}],"cases":{"input":[],"output":[null,""]},"n":0}
`

func TestColumnsArriveWholeOrAreRefused(t *testing.T) {
	source := writeFile(t, "rows", strings.Repeat(nestedRows, 5))
	python := exec.CommandContext(t.Context(), testenv.Python(t, "polars", "pyarrow"), "-c", writeColumns, source)
	python.Dir = t.TempDir()
	if output, err := python.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	rowsOf := func(path string) (rows []any) {
		for _, task := range load(t, path).Tasks {
			var row any
			decoder := json.NewDecoder(strings.NewReader(string(task.Row)))
			decoder.UseNumber()
			_ = decoder.Decode(&row)
			rows = append(rows, row)
		}
		return rows
	}
	want := rowsOf(source)
	files, _ := filepath.Glob(python.Dir + "/*")
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			same(t, rowsOf(file), want)
			if filepath.Base(file) != "groups" {
				survivesDamage(t, file)
			}
		})
	}
}

func survivesDamage(t *testing.T, file string) {
	whole, _ := os.ReadFile(file)
	path, r := filepath.Join(t.TempDir(), "damaged"), rand.New(rand.NewPCG(1, 2))
	loadBytes := func(data []byte) error {
		var before, after runtime.MemStats
		_ = os.WriteFile(path, data, 0o600)
		runtime.ReadMemStats(&before)
		_, err := Load(t.Context(), path)
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 300<<20 {
			t.Errorf("%d MiB were allocated: %v", (after.TotalAlloc-before.TotalAlloc)>>20, err)
		}
		return err
	}
	wantError(t, loadBytes(whole[:len(whole)-20]), "cut off")
	for range 60 {
		damaged := []byte(string(whole))
		damaged[8+r.IntN(len(whole)-8)] ^= byte(1 + r.IntN(255))
		_ = loadBytes(damaged) // A changed text is no error.
	}
}
