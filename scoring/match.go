package scoring

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// tolerance is how far a number with a fraction may be off, absolutely or relatively.
const tolerance = 1e-6

// sameText compares two outputs line by line and word by word. Blank lines and spacing don't count.
func sameText(got, want string) bool {
	return slices.EqualFunc(words(got), words(want), func(got, want []string) bool {
		return slices.EqualFunc(got, want, sameWord)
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
	a, errA := strconv.ParseFloat(got, 64)
	b, errB := strconv.ParseFloat(want, 64)
	return errA == nil && errB == nil && math.Abs(a-b) <= tolerance*max(1, math.Abs(b))
}

// sameJSON compares a function's result with the expected one, which APPS often wraps in a list.
func sameJSON(got, want string) bool {
	a, okA := decode(got)
	b, okB := decode(want)
	return okA && okB && (sameValue(a, b) || sameValue([]any{a}, b))
}

func decode(text string) (value any, ok bool) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	return value, err == nil && !decoder.More()
}

// sameValue follows Python, where True is 1.
func sameValue(got, want any) bool {
	switch want := asNumber(want).(type) {
	case []any:
		got, ok := got.([]any)
		return ok && slices.EqualFunc(got, want, sameValue)
	case map[string]any:
		got, ok := got.(map[string]any)
		return ok && maps.EqualFunc(got, want, sameValue)
	case json.Number:
		got, ok := asNumber(got).(json.Number)
		return ok && sameWord(string(got), string(want))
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
