package datasets

import (
	"bytes"
	"compress/zlib"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/internal/testenv"
)

func packed(pickle string) string {
	var b bytes.Buffer
	w := zlib.NewWriter(&b)
	_, _ = w.Write([]byte(pickle))
	_ = w.Close()
	return base64.StdEncoding.EncodeToString(b.Bytes())
}

func pickled(text string) string {
	return "\x80\x04X" + string(binary.LittleEndian.AppendUint32(nil, uint32(len(text)))) + text + "\x94."
}

func TestAPickledStringIsReadAndNothingElseIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text")
		pickle := pickled(text)
		if got, err := unpackTests(packed(pickle)); err != nil || string(got) != text {
			t.Fatalf("got %q, %v", got, err)
		}
		if _, err := pickledText([]byte(pickle[:rapid.IntRange(0, len(pickle)-1).Draw(t, "cut")])); err == nil {
			t.Fatal("a pickle that is cut off was read")
		}
		_, _ = pickledText(rapid.SliceOf(rapid.SampledFrom([]byte("\x80\x95\x8c\x8dX}s.\x00\x01\xff"))).Draw(t, "noise"))
	})
	if _, err := unpackTests(packed("\x80\x04\x8c\x02os\x8c\x06getpid\x93)R.")); err == nil {
		t.Error("a pickle that calls a function was read")
	}
}

func TestContestRowsGiveTheirTests(t *testing.T) {
	quote := func(text string) string { b, _ := json.Marshal(text); return string(b) }
	const call = `[{"input": "[1, 2]\n\"a\"", "output": "[3]", "testtype": "functional"}]`
	live := `{"question_id": "q", "question_content": "?", "public_test_cases": ` + quote(call) + `, "private_test_cases": "` + packed(pickled(call)) + `"`
	verl := func(truth string) string {
		return `{"prompt": [{"role": "user", "content": "?"}], "reward_model": {"style": "rule", "ground_truth": ` + quote(truth) + `}}`
	}
	calls, streams := Case{`[[1, 2],"a"]`, "[3]"}, []Case{{"1", "2"}, {"3", "4"}}
	for row, want := range map[string]any{
		live + `, "metadata": "{\"func_name\": \"f\"}"}`: []Case{calls, calls},
		live + `, "metadata": "{}"}`:                     `"metadata" has no "func_name"`,
		`{"question_content": "?", "public_test_cases": ` + quote(`[{"input": "", "output": ""}]`) + `}`:                              `"private_test_cases" is missing`,
		`{"question_content": "?", "private_test_cases": "eJzzz"}`:                                                                    `"private_test_cases": it is neither JSON nor base64`,
		`{"description": "?", "public_tests": {"input": ["1"], "output": ["2"]}, "generated_tests": [{"input": "3", "output": "4"}]}`: streams,
		`{"description": "?", "public_tests": {"input": ["1"], "output": []}}`:                                                        `"public_tests" must have as many`,
		verl(`{"inputs": ["1", "3"], "outputs": ["2", "4"]}`):                                                                         streams,
		verl(packed(pickled(`[{"input": "1", "output": "2"}, {"input": "3", "output": "4"}]`))):                                       streams,
		verl(`["1", "one"]`):                       &Answer{Value: "1", Others: []string{"one"}},
		verl(`[1, 2]`):                             &Answer{Value: "[1, 2]", Others: []string{}},
		verl(`["assert set(f(1)) == {2}"]`):        &Function{EntryPoint: "f", Tests: "assert set(f(1)) == {2}\n", Sanitize: true},
		verl(`{"target": 24, "numbers": [4, 6]}`):  NoChecks,
		verl(`[{'instruction_id': ['no_comma']}]`): NoChecks,
		verl("def test_f():\n    assert f(1)"):     NoChecks,
		verl(""):                                   "ground_truth is empty",
	} {
		task, err := Parse([]byte(row))
		var got any = task.Checks()
		switch {
		case err != nil:
			if got = err; strings.Contains(err.Error(), fmt.Sprint(want)) {
				continue
			}
		case task.Cases != nil:
			got, _ = task.Cases.All()
		case task.Answer != nil:
			got = task.Answer
		case task.Function != nil:
			got = task.Function
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", row, got, want)
		}
	}
}

func TestPublishedCodeBenchmarksAreRecognised(t *testing.T) {
	for file, want := range map[string]string{
		"evalplus/HumanEvalPlus.jsonl.gz":               "164 evalplus",
		"evalplus/HumanEvalPlus-OriginFmt.jsonl.gz":     "164 evalplus",
		"evalplus/MbppPlus.jsonl.gz":                    "378 evalplus",
		"evalplus/MbppPlus-OriginFmt.jsonl.gz":          "378 evalplus",
		"bigcodebench/BigCodeBench.jsonl.gz":            "1140 bigcodebench",
		"leetcode/LeetCodeDataset-v0.3.1-test.jsonl.gz": "228 leetcode",
		"livecodebench/sandboxfusion_rows.jsonl":        "3 livecodebench",
		"verl/dsr_sub.parquet":                          "1208 verl",
	} {
		set, err := Load(t.Context(), testenv.Shared(t, "data/"+file))
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(len(set.Tasks), " ", set.Tasks[len(set.Tasks)-1].Format); got != want {
			t.Errorf("%s: got %s, want %s", file, got, want)
		}
	}
}
