// Package maths says whether two final answers mean the same. It reads LaTeX, Unicode and plain text.
//
// Rational arithmetic is exact, and the rest is done to 512 bits. Expressions with variables are
// compared at fixed sample points. What cannot be read or worked out within the limits below is
// equal only to what is spelled or built in the same way, so no answer can take much time or memory.
package maths

import (
	"math/big"
	"regexp"
	"strings"
)

const (
	// MaxLength is the most bytes of an answer that are read as mathematics.
	MaxLength = 4096
	// maxDepth bounds nesting, maxSigns the ± in one value, and maxNodes an answer with its ± written out.
	maxDepth = 64
	maxNodes = 4096
	maxSigns = 4
	// maxBits bounds a numerator or a denominator: about 39,000 digits.
	maxBits = 1 << 17
	// maxWork bounds one comparison. A unit is at most about a microsecond.
	maxWork = 1_000_000
)

var (
	// notAFormula matches what would be misread as one: a date, a range or a score, an order such as "BAC", or a name such as "12 March".
	notAFormula = regexp.MustCompile(`^(?:\d+(?:-\d+)+|\d+/\d+/\d+|[A-Z]{3,}|\d+(?: [A-Z][a-z]{2,})+)$`)
	// operatorEquals matches the value given to what is not worked out here, such as a limit.
	operatorEquals = regexp.MustCompile(`^\\(?:lim|sum|prod|int|det|deg)(?:[^=,{]|\{[^{}]*\}|\{)*=([^=]+)$`)
	// condition matches a value with where it is reached, or a formula with the range of its variable.
	condition = regexp.MustCompile(`^(.+?),? ?\(?(?:\\text ?\{ ?)?\(?(?:(?:attained|achieved|reached) )?\b(?:when|at|for)\b ?\}? ?[a-zA-Zα-ω] ?=[^,=]+$|` +
		`^(.*[a-z].*?) ?(?:,|, ?\(|\() ?[a-z] ?(?:> ?0|≥ ?[01]|∈ ?(?:ℝ|\\mathbb ?\{?[NZ]\}?)[_^{}+>0]*)\)?$`)
	decimalComma = regexp.MustCompile(`^-?\d+,\d+$`)
)

// Expected is an answer that others are compared with.
type Expected struct {
	Text string
	// Multiple says that Text is a list, so that 100,200 is two numbers.
	Multiple bool
	// Tolerances, if set, is by how much a number may be off: one for all, or one for each item of a list. 0 is none.
	Tolerances []float64
}

// Matches reports whether an answer means the same as the expected one.
func (e Expected) Matches(answer string) bool {
	if len(e.Text) > MaxLength || len(answer) > MaxLength {
		return strings.TrimSpace(e.Text) == strings.TrimSpace(answer)
	}
	if SameText(e.Text, answer) {
		return true
	}
	want, err := e.parse()
	if err != nil {
		return false
	}
	answer = clean(answer)
	if sides := condition.FindStringSubmatch(answer); sides != nil && want.op != list && !condition.MatchString(clean(e.Text)) {
		answer = strings.TrimSpace(sides[1] + sides[2])
	}
	if !want.hasOp(variable) {
		answer = looseUnit.ReplaceAllString(answer, `$1\text{$2}$3`)
	}
	readings := []commas{thousands}
	if want.hasOp(list) || want.hasOp(set) || want.hasOp(tuple) {
		readings = append(readings, separators)
	} else if want.op == literal && strings.Contains(want.text, ".") && decimalComma.MatchString(answer) && !grouped.MatchString(strings.TrimPrefix(answer, "-")) {
		readings = []commas{decimalMarks}
	}
	c := &comparer{}
	for _, reading := range readings {
		got, err := parse(answer, reading)
		if sides := operatorEquals.FindStringSubmatch(answer); err != nil && sides != nil {
			got, err = parse(sides[1], reading)
		}
		if err == nil && c.within(e.Tolerances, want, got) {
			return c.work <= maxWork
		}
		if !strings.Contains(answer, ",") {
			break
		}
	}
	return false
}

func (e Expected) parse() (*node, error) {
	if len(e.Text) > MaxLength {
		return nil, errLimit
	}
	text := clean(e.Text)
	if notAFormula.MatchString(text) {
		return nil, errSyntax
	} else if e.Multiple {
		return parse(text, separators)
	}
	return parse(text, thousands)
}

func (c *comparer) within(tolerances []float64, want, got *node) bool {
	bounds := make([]*big.Rat, len(tolerances))
	for i, tolerance := range tolerances {
		if tolerance > 0 {
			bounds[i] = new(big.Rat).SetFloat64(tolerance)
		}
	}
	if len(bounds) > 1 && want.op == list && len(bounds) == len(want.args) {
		return isCollection(got) && c.sameItems(want.args, got.args, bounds)
	} else if len(bounds) == 1 {
		c.tolerance = bounds[0]
	}
	return c.same(want, got)
}

// Readable reports whether a text is mathematics, and not words.
func Readable(text string) bool {
	if len(text) > MaxLength {
		return false
	}
	answer, err := parse(clean(text), thousands)
	return err == nil && !answer.hasOp(phrase)
}

// Shape says what to look for in a sentence that gives an answer.
type Shape int

// The shapes of an answer.
const (
	// Text is words, or anything else that cannot be read as mathematics.
	Text Shape = iota
	// Number is one value without variables.
	Number
	// Formula is any other single answer, and Several a list of them.
	Formula
	Several
)

// Shape returns the kind of answer that is expected.
func (e Expected) Shape() Shape {
	want, err := e.parse()
	switch {
	case err != nil || want.hasOp(phrase):
		return Text
	case want.op == list || want.op == set || want.op == setAlgebra:
		return Several
	case want.hasOp(variable) || want.op == tuple:
		return Formula
	}
	return Number
}

// SameText reports whether two answers differ only in typesetting or, if they are words, in case and punctuation.
func SameText(a, b string) bool {
	if len(a) > MaxLength || len(b) > MaxLength {
		return a == b
	}
	if x := spelling(clean(a)); x != "" {
		return x == spelling(clean(b))
	}
	return strings.TrimSpace(a) == strings.TrimSpace(b)
}
