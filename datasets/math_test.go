package datasets

import (
	"errors"
	"testing"
)

func TestMathRowsGiveTheirAnswer(t *testing.T) {
	for row, want := range map[string]Answer{
		`{"problem": "P", "solution": "So \\boxed{1}. No: $\\boxed{\\frac{1}{2}}$."}`: {Value: `\frac{1}{2}`, Boxed: true},
		`{"problem": "P", "solution": "So $\\boxed 2$."}`:                             {Value: "2", Boxed: true},
		`{"ID": "2024-I-1", "Problem": "P", "Answer": "070"}`:                         {Value: "070", Boxed: true},
		`{"problem": "P", "expected_answer": 3}`:                                      {Value: "3", Boxed: true},
		`{"problem": "P", "answer": "1+2\n#### 3"}`:                                   {Value: "3"},
		`{"question": "P", "answer": "3", "solution": "Add."}`:                        {Value: "3"},
		`{"question": "P", "final_answer": ["1,2"], "is_multiple_answer": true, "unit": "m", "error": ",1e0"}`: {
			Value: "1,2", Boxed: true, Multiple: true, Unit: "m", Tolerances: []float64{0, 1.01},
		},
	} {
		task, err := Parse([]byte(row))
		if err != nil {
			t.Fatalf("%s: %v", row, err)
		}
		same(t, *task.Answer, want)
	}
	task, _ := Parse([]byte(`{"question": "P", "context": "C", "final_answer": ["1"], "is_multiple_answer": false, "unique_id": "test/1.json"}`))
	same(t, append(task.Aliases, task.ID, task.Prompt), []string{"test/1.json", "0", "C\nP"})
}

func TestMathRowsThatCannotBeGradedAreSkippedAndBadOnesRefused(t *testing.T) {
	for row, skipped := range map[string]bool{
		`{"problem": "Prove it.", "solution": "Clear."}`:                                      true,
		`{"question": "Prove it.", "final_answer": null, "is_multiple_answer": false}`:        true,
		`{"question": "See <img_1>", "final_answer": ["1"], "is_multiple_answer": false}`:     true,
		`{"question": "P", "final_answer": ["1"], "is_multiple_answer": false, "error": "x"}`: false,
		`{"problem": "P", "answer": " "}`:                                                     false,
	} {
		if _, err := Parse([]byte(row)); err == nil || errors.Is(err, errUngradable) != skipped {
			t.Errorf("%s: %v", row, err)
		}
	}
}
