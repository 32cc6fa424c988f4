package datasets

import (
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/spool"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/internal/textfile"
)

// writeKinds writes columns of every layout in each way to store them, and tables whose one batch or page is large.
const writeKinds = `
import decimal, os, random
import pyarrow as pa, pyarrow.ipc as ipc, pyarrow.parquet as pq
texts = ["a text that is longer than fits in a view", None, "", "é" * 900, "a"] * 4
lists = [["x", None], None, [], ["y" * 50] * 9, ["z"]] * 4
table = pa.table({
    "text": texts, "large": pa.array(texts, pa.large_string()), "bytes": pa.array(texts, pa.binary()), "none": pa.nulls(20),
    "coded": pa.array(texts).dictionary_encode(), "lists": lists, "codes": pa.array(lists, pa.list_(pa.dictionary(pa.int32(), pa.string()))),
    "pairs": [{"a": t, "b": l} if t != "" else None for t, l in zip(texts, lists)], "flag": [True, None, False, True] * 5,
    "map": pa.array([[("k", t)] for t in texts], pa.map_(pa.string(), pa.string())), "fixed": pa.array([[1, 2]] * 20, pa.list_(pa.int8(), 2)),
    "price": [decimal.Decimal("1.25")] * 20, "time": pa.array(range(20), pa.timestamp("ms")), "nothing": pa.array([None] * 20, pa.string()),
}).append_column(pa.field("required", pa.string(), False), [[str(i) for i in range(20)]])
for codec in "none", "snappy", "gzip", "zstd", "brotli":
    for version in "1.0", "2.0":
        pq.write_table(table, f"kind-{codec}-{version}.parquet", compression=codec, data_page_version=version,
                       write_page_checksum=codec == "gzip", row_group_size=13, write_batch_size=3, data_page_size=100, dictionary_pagesize_limit=1000)
numbers, kinds = pa.array(range(20)), pa.array([0, 1] * 10, pa.int8())
for name, column in {
    "view": pa.array(texts, pa.string_view()), "runs": pa.RunEndEncodedArray.from_arrays([7, 20], ["a", "b"]),
    "sparse": pa.UnionArray.from_sparse(kinds, [numbers, pa.array(texts)]),
    "dense": pa.UnionArray.from_dense(kinds, numbers.cast(pa.int32()), [numbers, pa.array(texts)]),
}.items():
    table = table.append_column(name, column)
for codec in None, "lz4", "zstd":
    with ipc.new_file(f"kind-{codec}.arrow", table.schema, options=ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(table, max_chunksize=13)
table = pa.table({"question": [str(i) + random.randbytes(2000).hex() * 5 for i in range(300)] * 2})
pq.write_table(table, "large.parquet")
with ipc.new_file("large.arrow", table.schema, options=ipc.IpcWriteOptions(compression="lz4")) as writer:
    writer.write_table(table)
`

func readColumns(t *testing.T, path string, spill spill, each func(textfile.Row) error) error {
	if strings.HasSuffix(path, ".parquet") {
		return parquetRows(t.Context(), path, spill, true, each)
	}
	return arrowRows(path, spill, each)
}

func TestBatchesAndPagesInTemporaryFiles(t *testing.T) {
	python := exec.CommandContext(t.Context(), testenv.Python(t, "pyarrow"), "-c", writeKinds)
	python.Dir = t.TempDir()
	if output, err := python.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	spoolDir := t.TempDir()
	rowsOf := func(path string, above int64) (rows []string, err error) {
		err = readColumns(t, path, spill{above, spoolDir}, func(row textfile.Row) error {
			rows = append(rows, string(row.JSON))
			return nil
		})
		return rows, err
	}
	files, _ := filepath.Glob(python.Dir + "/*")
	for _, path := range files {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, wantErr := rowsOf(path, math.MaxInt64)
			got, err := rowsOf(path, 0)
			if err != nil || wantErr != nil || len(got) < 20 || !slices.Equal(got, want) {
				t.Fatalf("got %.300q and %v, want %.300q and %v", got[:min(len(got), 3)], err, want[:min(len(want), 3)], wantErr)
			}
			if strings.HasPrefix(filepath.Base(path), "large") {
				takesNoMemory(t, path, spoolDir)
				reportsAFullDisk(t, path, spoolDir)
				return
			}
			whole, _ := os.ReadFile(path)
			r := rand.New(rand.NewPCG(1, 2))
			for range 20 {
				damaged := slices.Clone(whole)
				damaged[8+r.IntN(len(whole)/2)] ^= byte(1 + r.IntN(255))
				_ = os.WriteFile(path, damaged, 0o600)
				if got, err := rowsOf(path, 0); err == nil && len(got) != len(want) {
					t.Errorf("a damaged file gave %d of %d rows", len(got), len(want))
				}
			}
		})
	}
	if maps, _ := os.ReadFile("/proc/self/maps"); strings.Contains(string(maps), spoolDir) || testenv.OpenFiles(spoolDir) > 0 {
		t.Error("a temporary file is still open")
	}
}

func takesNoMemory(t *testing.T, path, spoolDir string) {
	before := testenv.LiveHeap()
	err := readColumns(t, path, spill{spillAbove, spoolDir}, func(row textfile.Row) error {
		if row.Line == 300 {
			if taken := testenv.LiveHeap() - before; taken > 6<<20 {
				t.Errorf("rows of 12 MB take %d bytes while they are read", taken)
			}
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

func reportsAFullDisk(t *testing.T, path, spoolDir string) {
	for _, size := range []uint64{1 << 20, 8 << 20} { // The second leaves room for a Parquet dictionary, but not for the rows.
		testenv.WithFileLimit(t, size, func() {
			err := readColumns(t, path, spill{spillAbove, spoolDir}, func(textfile.Row) error { return nil })
			if want := path + ": keeping the rows in a temporary file in " + spoolDir + ": file too large"; !spool.IsError(err) || err.Error() != want {
				t.Errorf("got %v, want %s", err, want)
			}
		})
	}
}
