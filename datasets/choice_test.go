package datasets

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestOptionsAreShownWithLettersOrTheRowIsRefused(t *testing.T) {
	const shown = "Q\n\nA. x\nB. y\nC. z: B"
	for fields, want := range map[string]string{
		`"choices": ["x", "y", "z"], "answer": 1`:                                                 shown,
		`"choices": "[\"x\", \"y\", \"z\"]", "answer": "1"`:                                       shown,
		`"options": ["x", "y", "z", "N/A"], "answer": "B", "answer_index": 1`:                     shown,
		`"options": ["x", "y", "z"], "answer": "y"`:                                               shown,
		`"options": ["A)x", "B)y", "C)z"], "correct": "B"`:                                        shown,
		`"options": {"A": "x", "B": "y", "C": "z"}, "answer": "y", "answer_idx": "B"`:             shown,
		`"choices": {"text": ["x", "y", "z"], "label": ["1", "2", "3"]}, "answerKey": "2"`:        shown,
		`"choices": [{"text": "x", "label": "A"}, {"text": "y", "label": "B"}], "answerKey": "B"`: "B. y: B",
		`"A": "x", "B": "y", "C": "z", "D": "", "answer": "b"`:                                    shown,
		`"choices": ["1", "2", "3"], "answer": 1`:                                                 "C. 3: B",
		`"choices": ["x", "y"], "answer": 0, "passage": "Read."`:                                  "Read.\n\nQ\n\nA. x\nB. y: A",
		`"choices": [], "answer": 7`:                                                              "Q: 7",
		`"a": 1, "b": 2, "c": 3, "answer": 6`:                                                     "Q: 6",
		`"choices": ["1", "2", "3"], "answer": "1"`:                                               "may be option B or the text of option A",
		`"choices": [1, 2, 3], "answer": 1`:                                                       "may be option B or the text of option A",
		`"choices": ["B", "A", "O"], "answer": "A"`:                                               "may be option A or the text of option B",
		`"choices": ["x", "y", "z"], "answer": 3`:                                                 "counted from 0",
		`"choices": ["x", "y", "z"], "answer": "D"`:                                               "not the letter, the index or the text",
		`"choices": ["x", "y", "z"], "answer": [0, 1]`:                                            "must be text or a number",
		`"choices": ["x", null], "answer": 0`:                                                     "option 2 is missing",
		`"choices": ["x"], "answer": 0`:                                                           "from 2 to 26",
		`"choices": "x or y", "answer": 0`:                                                        "must be a JSON list",
		`"A": "x", "B": "", "C": "z", "answer": "A"`:                                              "option B is empty",
		`"Correct Answer": "x", "Incorrect Answer 1": "y", "Incorrect Answer 2": "z"`:             `"Incorrect Answer 3" is missing`,
	} {
		task, err := Parse([]byte(`{"question": "Q", ` + fields + "}"))
		got := fmt.Sprint(err)
		if err == nil {
			got = task.Prompt + ": " + task.Answer.Value
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gives %q, want %q", fields, got, want)
		}
	}
}

func TestGPQAsOptionsHaveOneOrderThatVariesByQuestion(t *testing.T) {
	table := "Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3,Record ID\n"
	for i := range 12 {
		table += fmt.Sprintf("Q%d,right ,u,v,w,rec%d\n", i, i)
	}
	var order string
	for _, task := range load(t, writeFile(t, "gpqa.csv", table)).Tasks {
		if order += task.Answer.Value; !strings.Contains(task.Prompt, task.Answer.Value+". right") || len(task.Answer.Options) != 4 {
			t.Errorf("%q has the answer %s", task.Prompt, task.Answer.Value)
		}
	}
	same(t, order, "DDBADADBBDAA")
}

func TestAnyKeyNamesAnOptionOrIsRefused(t *testing.T) {
	value := rapid.SampledFrom([]string{`0`, `1`, `-1`, `99`, `"0"`, `"1"`, `"A"`, `"b"`, `"Z"`, `"A) x"`, `""`, `null`, `true`, `[]`, `{}`, `{"text": "x"}`})
	rapid.Check(t, func(t *rapid.T) {
		options := strings.Join(rapid.SliceOfN(value, 1, 4).Draw(t, "options"), ",")
		task, err := Parse(fmt.Appendf(nil, `{"question": "Q", "choices": [%s], "answer": %s, "answer_index": %s}`, options, value.Draw(t, "key"), value.Draw(t, "index")))
		if err == nil && !slices.Contains(strings.Split(letters[:len(task.Answer.Options)], ""), task.Answer.Value) {
			t.Fatalf("got %+v", task.Answer)
		}
	})
}
