package scoring

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/reprise/reprise/datasets"
)

var (
	// marker matches what announces a final answer. A "####" before words is a heading, unless it ends the reply.
	marker = regexp.MustCompile(`(?im)(####)[ \t]*(?:[-+$\d.,/]+(?:e[-+]?\d+)?[ \t\r]*$|.*\s*\z)|(^A:|<answer>|\banswer(?:\*\*|")?:)|` +
		`((\b(?:this|that|your) )?\banswer(?:\*\*)? is\b:?(?: actually\b)?)`)
	// direct matches a number at the start of an answer, unless a sum goes on from it.
	direct     = regexp.MustCompile(`\A[\s*$\\(\[{:"]*(` + number.String() + `)( *[-+*/×÷x=] *[$\d(])?`)
	boldNumber = regexp.MustCompile(`\*\*(` + number.String() + `)\*\*`)
	// finalLine matches a whole line in the form that the default prompt asks for.
	finalLine = regexp.MustCompile(`(?m)^####[ \t]*[-+$\d.,/]+[ \t\r]*\n`)
)

// answerGrader compares a reply's final answer with the task's.
func answerGrader(task *datasets.Task, _ Options) *Grader {
	if task.Answer == nil {
		return nil
	}
	return &Grader{
		Name: "answer",
		Instruct: func(prompt string) string {
			return prompt + "\n\nWork it out step by step. End with a line that holds only \"#### \" and the final answer."
		},
		Grade: func(_ context.Context, attempt *Attempt) (Score, error) {
			if attempt.CutOff {
				return gradeCutOffAnswer(task, attempt.Reply, attempt.Reasoned), nil
			}
			return gradeAnswer(task, attempt.Reply), nil
		},
	}
}

// gradeAnswer grades a reply by its final answer: what follows its last marker ("####", "A:", "answer is",
// "Answer:", "<answer>") or is in its last \boxed{}, whichever comes later; failing both, its last number or line.
func gradeAnswer(task *datasets.Task, reply string) Score {
	want := strings.TrimSpace(task.Answer.Value)
	got, marked := finalAnswer(withoutReasoning(reply))
	if got == "" {
		return binary(false, "the reply gives no answer outside its reasoning; expected "+want)
	}
	expected, numeric := expectedNumber(want)
	if !numeric {
		if marked {
			got, _, _ = strings.Cut(strings.TrimLeft(got, " \t\r\n*"), "\n")
		}
		got = got[strings.LastIndexByte(got, '\n')+1:]
		return answered(plain(got) == plain(want), got, want)
	}
	if got = pickNumber(plainNumbers(got), marked); got == "" {
		return binary(false, "no number in the answer; expected "+want)
	}
	value, ok := parseNumber(got)
	return answered(ok && value.Cmp(expected) == 0, got, want)
}

// gradeCutOffAnswer is gradeAnswer for a reply that the token limit ended. Where it stopped is no answer, and
// all of it may be reasoning that its chat template opened. So it needs a whole line "#### N" or,
// once the reasoning is over, any marked answer on a whole line. reasoned says that the server
// returned the reasoning apart.
func gradeCutOffAnswer(task *datasets.Task, reply string, reasoned bool) Score {
	start, end := answerSpan(reply)
	lines := reply[start : start+strings.LastIndexByte(reply[start:end], '\n')+1]
	if _, marked := finalAnswer(lines); marked && (reasoned || start > 0) {
		return gradeAnswer(task, lines)
	}
	if found := finalLine.FindAllString(lines, -1); found != nil {
		return gradeAnswer(task, found[len(found)-1])
	}
	return binary(false, "the reply reached the token limit before it gave an answer; expected "+task.Answer.Value)
}

// pickNumber returns the last number of a text. Of a marked answer it returns the number that it
// begins with, or else the only bold one, or the last, of its first line that has any.
func pickNumber(text string, marked bool) string {
	if marked {
		if match := direct.FindStringSubmatch(text); match != nil && match[2] == "" {
			return match[1]
		}
		for line := range strings.Lines(text) {
			if bold := boldNumber.FindAllStringSubmatch(line, 2); len(bold) == 1 {
				return bold[0][1]
			} else if number.MatchString(line) {
				return pickNumber(line, false)
			}
		}
	}
	found := number.FindAllStringIndex(text, -1)
	if len(found) == 0 {
		return ""
	}
	span := found[len(found)-1]
	if span[0] > 0 && text[span[0]] == '-' && strings.ContainsAny(text[span[0]-1:span[0]], "0123456789") {
		span[0]++ // The dash of "3-4" is no sign.
	}
	return text[span[0]:span[1]]
}

func answered(right bool, got, want string) Score {
	return binary(right, fmt.Sprintf("answered %.200q; expected %.200q", got, want))
}

// finalAnswer returns the whole reply if nothing in it marks an answer. "Answer is" also occurs in
// remarks on an answer, so after another marker, or after "this", it counts only before a number.
func finalAnswer(reply string) (answer string, marked bool) {
	answer, at := strings.TrimSpace(reply), -1
	boxed, box := lastBoxed(reply)
	explicit := false
	for _, match := range marker.FindAllStringSubmatchIndex(reply, -1) {
		rest, prose := reply[max(match[3], match[5], match[7]):], match[6] >= 0
		remark := prose && (explicit || match[8] >= 0 || 0 <= box && box < match[0])
		if !remark || direct.MatchString(plainNumbers(rest[:min(len(rest), 100)])) {
			answer, at, explicit = rest, match[0], explicit || !prose
		}
	}
	if box > at {
		return boxed, true
	}
	if at >= 0 {
		answer, _, _ = strings.Cut(answer, "</answer>")
	}
	return answer, at >= 0
}

// lastBoxed returns the content of a reply's last \boxed{}, and its place, which is -1 if it is not closed.
func lastBoxed(reply string) (inside string, at int) {
	if at = strings.LastIndex(reply, `\boxed{`); at >= 0 {
		inside = reply[at+len(`\boxed{`):]
	}
	for i, depth := 0, 1; i < len(inside); i++ {
		if depth += strings.Count(inside[i:i+1], "{") - strings.Count(inside[i:i+1], "}"); depth == 0 {
			return inside[:i], at
		}
	}
	return "", -1
}

// plain drops case, spacing and the punctuation around an answer, unless that is all there is.
func plain(text string) string {
	text = strings.Join(strings.Fields(text), " ")
	return strings.ToLower(cmp.Or(strings.Trim(text, ` .!*"'$()`+"`"), text))
}
