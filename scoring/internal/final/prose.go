package final

import (
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/scoring/internal/maths"
)

// maxPassage is how many bytes of prose around an answer are read.
const maxPassage = 1500

var (
	startsNumber  = regexp.MustCompile(`^[\s*$\\(\[{:"]*(?:[-−–]?\$?\.?\d|-?\\?(?:d?frac|sqrt)\b)`)
	startsFormula = regexp.MustCompile(`^[ \t]*(?:\$[^\n$]+\$|-?\\[a-z(][^\n]*)[ \t\r]*\n`)
	// piece matches mathematics in delimiters, with what is written against it, or else a word.
	piece = regexp.MustCompile(`(?s)[*(]*(?:\$\$.+?\$\$|\\\[.+?\\\]|\\\(.+?\\\)|\$ [^$\n]+ \$\B|\$[^\s$](?:[^$\n]*[^\s$\\])?\$\B)[^\s\pL]*|[^\s\p{Han}，：。]+|\S`)
	// plainWord matches a word of prose, with its punctuation.
	plainWord = regexp.MustCompile(`^[*_("'“]*\pL[\pL'’-]*[*_)"'”.,;:!?]*$`)
	valued    = regexp.MustCompile(`[\pNπ∞]|\\(?:pi|infty)|\bpi\b`)
	typeset   = regexp.MustCompile(`[\\^√π∞!/]|\*\*\d|sqrt|\d[a-zA-Z]\b`)
	twoWords  = regexp.MustCompile(`(?:^|[^\\\pL])(?:\pL{2,}[,.:;]? +\pL|\pL +\pL{2})`)
	// bareDigits matches the number in "3rd-floor", "#7" or "12am".
	bareDigits = regexp.MustCompile(`(?:\B-)?(?:[1-9]\d{0,2}(?:,\d{3})+\b|\d+)(?:\.\d+)?`)
	// unitPower matches the likes of m^2, and tightUnit a letter that prose means as a unit.
	unitPower = regexp.MustCompile(`^([a-zA-Z/]+)(?:\^\{?[23]\}?|[²³])$`)
	tightUnit = regexp.MustCompile(`^([\d.,]+)([mgshL][²³]?)$`)
	// rate matches the end of "$5/hour".
	rate      = regexp.MustCompile(`(\d)/(?:[a-z]{3,}|hr|lb|kg|km)$`)
	pageRange = regexp.MustCompile(`^\d+[-–](\d+)$`)
	// continuesNumber matches the second part of "12 000" and of "2 1/2".
	continuesNumber = regexp.MustCompile(`^(?:\d{3}\b|\d+/\d|[¼-¾⅐-⅞])`)
	// hedge and listed match the words between two values that make one answer of them.
	hedge       = regexp.MustCompile(`^(?:(\pL+),? )?\(?or(?: maybe| perhaps| possibly)?$`)
	listed      = regexp.MustCompile(`^(?:and)?$`)
	jsonString  = regexp.MustCompile(`^"([^"\n]*)"\s*[,}]`)
	sentenceEnd = regexp.MustCompile(`[^.\s]([.!?]\**\s+\p{Lu}|,? (?:because|since) )`)
	// operand matches what follows a value that is only a step of a sum.
	operand  = regexp.MustCompile(`^[^=]*[-+*/×x] *\$?\.?\d[^=]*=`)
	boldSpan = regexp.MustCompile(`\*\*([^*\n]+)\*\*`)
	// optionLabel matches the "(C)" that contest solutions put before a value.
	optionLabel = regexp.MustCompile(`^(\\(?:text|textbf|mathrm|mathbf) *\{ *)\(?[A-E]\)|^\([A-E]\) `)
)

func matchesAfterLabel(want maths.Expected, text string) bool {
	return optionLabel.MatchString(text) && want.Matches(optionLabel.ReplaceAllString(text, "$1"))
}

// matchProse grades an answer that is not in a box. That is its whole line, if it is no sentence. Otherwise it is the
// value that a marked answer starts with, or the only bold one or the last of its first line that has any; or the last value of all, unless its line stresses another.
func matchProse(want maths.Expected, text string, marked bool) (got string, right bool) {
	shape, line := want.Shape(), ""
	if text = strings.TrimSpace(text); marked {
		text = strings.TrimLeft(text, " \t\r\n*:：")
		if quoted := jsonString.FindStringSubmatch(text); quoted != nil {
			text = quoted[1]
		}
		text = text[:min(len(text), max(maxPassage, 2*len(want.Text)))]
		line, _, _ = strings.Cut(text, "\n")
		if end := sentenceEnd.FindStringSubmatchIndex(line); end != nil && !maths.SameText(want.Text, line) {
			line = line[:end[2]]
		}
	} else {
		line = text[strings.LastIndexByte(text, '\n')+1:]
		if last := strings.LastIndexAny(text, digits); shape == maths.Number && last >= 0 {
			text = text[:min(len(text), last+maxPassage/3)]
		}
		text = lastBytes(text, maxPassage)
	}
	if bold := boldSpan.FindAllStringSubmatch(line, 2); shape == maths.Text && len(bold) == 1 && !denial.MatchString(line) && want.Matches(bold[0][1]) {
		return bold[0][1], true
	}
	if line = undecorated(line); want.Matches(line) || len(line) <= maxPassage && want.Matches(text) && marked {
		return line, true
	} else if len(line) > maths.MaxLength && marked || len(line) <= maxPassage && valued.MatchString(line) && !twoWords.MatchString(line) && marked && maths.Readable(line) {
		return line, false
	}
	values := findValues(text, shape)
	if len(values) == 0 {
		return line, false
	}
	value := values[len(values)-1]
	if marked {
		value = markedValue(text, values)
	} else if stressed, ok := stressedValue(text, values); ok {
		value = stressed
	}
	if got = undecorated(value.text); value.denied {
		return "not " + got, false
	}
	if shape == maths.Number {
		got = tightUnit.ReplaceAllString(rate.ReplaceAllString(got, "$1"), "$1 $2")
	}
	if pages := pageRange.FindStringSubmatch(got); pages != nil && !marked {
		got = pages[1]
	} else if numbers := bareDigits.FindAllString(got, -1); shape == maths.Number && numbers != nil && !maths.Readable(got) && !value.several {
		if last := got[strings.LastIndexAny(got, "=>")+1:]; maths.Readable(last) {
			got = last
		} else if !typeset.MatchString(got) {
			got = numbers[len(numbers)-1]
		}
	}
	return got, want.Matches(got)
}

// undecorated drops Markdown, quotes and the punctuation of a sentence from around an answer.
func undecorated(text string) string {
	bare := strings.TrimRight(strings.TrimLeft(text, " \t*_\"“`"), " \t\r*_\"”`.,;:?")
	if strings.HasSuffix(bare, "!") && !strings.Contains(bare, `\`) && strings.Count(bare, "!") == 1 { // Prose has more exclamations than factorials.
		bare = strings.TrimRight(bare, "!*")
	}
	if extra := strings.Count(bare, ")") + strings.Count(bare, "]") - strings.Count(bare, "(") - strings.Count(bare, "["); extra > 0 {
		bare = strings.TrimSuffix(bare, ")")
	} else if extra < 0 {
		bare = strings.TrimPrefix(bare, "(")
	}
	if bare == "" {
		return strings.TrimSpace(text)
	}
	return bare
}

// proseValue is a number or a formula in a text, from start to end.
type proseValue struct {
	text       string
	start, end int
	// denied says that "not" stands before it, and several that it is a list or a hedge.
	denied, several bool
}

func markedValue(text string, values []proseValue) proseValue {
	first := values[0]
	if strings.Trim(text[:first.start], " \t\r\n*\"") == "" {
		return first
	}
	line := slices.DeleteFunc(values, func(v proseValue) bool { return strings.Contains(text[first.start:v.start], "\n") })
	bold := slices.DeleteFunc(slices.Clone(line), func(v proseValue) bool { return strings.Count(text[:min(v.start+2, v.end)], "**")%2 == 0 })
	if len(bold) == 1 {
		return bold[0]
	}
	return line[len(line)-1]
}

// stressedValue returns the only value that is bold by itself in the line of the last one. A list's number is not that.
func stressedValue(text string, values []proseValue) (value proseValue, found bool) {
	count := 0
	for _, v := range values {
		opensLine := v.start == 0 || text[v.start-1] == '\n'
		if strings.HasPrefix(text[v.start:], "**") && !opensLine && !strings.Contains(text[v.start:values[len(values)-1].start], "\n") {
			value, count = v, count+1
		}
	}
	return value, count == 1 && !operand.MatchString(text[value.end:values[len(values)-1].end])
}

// findValues returns the numbers and formulas of a text, each whole and with its unit.
func findValues(text string, shape maths.Shape) (values []proseValue) {
	pieces := piece.FindAllStringIndex(text, -1)
	word := func(i int) string {
		if i < 0 || i >= len(pieces) {
			return ""
		}
		return text[pieces[i][0]:pieces[i][1]]
	}
	for i := 0; i < len(pieces); i++ {
		first := i
		for i+1 < len(pieces) && continues(text[pieces[first][0]:pieces[i][1]], word(i), text[pieces[i][1]:pieces[i+1][0]], word(i+1)) {
			i++
		}
		v := proseValue{start: pieces[first][0], end: pieces[i][1], denied: strings.EqualFold(word(first-1), "not")}
		v.text = text[v.start:v.end]
		if shape == maths.Number && unitPower.MatchString(undecorated(v.text)) || !valued.MatchString(v.text) && (shape == maths.Number || !strings.ContainsAny(v.text, `\$+=^/`)) {
			continue
		}
		after := strings.TrimRight(word(i+1), "*.,;:!?)")
		if maths.IsUnit(unitPower.ReplaceAllString(after, "$1")) && text[v.end:pieces[i+1][0]] == " " && !strings.ContainsAny(lastBytes(v.text, 1), ".,;:") {
			v.text = strings.TrimRight(v.text, "*") + ` \text{` + after + "}"
		}
		values = joinValue(values, v, text, after, shape)
	}
	return values
}

// joinValue appends a value, or adds it to the last if they are alternatives, or items of a list that is sought.
// "3 cats or 4 cats" is a hedge, and "120 minutes or 2 hours" is not. after is the word that follows the value.
func joinValue(values []proseValue, v proseValue, text, after string, shape maths.Shape) []proseValue {
	if len(values) == 0 {
		return append(values, v)
	}
	last := &values[len(values)-1]
	between, separator := strings.Trim(text[last.end:v.start], " "), ", "
	before := strings.ToLower(lastBytes(text[:last.start], len("between ")))
	isRange := between == "to" && !strings.HasSuffix(before, "from ") || between == "and" && before == "between "
	if words := hedge.FindStringSubmatch(between); words != nil && (words[1] == "" || words[1] == after) || isRange {
		separator = " or "
	} else if shape != maths.Several || !listed.MatchString(between) || between == "" && !strings.HasSuffix(last.text, ",") {
		return append(values, v)
	}
	last.text, last.end, last.several = undecorated(last.text)+separator+undecorated(v.text), v.end, true
	return values
}

// continues reports whether the next piece belongs to the formula that is being read, which ends with last.
func continues(formula, last, space, next string) bool {
	isProse := func(piece string) bool {
		bare := strings.Trim(piece, `*_().,;:!?"`)
		return plainWord.MatchString(piece) && len([]rune(bare)) > 1 && bare != "pi" || strings.Trim(piece, "*#") == "" && len(piece) > 1
	}
	const operators = "+-−*×·/÷^=≈<>≤≥±∪"
	tail, head := []rune(last)[len([]rune(last))-1], []rune(next)[0]
	switch {
	case strings.Contains(space, "\n"):
		return false
	case strings.Count(formula, "{") > strings.Count(formula, "}") && strings.Contains(formula, `\`):
		return true
	case isProse(last) || isProse(next) || strings.HasSuffix(last, "**") || strings.HasPrefix(next, "**"):
		return false
	case tail == ',':
		return strings.Count(formula, "(")+strings.Count(formula, "[") > strings.Count(formula, ")")+strings.Count(formula, "]")
	case strings.ContainsRune(".;:?", tail), formula == "-" || formula == "*": // The last two start an item of a list.
		return false
	case strings.ContainsRune(operators, tail) || strings.ContainsRune(operators+"√π%°", head) || strings.HasPrefix(next, "sqrt") || undecorated(next) == "pi":
		return true
	case head == '\\' && !strings.HasPrefix(next, `\(`) || last[0] == '\\' && !strings.HasSuffix(last, `\)`) && !strings.HasSuffix(last, `\]`):
		return true
	}
	return '0' <= tail && tail <= '9' && (continuesNumber.MatchString(next) || next == "x") || last == "x" && formula != "x" && valued.MatchString(next)
}
