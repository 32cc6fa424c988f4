package datasets

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/parquet/file"

	"github.com/reprise/reprise/datasets/internal/repage"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/internal/textfile"
)

// convert writes a JSON Lines file as Parquet, in the ways that common tools do.
const convert = `
import json, sys
import duckdb, polars, pyarrow, pyarrow.parquet as pq
table = pyarrow.Table.from_pylist([json.loads(line) for line in open(sys.argv[1])])
pq.write_table(table, "pyarrow.parquet")
pq.write_table(table, "groups.parquet", row_group_size=37, compression="zstd", data_page_size=512, write_batch_size=8, data_page_version="2.0", use_dictionary=False)
polars.from_arrow(table).write_parquet("polars.parquet")
duckdb.sql("copy (from 'pyarrow.parquet') to 'duckdb.parquet'")
duckdb.sql("copy (select i as id, 'q' as question, i / 7 as answer from range(5000) t(i)) to 'v2.parquet' (parquet_version v2)")
`

func toParquet(t *testing.T, source string) string {
	python := exec.CommandContext(t.Context(), testenv.Python(t, "duckdb", "polars", "pyarrow"), "-c", convert, source)
	python.Dir = t.TempDir()
	if output, err := python.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return python.Dir
}

func withoutRows(set *Dataset) []Task {
	for i := range set.Tasks {
		set.Tasks[i].Row = nil
	}
	return set.Tasks
}

func TestParquetReadsLikeText(t *testing.T) {
	nested := writeFile(t, "nested", strings.Repeat(`{"prompt":[{"role":"user","content":"é"}],"answer":0.1,"metadata":{"n":9007199254740993,"ok":true}}
		{"prompt":[{"role":"system","content":"s"},{"role":"user","content":"u"}],"answer":3.0,"metadata":null}`+"\n", 50))
	for _, name := range []string{"", "mbpp/mbpp.jsonl", "apps/apps.jsonl"} {
		t.Run(name, func(t *testing.T) {
			source := nested
			if name != "" {
				source, _ = filepath.Abs(testenv.Shared(t, "data/"+name))
			}
			want, dir := withoutRows(load(t, source)), toParquet(t, source)
			for _, writer := range []string{"pyarrow", "groups", "polars", "duckdb"} {
				same(t, withoutRows(load(t, filepath.Join(dir, writer+".parquet"))), want)
			}
		})
	}
}

func TestNestedColumnsStayInStepAcrossSlicesAndPages(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	maybe := func(value any) any { return []any{value, value, nil}[r.IntN(3)] }
	list := func(item func() any) any {
		items := make([]any, r.IntN(4))
		for i := range items {
			items[i] = maybe(item())
		}
		return maybe(items)
	}
	word := func() any { return fmt.Sprint(r.IntN(1000)) }
	words := func() any { return list(word) }
	var want []string
	for i := range 2500 {
		row, _ := json.Marshal(map[string]any{
			"question": strings.Repeat("?", 1+i%500/499*100_000), "answer": word(), "nothing": nil, "flag": maybe(i%3 == 0), "lists": list(words),
			"pair": maybe(map[string]any{"a": words(), "b": maybe(i)}), "chat": list(func() any { return map[string]any{"c": maybe(word()), "d": words()} }),
		})
		want = append(want, string(row))
	}
	dir := toParquet(t, writeFile(t, "nested", strings.Join(want, "\n")))
	for _, writer := range []string{"pyarrow", "groups", "polars", "duckdb"} {
		for _, above := range []int64{spillAbove, 0} {
			var got []string
			err := parquetRows(t.Context(), filepath.Join(dir, writer+".parquet"), spill{above, t.TempDir()}, true, func(row textfile.Row) error {
				got = append(got, string(row.JSON))
				if string(row.JSON) != want[row.Line-1] {
					return fmt.Errorf("got %.500s, want %.500s", row.JSON, want[row.Line-1])
				}
				return nil
			})
			if err != nil || len(got) != len(want) {
				t.Errorf("%s, spilling above %d bytes: %d rows, %v", writer, above, len(got), err)
			}
		}
	}
}

func TestParquetThatCannotBeReadInFullIsRefused(t *testing.T) {
	const rows = 200
	dir := toParquet(t, writeFile(t, "rows", strings.Repeat(`{"question":"q","answer":"a","tags":["x","y"],"chat":[{"role":"r"}]}`+"\n", rows)))
	_, err := Load(t.Context(), filepath.Join(dir, "v2.parquet"))
	wantError(t, err, `column "id" has the encoding DELTA_BINARY_PACKED`)

	whole, err := os.ReadFile(filepath.Join(dir, "groups.parquet"))
	if err != nil {
		t.Fatal(err)
	}
	_, err = Load(t.Context(), writeFile(t, "cut", string(whole[:len(whole)/2])))
	wantError(t, err, "cut: the Parquet file is damaged or cut off")

	r, refused := rand.New(rand.NewPCG(1, 2)), 0
	for range 500 {
		damaged := []byte(string(whole))
		damaged[4+r.IntN(len(whole)-8)] ^= byte(1 + r.IntN(255))
		set, err := Load(t.Context(), writeFile(t, "damaged", string(damaged)))
		if err != nil {
			refused++
		} else if len(set.Tasks) != rows {
			t.Errorf("a damaged file gave %d of %d rows", len(set.Tasks), rows)
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}

// writeChecked writes files with checksums, in each kind of page, and one in a codec that Arrow lacks.
const writeChecked = `
import pyarrow as pa, pyarrow.parquet as pq
def write(name, pad=0, **options):
    table = pa.table({"question": ["q"] * 9, "answer": [" " * pad + f"answer{i}" for i in range(9)], "n": [int.from_bytes(b"number%d." % i, "little") for i in range(9)]})
    pq.write_table(table, name, **{"compression": "none", "write_page_checksum": True, "write_statistics": False, "use_dictionary": False, **options})
write("small", row_group_size=5, write_batch_size=1, data_page_size=1)
write("v2", data_page_version="2.0")
write("dictionary", use_dictionary=True)
write("large", 500_000, data_page_size=1 << 28)
write("lz4", compression="lz4")
write("unchecked", 10_000, write_page_checksum=False, write_batch_size=1, data_page_size=1)
`

// countedFile counts the bytes that are read from it.
type countedFile struct {
	*bytes.Reader
	read int
}

func (f *countedFile) ReadAt(data []byte, at int64) (int, error) {
	f.read += len(data)
	return f.Reader.ReadAt(data, at)
}

func TestParquetChecksumsAndCodecs(t *testing.T) {
	t.Chdir(t.TempDir())
	if output, err := exec.CommandContext(t.Context(), testenv.Python(t, "pyarrow"), "-c", writeChecked).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, name := range []string{"small", "v2", "dictionary", "large"} {
		same(t, len(load(t, name).Tasks), 9)
		whole, _ := os.ReadFile(name)
		for column, value := range map[string]string{"answer": "answer7", "n": "number7"} {
			damaged := writeFile(t, name, strings.Replace(string(whole), value, strings.ToUpper(value), 1))
			_, err := Load(t.Context(), damaged)
			wantError(t, err, fmt.Sprintf("%s: column %q is damaged: a page does not match its checksum", name, column))
			if _, err := (Options{Stored: true}).Load(t.Context(), damaged); err != nil {
				t.Errorf("a run that has stored the file does not open: %v", err)
			}
		}
	}

	_, err := Load(t.Context(), "lz4")
	wantError(t, err, `lz4: column "question" is compressed with LZ4_RAW, which is not supported`)

	whole, _ := os.ReadFile("unchecked")
	source, err := file.NewParquetReader(bytes.NewReader(whole))
	if err != nil {
		t.Fatal(err)
	}
	counted := &countedFile{Reader: bytes.NewReader(whole)}
	if err := repage.Verify(t.Context(), counted, source.MetaData()); err != nil || counted.read > len(whole)/10 {
		t.Errorf("%d of the %d bytes of a file without checksums were read: %v", counted.read, len(whole), err)
	}
}
