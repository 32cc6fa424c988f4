package samples

import (
	"fmt"
	"strings"
	"testing"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/swebench"
)

func TestPredictionsAreReadInEveryLayout(t *testing.T) {
	t.Chdir(t.TempDir())
	const a, b = `{"instance_id":"a","model_name_or_path":"m","model_patch":"diff\r\n"}`, `{"instance_id":"b","model_patch":null}`
	set := &datasets.Dataset{}
	for _, id := range []string{"a", "b"} {
		set.Tasks = append(set.Tasks, datasets.Task{ID: id, Interactive: &datasets.Interactive{}, Patch: &swebench.Instance{}})
	}
	for _, text := range []string{
		a + "\n" + b, "[" + a + ",\n" + b + "]", `{"a":` + a + `,"other":` + b + "}", `{"b":{"model_patch":""},"a":` + a + "}",
		`{"a":{"model_patch":"replaced"},` + "\n" + `"a":` + a + "}\n" + b, `{"info":{"model_patch":"no"},` + a[1:] + "\n" + `{"b":` + b + "}",
	} {
		f, err := readText(text)
		if err == nil {
			err = f.Check(t.Context(), set.Index())
		}
		if err != nil {
			t.Fatal(err)
		}
		if first, second := get(t, f, &set.Tasks[0], 0), get(t, f, &set.Tasks[1], 0); first.Completion != "diff\r\n" || second.Completion != "" || second.Line == 0 {
			t.Errorf("%s gives %+v and %+v", text, first, second)
		}
	}
	for text, want := range map[string]string{
		`{"instance_id":"a","model_patch":3}`:     `samples.jsonl:1: "model_patch" must be text`,
		`{"model_patch":""}`:                      `has no "instance_id"`,
		`{"instance_id":"a","patch":"x"}`:         `or a "model_patch"`,
		`{"a":{"patch":"x"}}`:                     `under "a": the prediction has no "model_patch"`,
		"\n" + `{"a":` + a + ",\n\"b\":{}}":       `samples.jsonl:2: under "b": the prediction has no`,
		`{"a":` + a:                               `samples.jsonl:1: the row is cut off`,
		`{"a":` + a + `,"b"`:                      `samples.jsonl:1: the row is cut off`,
		`{"a":` + a + `,}`:                        `not valid JSON`,
		`{"a":` + a + `]`:                         `not valid JSON`,
		`{"a":` + a + ` "b":` + b + "}":           `not valid JSON`,
		`{"a":{"model_patch":"` + "\xff" + `"}}`:  `samples.jsonl:1: the text is not UTF-8`,
		`{"a":` + a + "}\n\n{":                    `samples.jsonl:3: the row is cut off`,
		`{"instance_id":"c","model_patch":""}`:    `task "c" is not in`,
		`{"instance_id":"text","model_patch":""}`: `is not answered with a "model_patch"`,
	} {
		f, err := readText(text)
		if err == nil {
			err = f.Check(t.Context(), set.Index(), (&datasets.Dataset{Tasks: []datasets.Task{{ID: "text"}}}).Index())
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %s", text, err, want)
		}
	}
}

func TestARepeatedKeyOfPredictionsIsNoted(t *testing.T) {
	t.Chdir(t.TempDir())
	const p, one = `{"model_patch":"x"}`, `{"instance_id":"a","model_patch":"x"}`
	const twice = `{"a":` + p + `,"b":` + p + `,"\u0061":` + p + "}"
	for text, want := range map[string]string{
		twice:                           `samples.jsonl:1: an object has the key "a" twice`,
		"[" + twice + "]":               `samples.jsonl:1: an object has the key "a" twice`,
		one + "\n" + twice:              `samples.jsonl:2: an object has the key "a" twice`,
		`{"instance_id":"b",` + one[1:]: `the key "instance_id" twice`,
		`{"info":{},"model_patch":"y",` + one[1:]: `the key "model_patch" twice`,
		`{"a":{"model_patch":"y",` + p[1:] + "}":  `the key "model_patch" twice`,
		`{"a":` + p + `,"b":` + one + "}\n" + one: "<nil>",
	} {
		if f, err := readText(text); err != nil {
			t.Errorf("%s gives %v", text, err)
		} else if !strings.Contains(fmt.Sprint(f.Repeated), want) {
			t.Errorf("%s gives %v, want %s", text, f.Repeated, want)
		}
	}
}
