// Package boxed finds the answer that a worked solution or a reply puts in LaTeX's \boxed{}.
package boxed

import (
	"regexp"
	"slices"
	"strings"
)

const (
	// maxBoxes is how many of a text's last boxes are read.
	maxBoxes = 64
	// maxGap is the most bytes between the boxes of one passage.
	maxGap = 120
)

var (
	opening = regexp.MustCompile(`\\(?:boxed|fbox|framebox)(?:\s*\{| +([^\s${}\\]+))`)
	// beside matches what parts the boxes of one list, or those of a hedge.
	beside  = regexp.MustCompile(`^(?:[\s$,;*]|\\[][(), ;]|\\q?quad|\\text\{|\}|\band\b)*$|^[^.\n]{0,30}\bor\b[^.\n]{0,30}$`)
	percent = regexp.MustCompile(`^\$?\\?%`)
	or      = regexp.MustCompile(`\bor\b`)
)

// Answer is what a text's last boxes hold.
type Answer struct {
	// Last is the content of the last box, after that of any that stand right beside it.
	Last string
	// Passage also has those that only a few words part from these, as the parts of one answer may be.
	Passage string
	// All has every box, each value once.
	All string
	// At is where the last box starts.
	At int
}

// Find returns the boxed answer of a text. There is none if its last box is not closed. Empty boxes do not count.
func Find(text string) (answer Answer, found bool) {
	opens := opening.FindAllStringSubmatchIndex(text, -1)
	var seen []string
	next, adjacent, near := len(text), true, true
	for _, open := range slices.Backward(opens[max(0, len(opens)-maxBoxes):]) {
		inside, end := content(text[:next], open)
		if end < 0 {
			break
		}
		gap := text[end:next]
		if inside = strings.TrimSpace(inside); inside == "" {
			continue
		}
		if percent.MatchString(gap[:min(len(gap), 8)]) {
			inside += `\%`
		}
		near = !found || near && len(gap) <= maxGap
		adjacent = !found || adjacent && near && beside.MatchString(gap)
		if !found {
			answer, found = Answer{Last: inside, Passage: inside, All: inside, At: open[0]}, true
		} else if !slices.Contains(seen, inside) {
			separator := ", "
			if near && or.MatchString(gap) {
				separator = " or "
			}
			if answer.All = inside + separator + answer.All; near {
				answer.Passage = answer.All
			}
			if adjacent {
				answer.Last = answer.All
			}
		}
		seen, next = append(seen, inside), open[0]
	}
	return answer, found
}

// content returns what a box holds and where it ends, which is -1 if it is not closed.
func content(text string, open []int) (inside string, end int) {
	if open[2] >= 0 {
		return strings.TrimRight(text[open[2]:open[3]], ".,"), open[1]
	}
	for i, depth := open[1], 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return text[open[1]:i], i + 1
			}
		}
	}
	return "", -1
}
