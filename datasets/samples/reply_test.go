package samples

import (
	"fmt"
	"strings"
	"testing"

	"github.com/reprise/reprise/datasets"
)

func question(t *testing.T, name, row string) *datasets.Dataset {
	task, err := datasets.Parse([]byte(row))
	if err != nil {
		t.Fatal(err)
	}
	return &datasets.Dataset{Name: name, Tasks: []datasets.Task{task}}
}

func TestTheModelsReplyIsGradedAndNotTheDatasetsColumn(t *testing.T) {
	t.Chdir(t.TempDir())
	const refused = "refused: "
	for _, c := range []struct{ own, sample, want string }{
		{`"solution": "ref"`, `"solution": "ref", "response": "mine"`, "mine"},
		{`"level": 1`, `"solution": "ref", "response": "mine"`, "mine"},
		{`"completion": "ref"`, `"completion": "ref", "response": "mine"`, "mine"},
		{`"response": "ref"`, `"response": "ref", "solution": "mine"`, "mine"},
		{`"solution": "ref"`, `"solution": "ref", "response": ""`, ""},
		{`"solution": "ref"`, `"solution": "ref"`, "ref"},
		{`"solution": "ref"`, `"solution": "mine", "problem": "?"`, "mine"},
		{`"solution": "ref"`, `"solution": "ref", "response": null`, refused + `null "response"`},
		{`"solution": "ref"`, `"solution": "ref", "generation": "mine"`, refused + `name the field to be graded "completion"`},
		{`"solution": "a\nref\n"`, `"solution": "a ref", "text": "mine"`, refused + `the dataset's own "solution"`},
		{`"level": 1`, `"solution": "ref", "prediction": "mine"`, refused + `both "solution" and "prediction"`},
		{`"level": 1`, `"response": "mine", "question": "Solve: WHAT is 2+2"`, "mine"},
		{`"level": 1`, `"response": "mine", "question": "What is 2 + 3?"`, refused + "another question"},
		{`"completion": "ref"`, `"completion": "ref", "outputs": ["mine"]`, refused + `name the field to be graded "response"`},
	} {
		set := question(t, "set", `{"id": 1, "problem": "What is 2 + 2?", "answer": 4, `+c.own+`}`)
		f, err := readText(`{"id": 1, ` + c.sample + `}`)
		if err == nil {
			err = f.Check(t.Context(), set.Index())
		}
		if cause, ok := strings.CutPrefix(c.want, refused); ok {
			if !strings.Contains(fmt.Sprint(err), "samples.jsonl:1: ") || !strings.Contains(fmt.Sprint(err), cause) {
				t.Errorf("%+v: %v", c, err)
			}
		} else if err != nil || get(t, f, &set.Tasks[0], 0).Completion != c.want {
			t.Errorf("%+v: %v, or another reply", c, err)
		}
	}
}

func TestAReplyMayEqualTheDatasetsByBeingRight(t *testing.T) {
	t.Chdir(t.TempDir())
	f, err := readText(`{"id": 1, "prompt": "?", "completion": "4"}`, `{"id": 1, "prompt": "?", "completion": "5"}`)
	if err == nil {
		err = f.Check(t.Context(), question(t, "set", `{"id": 1, "prompt": "?", "completion": "4"}`).Index())
	}
	if err != nil {
		t.Error(err)
	}
}

func TestSamplesAreNotGradedAgainstAnotherDatasetsQuestions(t *testing.T) {
	t.Chdir(t.TempDir())
	f, err := readText(`{"id": 0, "completion": "4"}`)
	if err != nil {
		t.Fatal(err)
	}
	sums := question(t, "sums", `{"question": "2 + 2?", "answer": 4}`)
	if err := f.Check(t.Context(), sums.Index(), question(t, "stricter", `{"question": "2 + 2?", "answer": "four"}`).Index()); err != nil {
		t.Error(err)
	}
	if err := f.Check(t.Context(), sums.Index(), question(t, "capitals", `{"question": "Of Peru?", "answer": "Lima"}`).Index()); !strings.Contains(fmt.Sprint(err), "another in capitals") {
		t.Error(err)
	}
}
