package datasets

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

var (
	stemNames   = []string{"question", "problem", "prompt", "Question", "question_stem"}
	optionNames = []string{"choices", "options"}
	// A row's key names its right option. That of indexNames is always an index.
	indexNames = []string{"answer_index", "answer_idx"}
	keyNames   = slices.Concat([]string{"answerKey", "answer", "Answer"}, indexNames, []string{"label", "correct", "target", "gold"})
	// gpqaNames are the right option and the wrong ones.
	gpqaNames = []string{"Correct Answer", "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3"}
)

// choiceFormat is a multiple-choice question: MMLU, MMLU-Pro, GPQA, ARC and their like.
var choiceFormat = Format{
	Name: "choice", Read: readChoice,
	Fields: slices.Concat(stemNames, optionNames, keyNames, gpqaNames, []string{"A", "B", "C", "D", "passage", "context"}),
	Recognizes: func(f *Row) bool {
		if f.First(stemNames...) == "" {
			return false
		} else if f.spelled(gpqaNames[0]) != "" && f.spelled(gpqaNames[1]) != "" {
			return true
		}
		// Beside a prompt, any other key is for the user's grader.
		_, structured := f.Scalar("answer")
		if f.First(keyNames...) == "" || f.has("prompt") && (!f.has("answer") || structured != nil) {
			return false
		}
		given := string(f.Unwrapped(f.First(optionNames...)))
		return given != "" && given != "[]" || f.optionColumn('A') != "" && f.optionColumn('B') != "" && f.optionColumn('C') != "" && f.hasLetterKey()
	},
}

// spelled returns the row's own spelling of a field's name, in any case and with spaces or underscores, or "".
func (f *Row) spelled(name string) string {
	for field := range f.Fields {
		if field == name || !f.has(name) && strings.EqualFold(strings.ReplaceAll(field, "_", " "), name) {
			return field
		}
	}
	return ""
}

func (f *Row) optionColumn(letter byte) string {
	name := string(letter)
	return cmp.Or(f.First(name), f.spelled("option "+name), f.spelled("choice "+name), f.First(strings.ToLower(name)))
}

// hasLetterKey tells columns of options from a, b and c of a generated sum.
func (f *Row) hasLetterKey() bool {
	key, _ := f.Scalar(f.First(keyNames...))
	return f.optionColumn('A') != "a" || keyLetter.MatchString(strings.TrimSpace(key))
}

func readChoice(f *Row, task *Task) {
	var options []string
	var right int
	f.readStem(task)
	if f.spelled(gpqaNames[0]) != "" && f.spelled(gpqaNames[1]) != "" {
		options, right = shuffledOptions(f, task.Prompt)
	} else {
		list := f.options()
		if options = list.texts; f.err == nil && (len(options) < 2 || len(options) > len(letters)) {
			f.fail(fmt.Errorf("it has %d options, and there must be from 2 to %d", len(options), len(letters)))
		} else if f.err == nil {
			right = f.rightOption(list)
		}
	}
	if f.err != nil {
		return
	}
	task.Prompt = withOptions(task.Prompt, options)
	task.Answer = &Answer{Value: letters[right : right+1], Options: options}
	task.Reference = "The answer is (" + task.Answer.Value + ")."
	task.Verbatim = asksForBox.MatchString(task.Text())
}

// readStem reads the question, after any passage that it is about.
func (f *Row) readStem(task *Task) {
	f.prompt(task, f.First(stemNames...))
	if passage, _ := f.Text(f.First("passage", "context")); strings.TrimSpace(passage) != "" && !strings.Contains(task.Prompt, passage) {
		task.Prompt = passage + "\n\n" + task.Prompt
	}
}

// withOptions shows the options under a question, unless it shows them already.
func withOptions(question string, options []string) string {
	shown, list := true, ""
	for i, option := range options {
		letter := letters[i : i+1]
		list += "\n" + letter + ". " + option
		shown = shown && slices.ContainsFunc([]string{". ", ") ", ": "}, func(mark string) bool { return strings.Contains(question, letter+mark+option) })
	}
	if shown {
		return question
	}
	return strings.TrimSpace(question) + "\n" + list
}

// shuffledOptions puts GPQA's options in an order that depends on the question alone.
func shuffledOptions(f *Row, question string) (options []string, right int) {
	question = strings.TrimSpace(strings.ReplaceAll(question, "\r\n", "\n"))
	rank := func(name string) []byte {
		sum := sha256.Sum256([]byte(name + question))
		return sum[:]
	}
	order := slices.SortedFunc(slices.Values(gpqaNames), func(a, b string) int { return bytes.Compare(rank(a), rank(b)) })
	for _, name := range order {
		option, err := f.Scalar(f.spelled(name))
		if f.fail(err); strings.TrimSpace(option) == "" {
			f.fail(fmt.Errorf("%q is missing or empty", name))
		}
		options = append(options, strings.TrimSpace(option))
	}
	return options, slices.Index(order, gpqaNames[0])
}
