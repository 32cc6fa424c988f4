package scoring

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/internal/textfile"
)

func TestAFormulaIsReadWholeInABoxOrInProse(t *testing.T) {
	compare(t, answers, []comparison{
		{`So $\boxed{7\sqrt{3}}$.`, "7", false}, {`So $\boxed{12 \text{ cm}^2}$.`, "12", true}, {`\boxed{\textbf{(C) } 12}`, "12", true},
		{`So $\boxed{25}\%$.`, "0.25", true}, {"#### 0.5", `Half of 1 is $\boxed{\frac12}$.`, true},
		{`The answer is $7\sqrt{3}$.`, "7", false}, {`The side is 3 \sqrt{7} long.`, "7", false}, {"It is 12 pi", "12", false}, {"#### 2^8", "8", false},
		{"We get √7", "7", false}, {"We get sqrt(7).", "7", false}, {"We get 1/7", "7", false}, {"It is x + 7", "7", false}, {"The answer is 7x", "7", false},
		{`\boxed{7\sqrt{3}`, "3", false}, {`#### 2\frac{1}{2}`, "2.5", true}, {"She has 2 1/2 cups left.", "2.5", true}, {"He paid 12 000 in all.", "12000", true},
		{"The answer is 2*sqrt(2), as shown in step 3.", `\sqrt8`, true}, {`Hence the point is \( (1, \frac72) \) here.`, "(1,3.5)", true},
		{"The roots are $x = 1$ and $x = -2$.", "-2,1", true}, {"The answer is:\n\\[\n\\frac{x}{2}\n\\]\nDone.", "x/2", true},
		{"#### $\\frac{1}{2}$\nThat took 3 steps.", "0.5", true}, {"Thus 3 x 4 = <<3*4=12>>12", "12", true}, {"It costs $5 and $7 in all.", "7", true},
		{"The length is 5 meters.", "5 cm", false}, {"They earn $2.5 million.", "2500000", true}, {"The answer is 18 a day.", "18", true}, {"#### 5</s>", "5", true},
		{"\\boxed{5}\nAnswer: There are five ways, over 3 days.", "5", true}, {"The answer is yes, because it is.", "yes", true}, {`\boxed{\text{(C) ellipse}}`, "ellipse", true},
		{"Total:\n- 18", "18", true}, {"So she has 18!", "18", true},
		{"She earns $25,000/year.", "25000", true}, {"It is 7/pi", "7", false}, {"答案是：18。", "18", true}, {`{"answer": "\\frac{1}{2}"}`, "0.5", true},
	}...)
}

func TestWorkingAfterALabelIsReadByItsEnd(t *testing.T) {
	for reply, want := range map[string]string{
		"Answer: She lays 20 eggs.\nSo she makes $18.": "18", "<answer>\n4 * 5 = 20 eggs\nThat makes 18.\n</answer>": "18",
		"A: 2 * 10 = 20\nSo she makes 18.": "18", "Answer: 20 dollars every day\n\nShe sells 18.": "20",
		"Answer: She makes $20.\n\nExplanation: it is 2 more than 18.": "20", "Answer: She makes **$20** a day.\nShe had 18.": "20",
		"2 + 18\n## Final Answer\n\n**20**\n\nThis uses 18.": "20", "She makes **$20** from 18 eggs.": "20", "**20.** The total is 18": "18",
		"It is <|begin_of_box|>20<|end_of_box|> for 18.": "20", "**20**\n\nIt is 2 + 18.": "20", "It is **20** (for b = 18).": "20",
		"So **20** eggs - 2 = 18": "18",
	} {
		compare(t, answers, comparison{reply, "18", want == "18"}, comparison{reply, "20", want == "20"})
	}
}

func TestWhatIsSaidAroundAValueIsNotTheValue(t *testing.T) {
	for _, box := range []string{`5 \text{ at } x=2`, `5, \text{ attained when } n=2`, `\text{The least value is } 5`, `\Large\color{red}{5}`, `{10 \over 2}`, `5 \quad (\approx 2)`} {
		compare(t, answers, comparison{`\boxed{` + box + "}", "5", true}, comparison{`\boxed{` + box + "}", "2", false})
	}
	compare(t, answers, []comparison{
		{`\boxed{k_{\min}=2n}`, "k=2n", true}, {`\boxed{f \equiv 1}`, "f(x)=1", true}, {`\boxed{\text{an ellipse}}`, "ellipse", true}, {"So **Eve** is fastest.", "Eve", true},
		{`\boxed{\text{None for } n=2}`, "2", false}, {`\boxed{f(x)=2x, \quad x>0}`, "f(x)=2x", true}, {`\boxed{(52)_8}`, "52_8", true},
		{`\boxed{\begin{pmatrix} 1 \\[4pt] 2 \end{pmatrix}}`, "(1,2)", true}, {`\boxed{1 \text{ for } n=3}`, `1 \text{ for } n=2`, false},
	}...)
}

func TestQuestionsThatAReplyMakesUpAreNotGraded(t *testing.T) {
	for want, right := range map[string]bool{"18": true, "4": false} {
		for _, reply := range []string{"#### 18\n\nQuestion: 3 + 1?\n#### 4", "So $\\boxed{18}$.\n\nProblem: 3 + 1?\nSolution: $\\boxed{4}$"} {
			if passes(t, &datasets.Task{Answer: &datasets.Answer{Value: want}}, reply) != right {
				t.Errorf("%q against %s: want %t", reply, want, right)
			}
		}
	}
}

func TestAHedgeFails(t *testing.T) {
	for _, reply := range []string{
		"The answer is 3 or 4.", "#### 3 or 4", "It is either 3 or maybe 4", "She has 3 cats or 4 cats.", "Answer: 3 (or 4)", "#### 3, 4", "<answer>3 or 4</answer>",
		`\boxed{3} or \boxed{4}`, `$\boxed{3}$, $\boxed{4}$`, "\\boxed{3}\n\\boxed{4}", `\boxed{3 \text{ or } 4}`, `\boxed{3}, or it may be \boxed{4}`, "The answer is not 3.",
		"Answer: 3 to 4", "It is between 3 and 4.",
	} {
		compare(t, answers, comparison{reply, "3", false}, comparison{reply, "4", false})
	}
	compare(t, answers, []comparison{
		{"The answer is 120 minutes or 2 hours.", "120", true}, {"The answer is 1/2 or 0.5", "0.5", true}, {`\boxed{3} \boxed{3}`, "3", true},
		{`\boxed{3} was wrong. It is \boxed{4}.`, "4", true}, {`The least is \boxed{3} and the greatest is \boxed{4}.`, "3,4", true}, {`\boxed{3}, in \boxed{}`, "3", true},
	}...)
}

func TestSeveralAnswersMayBeBoxedFarApart(t *testing.T) {
	reply := `One root is \boxed{3}.` + strings.Repeat(" Now for the other.", 20) + ` It is \boxed{4}.`
	for _, multiple := range []bool{true, false} {
		if got := gradeAnswer(&datasets.Task{Answer: &datasets.Answer{Value: "4,3", Multiple: multiple}}, reply); (got.Reward == 1) != multiple {
			t.Errorf("with Multiple %t: %s", multiple, got.Output)
		}
	}
}

func TestOnlyACorrectionOutranksABoxThatWasAskedFor(t *testing.T) {
	task := &datasets.Task{Answer: &datasets.Answer{Value: `3\sqrt2`, Others: []string{"5"}, Boxed: true}}
	for reply, want := range map[string]float64{
		`\boxed{\sqrt{18}}, so the answer is 4.24`: 1, `\boxed{\sqrt{18}} No, the answer is actually 4`: 0, `\boxed{4} Final answer: 5`: 1, `\boxed{4}`: 0,
		`\boxed{p=\frac23} **Answer: 5**`: 1, `\boxed{\sqrt{18}} Answer: 4.24`: 1,
	} {
		if got := gradeAnswer(task, reply); got.Reward != want {
			t.Errorf("%q: %s", reply, got.Output)
		}
	}
}

func TestTheChosenLetterIsReadAsModelsWriteIt(t *testing.T) {
	answer := &datasets.Answer{Value: "B", Options: []string{"Neon", "Zinc", "A and B", "B cells"}}
	for want, replies := range [][]string{{
		"", "C", "The answer is (A) or (B).", "Answer: B or C", "Answer: B, C", "Answer: B/C", `\boxed{B} or \boxed{C}`, "The answer is (B) Zinc or (A) Neon.", "The answer is BC",
		"The answer is not (B).", "(B) is wrong.", "The answer is B cells.", "A. Neon\nB. Zinc", "It is between (A) and (B).", "The answer is (B). Wait, the answer is (A).",
		"<think>The answer is (B)", "The answer is (C) A and B.", "A wrong answer is (B).", "Vitamin B helps.", "The answer is (A).\n\nThe answer is (B).", `\boxed{B+1}`,
	}, {
		"B", "b", "(B)", "B.", "B) Zinc", "**B**", "Zinc", "The answer is (B).", "the answer is b.", "ANSWER: B", "**Answer:** B. Zinc", "Answer:\n\nB", "Answer: $B$", "#### B",
		`\boxed{\text{B: Zinc}}`, `$\boxed{\textbf{(B)}}$`, `\boxed{\text{Zinc}}`, "<answer>B</answer>", `{"answer": "B"}`, "The correct option is **(B) Zinc**.", "答案是B。",
		"The answer is option B because it is a metal.", "A metal shines. I choose B.", "The answer is (B), and (A) is a gas.", "The answer is A metal, so the answer is B.",
		"The answer is (A).\nBut wait, that is a gas. The answer is (B).", "It is not listed, but the closest is (B).", "B\n\nZinc is a metal.", "So B is correct.",
		"The answer is (B).\n\nQuestion: Which is wrong?\nThe answer is (A).", "<think>The answer is (A).</think>B", "The only metal is B. Zinc.", "Answer: B. A metal it is.",
		"Option B is correct. Option A is incorrect.", "(A) is a gas. So (B) is correct.", "Answer: B\n\nIf it were a gas, the answer would be A.",
	}} {
		for _, reply := range replies {
			if got := gradeChoice(answer, &Attempt{Reply: reply}); got.Reward != float64(want) {
				t.Errorf("%q: %s", reply, got.Output)
			}
		}
	}
	for reply, want := range map[string]float64{"The answer is (B).\nOr": 0, "</think>The answer is (B).\nIt": 1, "</think>The answer is (B": 0, "</think>B\n": 0} {
		if got := gradeChoice(answer, &Attempt{Reply: reply, CutOff: true}); got.Reward != want {
			t.Errorf("cut off, %q: %s", reply, got.Output)
		}
	}
	compare(t, answers, []comparison{
		{`\boxed{\text{B: Zinc}}`, "B", true}, {"The answer is (B) Zinc.", `\text{(B)}`, true}, {"#### B or C", "B", false}, {`\boxed{B \cdot C}`, "B", false},
	}...)
}

func TestAnyReplyIsGraded(t *testing.T) {
	pieces := []string{"answer is", "Answer:", "####", `\boxed{`, `\boxed `, "}", "$", `\(`, `\)`, "**", "(", ")", "A", "B.", " or ", " ", "\n", "1", ",", ".", "!", "x", "cm", "é", "\xff", "-", "答案"}
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			reply := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 12).Draw(t, "reply"), "")
			if answers(reply, "2") || answers(reply, "C") || answers(reply, "2, y") || gradeChoice(&datasets.Answer{Value: "C", Options: []string{"u", "v", "w"}}, &Attempt{Reply: reply}).Reward > 0 {
				t.Fatalf("%q passed", reply)
			}
		}
	})
	for _, flood := range []string{`\boxed{`, `\boxed{1}`, "#### answer: ", "$1 "} {
		compare(t, answers, comparison{strings.Repeat(flood, 1<<19) + "\nSo \\boxed{2}", "2", true})
	}
}

// passes grades a reply as a run would.
func passes(t *testing.T, task *datasets.Task, reply string) bool {
	t.Helper()
	graders, _ := Choose(task, Options{})
	score, err := graders[0].Grade(t.Context(), &Attempt{Reply: reply})
	testenv.Must(t, err)
	return score.Reward == 1
}

func sharedTasks(t *testing.T, name string) []datasets.Task {
	t.Helper()
	set, err := datasets.Load(t.Context(), testenv.Shared(t, "data/"+name))
	testenv.Must(t, err)
	return set.Tasks
}

func TestPublishedAnswersGetTheirLabels(t *testing.T) {
	for _, c := range []struct {
		tasks, samples string
		passes         int
		// mislabelled lists the tasks whose samples differ from their labels.
		mislabelled []int
	}{
		{"gsm8k/test.jsonl", "gsm8k/175b-verification.samples.jsonl", 742, nil},
		{"math/math500.jsonl", "math/math500.near-miss.samples.jsonl", 0, nil},
		// "4:30 p.m." and 10,000 are right, in other LaTeX than the dataset's.
		{"math/math100.jsonl", "math/math100.qwen.samples.jsonl", 737, []int{3, 72}},
		// These replies choose nothing, and the publisher's random guess for them was right.
		{"choice/mmlu-pro.jsonl", "choice/mmlu-pro.llama.samples.jsonl", 186, []int{95, 153, 194, 202, 325}},
	} {
		tasks, count := sharedTasks(t, c.tasks), 0
		var differing []int
		testenv.Must(t, textfile.Rows(testenv.Shared(t, "data/"+c.samples), nil, func(row textfile.Row) error {
			var sample struct {
				ID         json.Number `json:"task_id"`
				Completion string
				Label      bool `json:"expected_pass"`
			}
			err := json.Unmarshal(row.JSON, &sample)
			i, _ := strconv.Atoi(sample.ID.String())
			passed := passes(t, &tasks[i], sample.Completion)
			if passed {
				count++
			}
			if passed != sample.Label {
				differing = append(differing, i)
			}
			return err
		}))
		if differing = slices.Compact(differing); count != c.passes || !slices.Equal(differing, c.mislabelled) {
			t.Errorf("%s: %d pass, and tasks %v differ from their labels", c.samples, count, differing)
		}
	}
}

func TestEveryReferenceAnswerPasses(t *testing.T) {
	for name, count := range map[string]int{"math/math500.jsonl": 500, "math/aime25.jsonl": 30, "math/olympiadbench.jsonl.gz": 675, "choice/mmlu-stem.jsonl.gz": 3018} {
		tasks := sharedTasks(t, name)
		if len(tasks) != count {
			t.Errorf("%s has %d tasks", name, len(tasks))
		}
		for _, task := range tasks {
			if !passes(t, &task, task.Reference) {
				t.Errorf("%s: task %s fails its answer, %s", name, task.ID, task.Answer.Value)
			}
		}
	}
}

func TestABoxIsAskedForOnce(t *testing.T) {
	for row, ending := range map[string]string{
		`{"problem": "Sum?", "answer": 2}`:                                                      `within \boxed{}.`,
		`{"problem": "Let $\\boxed{N}$ be 2N. Find $\\boxed{1}$.", "answer": 2}`:                `within \boxed{}.`,
		`{"prompt": "Sum? Give the answer in \\boxed{}!", "answer": 2}`:                         `in \boxed{}!`,
		`{"question": "Roots?", "final_answer": ["1,2"], "is_multiple_answer": true}`:           "separated by commas.",
		`{"question": "Far?", "final_answer": ["1"], "is_multiple_answer": false, "unit": "m"}`: "out of the box.",
		`{"question": "Which?", "choices": ["x", "y"], "answer": 1}`:                            "the one right option.",
	} {
		task, err := datasets.Parse([]byte(row))
		if _, prompt := Choose(&task, Options{}); err != nil || !strings.HasSuffix(prompt, ending) {
			t.Errorf("%s is asked as %q (%v)", row, prompt, err)
		}
	}
}
