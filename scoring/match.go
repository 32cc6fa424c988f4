package scoring

import (
	"encoding/json"
	"maps"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise/reprise/datasets"
)

// tolerance is how far APPS's numbers with a fraction may be off, absolutely or relatively, and
// contestTolerance how far CodeContests' numbers may be, absolutely.
const (
	tolerance        = 1e-6
	contestTolerance = 1e-5
)

var (
	decimalWord = regexp.MustCompile(`^[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4})?$`)
	// fractionWord matches a number with a fraction, as a word or in JSON.
	fractionWord = regexp.MustCompile(`(?:^|[\s\[,:])-?(?:\d*\.\d+(?:e[-+]?\d+)?|\d+e-\d+)(?:$|[\s\],}])`)
)

// sameWords is a rule for comparing two words, or two numbers in JSON.
type sameWords func(got, want string) bool

// matcher returns the rule by which a task's evaluator compares an output with the expected one.
func matcher(cases *datasets.Cases, tests []datasets.Case) func(got, want string) bool {
	switch {
	case cases.Evaluator == datasets.CodeContests:
		return sameTokens
	case cases.Evaluator == datasets.LiveCodeBench && cases.EntryPoint == "":
		return sameLines
	case cases.Evaluator == datasets.LiveCodeBench:
		return func(got, want string) bool { return sameWords(sameNumber).sameJSON(got, want, false) }
	}
	same := sameWords(sameWord)
	if slices.ContainsFunc(tests, func(test datasets.Case) bool {
		return strings.ContainsAny(test.Output, ".e") && fractionWord.MatchString(test.Output)
	}) {
		same = sameReal
	}
	if cases.EntryPoint == "" {
		return same.sameText
	}
	return func(got, want string) bool { return same.sameJSON(got, want, true) }
}

// sameLines is LiveCodeBench's rule. Lines are equal but for the space around them, or hold equal numbers.
func sameLines(got, want string) bool {
	lines := func(text string) []string { return strings.Split(strings.TrimSpace(text), "\n") }
	return slices.EqualFunc(lines(got), lines(want), func(got, want string) bool {
		return strings.TrimSpace(got) == strings.TrimSpace(want) || slices.EqualFunc(strings.Fields(got), strings.Fields(want), sameNumber)
	})
}

// sameNumber reports whether two words are numbers of exactly one value.
func sameNumber(got, want string) bool {
	if !decimalWord.MatchString(want) {
		return false
	}
	if got == want || len(got) > len(want)+1000 || !decimalWord.MatchString(got) {
		return got == want
	}
	a, _ := new(big.Rat).SetString(got)
	b, _ := new(big.Rat).SetString(want)
	return a != nil && b != nil && a.Cmp(b) == 0
}

// sameTokens is CodeContests' rule: neither case nor the kind of space counts. Unlike its evaluator, it does
// not round whole numbers to floats.
func sameTokens(got, want string) bool {
	return slices.EqualFunc(strings.Fields(got), strings.Fields(want), func(got, want string) bool {
		if strings.EqualFold(got, want) {
			return true
		}
		if isWholeNumber(got) && isWholeNumber(want) {
			return sameNumber(got, want)
		}
		a, errA := strconv.ParseFloat(got, 64)
		b, errB := strconv.ParseFloat(want, 64)
		return errA == nil && errB == nil && math.Abs(a-b) < contestTolerance
	})
}

func isWholeNumber(word string) bool { return strings.Trim(word, "+-0123456789") == "" }

// sameText compares two outputs line by line and word by word. Blank lines and spacing don't count.
func (same sameWords) sameText(got, want string) bool {
	return slices.EqualFunc(words(got), words(want), func(got, want []string) bool {
		return slices.EqualFunc(got, want, same)
	})
}

func words(text string) (lines [][]string) {
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) > 0 {
			lines = append(lines, fields)
		}
	}
	return lines
}

// sameWord has a tolerance only where a fraction is expected: whole numbers must be exact.
func sameWord(got, want string) bool {
	if got == want {
		return true
	}
	if !strings.Contains(want, ".") && !strings.Contains(want, "e-") {
		whole, fraction, _ := strings.Cut(got, ".")
		_, err := strconv.ParseFloat(want, 64)
		return err == nil && whole == want && fraction != "" && strings.Trim(fraction, "0") == ""
	}
	return isNear(got, want)
}

// sameReal is for a task that expects fractions, where an expected number may only happen to be whole.
func sameReal(got, want string) bool {
	return sameWord(got, want) || !isWholeNumber(got) && isNear(got, want)
}

func isNear(got, want string) bool {
	a, errA := strconv.ParseFloat(got, 64)
	b, errB := strconv.ParseFloat(want, 64)
	return errA == nil && errB == nil && math.Abs(a-b) <= tolerance*max(1, math.Abs(b))
}

// sameJSON compares a function's result with the expected one. With mayWrap, that may be in a list, as APPS's often is.
func (same sameWords) sameJSON(got, want string, mayWrap bool) bool {
	a, okA := decode(got)
	b, okB := decode(want)
	return okA && okB && (same.sameValue(a, b) || mayWrap && same.sameValue([]any{a}, b))
}

func decode(text string) (value any, ok bool) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	return value, err == nil && !decoder.More()
}

// sameValue follows Python, where True is 1.
func (same sameWords) sameValue(got, want any) bool {
	switch want := asNumber(want).(type) {
	case []any:
		got, ok := got.([]any)
		return ok && slices.EqualFunc(got, want, same.sameValue)
	case map[string]any:
		got, ok := got.(map[string]any)
		return ok && maps.EqualFunc(got, want, same.sameValue)
	case json.Number:
		got, ok := asNumber(got).(json.Number)
		return ok && same(string(got), string(want))
	}
	return got == want
}

func asNumber(value any) any {
	switch value {
	case true:
		return json.Number("1")
	case false:
		return json.Number("0")
	}
	return value
}
