package scoring

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/datasets"
)

type comparison struct {
	got, want string
	same      bool
}

func compare(t *testing.T, same func(got, want string) bool, tests ...comparison) {
	t.Helper()
	for _, test := range tests {
		if same(test.got, test.want) != test.same {
			t.Errorf("%q against %q: want %v", test.got, test.want, test.same)
		}
	}
}

func TestOutputsAreComparedByWords(t *testing.T) {
	compare(t, sameWords(sameWord).sameText, []comparison{
		{"1  2 \r\n\n3", "1 2\n3\n", true}, {"1 2 3", "1 2\n3", false}, {"", "0", false}, {"yes", "YES", false},
		{"0.3333334", "0.333333333", true}, {"0.334", "0.333333", false}, {"2.0", "2", true}, {"nan", "1.5", false}, {"1.0000000000000003e-05", "1e-05", true},
		{"1000000000000000001", "1000000000000000000", false}, {"1e3", "1000", false}, {"a.0", "a", false},
	}...)
}

func TestResultsAreComparedAsJSON(t *testing.T) {
	compare(t, matcher(&datasets.Cases{EntryPoint: "f"}, nil), []comparison{
		{`[1, {"a": 2.0}]`, `[1,{"a":2}]`, true}, {`5`, `[5]`, true}, {`[5]`, `5`, false}, {`true`, `1`, true}, {`"1"`, `1`, false},
		{`null`, `false`, false}, {`[1]`, `"x"`, false}, {`1 1`, `1`, false}, {``, `null`, false}, {`{}`, `[]`, false},
		{`100000000000000000001`, `100000000000000000000`, false},
	}...)
}

func answers(reply, want string) bool {
	return gradeAnswer(&datasets.Task{Answer: &datasets.Answer{Value: want}}, reply).Reward == 1
}

func TestFinalAnswersAreFound(t *testing.T) {
	compare(t, answers, []comparison{
		{"3 + 4 = 7\n#### 1,200", "1200", true}, {"A: $18.00", "18", true}, {"The answer is 5 eggs in 2 boxes.", "5", true},
		{"so \\boxed{\\frac{1}{2}} of 9", "0.5", true}, {"**Answer:** 3 + 4 = 7", "7", true}, {"first 18, then 19.", "18", false},
		{"#### Step 2: money\nShe makes **$18**", "18", true}, {"#### Step 2: money\nIt is 500", "2", false},
		{"**Final Answer:**\n\nShe makes $18.\nAsk me 2 more!", "18", true}, {"The answer is:\n\\[\n18\n\\]", "18", true},
		{"**Answer:** After 9 eggs she makes $18.", "18", true}, {"The answer is 18, since 18/2 = 9.", "18", true},
		{"#### 18 dollars\n", "18", true}, {"#### Paris", "Paris", true}, {"Answer: Paris\nBye", "Paris", true},
		{"pages 3-4", "4", true}, {"#### -4", "4", false}, {"", "0", false}, {"#### 010", "10", true}, {"#### 1/0", "1", false},
		{"<think>#### 3</think>It is 4", "4", true}, {"Hmm.\nParis.", "paris", true}, {"Answer: not Paris", "Paris", false},
	}...)
}

func TestWhatFollowsAnAnswerDoesNotReplaceIt(t *testing.T) {
	compare(t, answers, []comparison{
		{"#### 18\nI hope this answer is helpful!", "18", true}, {"#### 18\n\nThe answer is based on 9 eggs.", "9", false},
		{"\\boxed{18}\nThe answer is consistent with 9 eggs.", "18", true}, {"\\boxed{Lima} so the answer is clear.", "Lima", true},
		{"The answer is 18. This answer is right for 9 eggs.", "18", true}, {"\\boxed{18} No, the answer is actually 20.", "20", true},
		{"The answer is 5. No, the answer is more like 7.", "7", true}, {"<answer>18</answer>\nConfidence: 95%", "18", true},
		{"<answer> Lima </answer>", "Lima", true}, {`{"answer": "18", "confidence": 0.9}`, "18", true},
		{"Final answer: she makes **$18** from 9 eggs.", "18", true},
		{"The area is 12 m^2", "12", true}, {"#### 1\u202f000", "1000", true}, {"The answer is –5", "5", false},
		{"<|START_THINKING|>Answer: 18<|END_THINKING|>20", "20", true}, {"<|channel>thought\nAnswer: 18<channel|>20", "20", true},
	}...)
}

func TestNumbersAreReadByValue(t *testing.T) {
	compare(t, answers, []comparison{
		{"#### 0.00001", "1e-05", true}, {"#### 1e-05", "1e-05", true}, {"#### 1", "1e-05", false}, {"#### 5", "1e-05", false},
		{`It is $1 \times 10^{-5}$.`, "1e-05", true}, {"The answer is 12.25", "1.225E+01", true}, {"#### 1.5e3", "1500", true},
		{"#### 2.5", "２．５", true}, {"It is －１８", "-18", true}, {"#### 1２", "1", false},
		{"#### 0.125", "0,125", true}, {"#### 125", "0,125", false}, {"#### 0,125", "125", false}, {"#### 0,125", "0.125", true},
		{"#### 2,5", "2.5", true}, {"So 2,5.", "5", false}, {"#### 1,5", "1,5", true}, {"#### 1.5", "1,5", false},
		{"#### 5", "+5", true}, {"#### -5", "−5", true}, {"#### 12000", "12 000", true}, {"#### 1e999999999", "1", false},
		{"", "*", false}, {"Answer: .", "$", false},
	}...)
}

func TestReasoningIsNoAnswer(t *testing.T) {
	compare(t, answers, []comparison{
		{"<think>\nPerhaps the answer is 56. But", "56", false}, {"<thinking>48, 56", "56", false}, {"[THINK]#### 56", "56", false},
		{"Let me see. <think>So \\boxed{56}", "56", false}, {"<think>55</think><think>The answer is 56", "56", false},
		{"<think>The answer is 56.</think>", "56", false}, {"The answer is 55.</think>\n56", "56", true},
		{"<|channel|>analysis<|message|>#### 56", "56", false}, {"<|channel|>analysis<|message|>55<|channel|>final<|message|>56", "56", true},
		{"#### 56\n<think>or 57", "56", true}, {"I need no <think> tags. The answer is 56.", "56", true},
	}...)
}

func TestAReplyThatWasCutOffNeedsAFinishedAnswer(t *testing.T) {
	for reply, want := range map[string][2]float64{ // With the reasoning in the reply, and apart from it.
		"8, 16, 24, 56": {0, 0}, "#### 56": {0, 0}, "Perhaps the answer is 56.\nBut I": {0, 1}, "\\boxed{56}\nWait": {0, 1},
		"#### 56\nAnd then 7": {1, 1}, "Hm.\n</think>\nThe answer is 56.\nTo check, 7": {1, 1}, "<think>\n#### 56\nor": {0, 0},
	} {
		for i, reasoned := range []bool{false, true} {
			if got := gradeCutOffAnswer(&datasets.Task{Answer: &datasets.Answer{Value: "56"}}, reply, reasoned).Reward; got != want[i] {
				t.Errorf("%q with reasoning apart %t: %v", reply, reasoned, got)
			}
		}
	}
}

func TestNothingInUnfinishedReasoningIsKept(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		words := rapid.SliceOf(rapid.SampledFrom([]string{"\n", " ", "```", `"`, "`", "<think>", "def f():", "#### 1", "."}))
		draft, answer := strings.Join(words.Draw(t, "draft"), ""), rapid.StringMatching(`[a-z0-9 \n]{0,20}`).Draw(t, "answer")
		if got := DropUnfinished("<think>" + draft); got != "" {
			t.Fatalf("kept %q", got)
		}
		if got := WithoutReasoning("<think>" + draft + "</think>" + answer); got != answer {
			t.Fatalf("the answer is %q", got)
		}
	})
}

func TestOnlyTheRightNumberPasses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		got, want := rapid.IntRange(-3, 3).Draw(t, "got"), rapid.IntRange(-3, 3).Draw(t, "want")
		reply := fmt.Sprintf("%s\n#### %d", rapid.StringMatching(`[0-9a-z .,=\n]{0,30}`).Draw(t, "work"), got)
		if answers(reply, fmt.Sprint(want)) != (got == want) {
			t.Fatalf("%q against %d", reply, want)
		}
		answers(rapid.StringOf(rapid.RuneFrom([]rune(`\boxed{}#A:=-/.,$01`))).Draw(t, "noise"), "1")
	})
}
