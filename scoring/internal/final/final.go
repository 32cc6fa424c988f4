// Package final reads the answer that a reply settles on: a value, or the letter of an option.
package final

import (
	"regexp"
	"strings"

	"github.com/reprise/reprise/internal/boxed"
	"github.com/reprise/reprise/scoring/internal/maths"
)

// maxReply is how many bytes at the end of a reply are searched for its answer.
const maxReply = 256 << 10

const digits = "0123456789"

var (
	// marker matches what announces a final answer. Its groups are a "####", a label, and "answer is" with any "this" before it.
	marker = regexp.MustCompile(`(?im)(####)|(^A:|<answer>|\b(?:final )?answer(?:\*\*|")?:|(?:(?-i:\bFinal )|^#+ |^\*\*)answer\**[ \t\r]*$|答案(?:是|为)?[:：])|` +
		`((\b(?:this|that|your) )?\b(?:final )?answer(?:\*\*)? is\b:?(?: actually\b)?|答案[是为])`)
	// correction matches the markers that outrank a box for which the task asked.
	correction = regexp.MustCompile(`(?i)^(?:final|####|<)|actually$`)
	fewWords   = regexp.MustCompile(`^[\s*]*\S+(?: \S+){0,2}[ \r]*(?:\n|$)`)
	// endToken matches what a server may leave at the end of a reply.
	endToken = regexp.MustCompile(`(?:\s*(?:<\|\w+\|>|<｜[^<>]+｜>|</s>|<eos>|<end_of_turn>))+\s*$`)
	// boxTokens are those that GLM's models put around their answer.
	boxTokens = strings.NewReplacer("<|begin_of_box|>", `\boxed{`, "<|end_of_box|>", "}")
	// wholeNumber matches a last line that holds only that, and so does not round what a box has said.
	wholeNumber = regexp.MustCompile(`^[\s*$]*-?\d+[\s*$.]*$`)
	// explanation matches the line from which a reply explains an answer that it has given.
	explanation = regexp.MustCompile(`(?im)\n[ \t#*(]*(?:explanation|reasoning|working|solution|check|verif\w+|note|why|here(?:'s| is) (?:how|why|the)|step[- ]by[- ]step|step 1)\b`)
	arithmetic  = regexp.MustCompile(`\d *[-+*/×x] *\$?\.?\d[^=]*=`)
	// boldOpening matches a first line that is only the answer.
	boldOpening = regexp.MustCompile(`^\s*\*\*\$?-?\d[\d,]*(?:\.\d+)?\*\*\.?[ \r]*\n`)
	// bareNumber matches the rest of a line that holds only a number.
	bareNumber = regexp.MustCompile(`^[ \t]*[-+$\d.,/]+(?:[eE][-+]?\d+)?[ \t\r]*(?:\n|$)`)
)

// Tail returns the part of a reply that is searched.
func Tail(reply string) string {
	reply = boxTokens.Replace(lastBytes(reply, maxReply+100))
	end := lastBytes(reply, 100)
	return lastBytes(reply[:len(reply)-len(endToken.FindString(end))], maxReply)
}

func lastBytes(text string, count int) string { return text[max(0, len(text)-count):] }

// Answer is where a reply gives its answer.
type Answer struct {
	// text is a box's content, or all that follows a marker, or else the whole reply.
	text string
	// Marked says that a box or a marker announces the answer.
	Marked bool
	// box is set if the text is that of a box.
	box *boxed.Answer
}

// Find takes a reply's last box, or what follows its last marker if that comes later. "Answer is" also occurs
// in remarks on an answer, so after another marker, or after "this", it counts only before a number.
// After a box, a sentence only restates it. Where a box was asked for, so does all but a correction.
func Find(reply string, boxAsked bool) Answer {
	box, hasBox := boxed.Find(reply)
	found, from := Answer{text: reply}, 0
	if hasBox {
		found, from = Answer{text: box.Last, Marked: true, box: &box}, box.At
	}
	opens, firstDigit := false, strings.IndexAny(reply, digits)
	explicit, lastLine := hasBox, strings.LastIndexByte(strings.TrimRight(reply, " \t\r\n"), '\n')
	for _, match := range marker.FindAllStringSubmatchIndex(reply[from:], -1) {
		name, rest, prose := reply[from+match[0]:from+match[1]], reply[from+match[1]:], match[6] >= 0
		start := rest[:min(len(rest), 100)]
		heading := match[2] >= 0 && from+match[0] < lastLine && !bareNumber.MatchString(start) && !startsFormula.MatchString(start)
		remark := prose && (explicit || match[8] >= 0) && !startsNumber.MatchString(start)
		outranks := startsNumber.MatchString(start) && (!boxAsked || correction.MatchString(name)) || !boxAsked && fewWords.MatchString(start) ||
			!prose && len(rest) == len(start) && wholeNumber.MatchString(rest)
		if !heading && !remark && (!hasBox || outranks) {
			found, explicit = Answer{text: rest, Marked: true}, explicit || !prose
			opens = match[4] >= 0 && (name[0] == '<' || from+match[0] <= firstDigit && !correction.MatchString(name))
		}
	}
	if found.Marked = found.Marked || boldOpening.MatchString(reply); found.Marked {
		found.text, _, _ = strings.Cut(found.text, "</answer>")
	}
	if opens {
		if working, is := asWorking(found.text); is {
			return Answer{text: working}
		}
	}
	return found
}

// asWorking looks at what follows a label that opens a reply, or a tag. If that is several lines of working, whose
// answer is at the end, it returns them without any explanation that follows.
func asWorking(text string) (working string, is bool) {
	text = strings.TrimLeft(text, " \t\r\n*:")
	first := strings.IndexAny(text, digits)
	if first < 0 {
		return "", false
	}
	if end := explanation.FindStringIndex(text[first:]); end != nil {
		text = text[:first+end[0]]
	}
	line, rest, _ := strings.Cut(text[first:], "\n")
	line = lastBytes(text[:first+len(line)], maxPassage)
	values := findValues(line, maths.Number)
	alone := len(values) == 1 && startsNumber.MatchString(line) && !strings.Contains(line, "=")
	return text, strings.ContainsAny(rest, digits) && !alone && twoWords.MatchString(line+rest[:min(len(rest), maxPassage)]) &&
		!strings.HasPrefix(line, `\`) && !strings.HasPrefix(line, "$$") && !statesResult(line, values)
}

// statesResult reports whether a line is an answer for all that follows it: it stresses a value, or is a short formula.
func statesResult(line string, values []proseValue) bool {
	_, stressed := stressedValue(line, values)
	return stressed && !strings.Contains(line, "=") || !twoWords.MatchString(line) && !arithmetic.MatchString(line)
}

// Matches returns what the reply answers to a question with this expected answer, and whether that is right.
func (f Answer) Matches(want maths.Expected) (got string, right bool) {
	if box, isSolution := boxed.Find(want.Text); isSolution {
		want.Text = box.Last
	}
	if letter := expectedLetter(want.Text); letter != "" {
		if got = f.letter(); got != "" {
			return got, got == letter
		}
	}
	if f.box == nil {
		return matchProse(want, f.text, f.Marked)
	}
	if parts := f.box.Passage; parts != f.text && want.Matches(parts) {
		return parts, true
	}
	// OlympiadBench's judge gathers several answers from the whole reply.
	if parts := f.box.All; want.Multiple && parts != f.box.Passage && want.Matches(parts) {
		return parts, true
	}
	return f.text, want.Matches(f.text) || matchesAfterLabel(want, f.text)
}

// Empty reports whether the reply says nothing there.
func (f Answer) Empty() bool { return strings.TrimSpace(f.text) == "" }
