package textfile

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"pgregory.net/rapid"
)

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.String()
}

func zstded(text string) string {
	w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	return string(w.EncodeAll([]byte(text), nil))
}

func utf16(order unicode.Endianness, mark unicode.BOMPolicy) func(string) string {
	return func(text string) string {
		wide, _ := unicode.UTF16(order, mark).NewEncoder().String(text)
		return wide
	}
}

// savings are ways to store the same text.
var savings = []func(string) string{
	func(s string) string { return s },
	func(s string) string { return bom + s },
	func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
	func(s string) string { return gzipped(utf16(unicode.LittleEndian, unicode.UseBOM)(s)) },
	gzipped, zstded, utf16(unicode.BigEndian, unicode.UseBOM),
	func(s string) string { return pzstdMagic + "\x04\x00\x00\x00size" + zstded(s) },
}

func save(dir, content string) string {
	path := filepath.Join(dir, "f")
	_ = os.WriteFile(path, []byte(content), 0o600) // A failure shows when the file is read.
	return path
}

func read(path string, lim limits) (objects []map[string]any, lines []int, err error) {
	err = Reader{Columns: []string{"a"}}.rows(path, lim, func(row Row) error {
		objects, lines = append(objects, nil), append(lines, row.Line)
		return json.Unmarshal(row.JSON, &objects[len(objects)-1])
	})
	return objects, lines, err
}

func TestEveryLayoutGivesTheSameRowsWithTheirLines(t *testing.T) {
	want := []map[string]any{{"a": "é\n}", "b": "1"}, {"a": "x", "b": "2"}}
	const one, two = `{"a":"é\n}","b":"1"}`, `{"a":"x","b":"2"}`
	for text, wantLines := range map[string][]int{
		one + "\n" + two: {1, 2},
		"\n" + one + "\n \n" + bom + two + "\n\n":             {2, 4},
		"[" + one + "," + two + "]":                           {1, 1},
		"[\n" + one + ",\n{\n\"a\":\"x\",\n\"b\":\"2\"}\n]\n": {2, 3},
		"[" + one + ",\n" + two + ",]\x1a":                    {1, 2},
		one + ",\n" + two + ",\n":                             {1, 2},
		"a,b\n\"é\n}\",1\n" + bom + "a,b\nx,2":                {2, 5},
		"a,b\n\"é\n}\",1\nx,2\n":                              {2, 4},
		"A \tb\t\n\"é\n}\"\t1\t\n\t\t\nx\t2\n":                {2, 5},
		"Title\n\na;b\n\"é\n}\";1\na;b\nx;2":                  {4, 7},
		"a,b\r\"é\r}\",1\rx,2\r":                              {2, 4},
	} {
		for i, saving := range savings {
			got, lines, err := read(save(t.TempDir(), saving(text)), rowLimits)
			if err != nil || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(lines, wantLines) {
				t.Errorf("%q saved in way %d: %q at %v, %v", text, i, got, lines, err)
			}
		}
	}
}

func TestBadFilesNameTheLineAndCause(t *testing.T) {
	const row = `{"a":"b"}` + "\n"
	small := limits{file: 4 << 20, row: 1 << 20, ratio: 100, grace: 2 << 20}
	wide := `{"a":"` + strings.Repeat("x", 1<<19) + "\"}\n"
	packed := gzipped(strings.Repeat(row, 10))
	for _, c := range [][2]string{
		{"", "f: the file is empty"},
		{" \n\n", "f: the file is empty"},
		{"[]", "f: the file is empty"},
		{"a,b\n", "f: the file is empty"},
		{row + `{"a":"b`, "f:2: the row is cut off"},
		{row + `{"a":"b` + "\n" + row, "f:2: the row is cut off"},
		{row + `{"a":1,` + "\n" + row, "f:2: the row is cut off"},
		{"[" + row, "f:2: the file is cut off"},
		{row + "{'a': 1}", "f:2: the row is not valid JSON"},
		{row + "\n42", "f:3: expected a JSON object, found `42`"},
		{row + "{\"a\":\"\xe9\"}", "f:2: the text is not UTF-8"},
		{"a\n\xe9", "f:2: the text is not UTF-8"},
		{"x,y\n1,2", "f:1: expected a JSON object, or a table header"},
		{"a,a\n1,2", `f:1: the header has two columns named "a"`},
		{"a,b\n1,2\n1,2,3", "f:3: the row has 3 cells, but the header has 2"},
		{"a,b\n1,2\n1", "f:3: the row has 1 cells"},
		{"a,b\n1,\"2\n3,4", "f:2: extraneous or missing"},
		{bom + row + "{\"a\":\"\xe9\"}", "f:2: the text is not UTF-8"},
		{utf16(unicode.LittleEndian, unicode.IgnoreBOM)(row), "f: the text is UTF-16 without a byte order mark"},
		{gzipped(utf16(unicode.BigEndian, unicode.IgnoreBOM)(row)), "f: the text is UTF-16 without a byte order mark"},
		{"\xff\xfe\x00\x00a\x00\x00\x00", "or UTF-32"},
		{"[\n" + row + ",{\n\"a\": yes\n}]", "f:3: the row is cut off, or is not valid JSON: invalid character 'y'"},
		{"PK\x03\x04", "a zip archive"},
		{packed[:len(packed)-4], "the gzip data is damaged or cut off"},
		{zstded(row)[:12], "the zstd data is damaged or cut off"},
		{`{"a":` + strings.Repeat("[", 1000), "f:1: the row nests deeper"},
		{row + `{"a":"` + strings.Repeat("x", 2<<20), "f:2: the row is larger than the limit of 1 MiB"},
		{"a\n" + strings.Repeat("x", 2<<20), "f:2: the row is larger than the limit of 1 MiB"},
		{strings.Repeat(wide, 9), "larger than the limit of 4 MiB"},
		{gzipped(strings.Repeat(wide, 7)), "grows more than 100 times"},
		{zstded(strings.Repeat("\n", 3<<20)), "grows more than 100 times"},
	} {
		if _, _, err := read(save(t.TempDir(), c[0]), small); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.40q: got %v, want %s", c[0], err, c[1])
		}
	}
}

func TestPythonsNonFiniteNumbersAreFoundAcrossReads(t *testing.T) {
	const count = 40_000
	var got string
	err := Reader{}.rows(save(t.TempDir(), `{"a":["NaN \" NaN \\"`+strings.Repeat(",NaN,-Infinity,Infinity", count)+"]}"), rowLimits, func(row Row) error {
		got = string(row.JSON)
		return nil
	})
	if err != nil || got != `{"a":["NaN \" NaN \\"`+strings.Repeat(",null,-1e999,1e999", count)+"]}" {
		t.Errorf("the list differs: %v", err)
	}
}

func TestAStoredFileOpensInEveryEncodingThatWasOnceRead(t *testing.T) {
	const text = "a,b\né,1\n"
	for _, wide := range []encoding.Encoding{
		unicode.UTF8, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
	} {
		content, _ := wide.NewEncoder().String(text)
		for _, content := range []string{content, gzipped(content)} {
			got, err := ReadStored(t.Context(), save(t.TempDir(), content), func(_ context.Context, path string) ([]byte, error) { return ReadAll(path) })
			if string(got) != text || err != nil {
				t.Errorf("%v: got %q, %v", wide, got, err)
			}
		}
	}
}

func TestReadAllGivesPlainTextWithinItsLimit(t *testing.T) {
	const text = "key: é\n\nnext: 1\n"
	for i, saving := range savings {
		if got, err := ReadAll(save(t.TempDir(), saving(text))); string(got) != text || err != nil {
			t.Errorf("way %d: %q, %v", i, got, err)
		}
	}
	for path, want := range map[string]string{
		save(t.TempDir(), zstded(strings.Repeat("x", 17<<20))): "f: the text is larger than the limit of 16 MiB",
		save(t.TempDir(), "a\n\xff"):                           "f:2: the text is not UTF-8",
		filepath.Join(t.TempDir(), "gone"):                     "gone: no such file",
		t.TempDir():                                            ": is a directory",
	} {
		if _, err := ReadAll(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAnyTextSurvivesEveryFormat(t *testing.T) {
	dir := t.TempDir()
	cell := rapid.Map(rapid.String(), func(s string) string { return "." + strings.ReplaceAll(s, "\r", "") })
	rapid.Check(t, func(t *rapid.T) {
		var want []map[string]any
		var lines, table bytes.Buffer
		records := [][]string{{"a", "b"}}
		for range rapid.IntRange(1, 5).Draw(t, "rows") {
			a, b := cell.Draw(t, "a"), cell.Draw(t, "b")
			want, records = append(want, map[string]any{"a": a, "b": b}), append(records, []string{a, b})
			_ = json.NewEncoder(&lines).Encode(want[len(want)-1])
		}
		w := csv.NewWriter(&table)
		w.Comma = rapid.SampledFrom([]rune(",\t;")).Draw(t, "comma")
		_ = w.WriteAll(records)
		array, _ := json.MarshalIndent(want, "", " ")
		saving := savings[rapid.IntRange(0, len(savings)-1).Draw(t, "saving")]
		for _, text := range []string{lines.String(), table.String(), string(array)} {
			if got, _, err := read(save(dir, saving(text)), rowLimits); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("%q: got %q, %v", text, got, err)
			}
		}
		cut := rapid.IntRange(0, len(array)-1).Draw(t, "cut")
		if _, _, err := read(save(dir, string(array[:cut])), rowLimits); err == nil {
			t.Fatalf("%q was accepted", array[:cut])
		}
	})
}
