package scoring

import (
	"math/big"
	"regexp"
	"strings"
)

var (
	// number matches commas between thousands, and a decimal comma only after a lone 0, where it can be nothing else.
	number = regexp.MustCompile(`-?\$?(?:\b0,\d{3,}|(?:[1-9]\d{0,2}(?:,\d{3})+\b|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+\b)?(?:/\d+)?`)
	// decimalComma matches a number such as 2,5 that stands alone, and so is no list.
	decimalComma = regexp.MustCompile(`(^|[\s$*=:-])(\d+),(\d{1,2}|\d{4,})(\.?(?:$|[\s*$]))`)
	// spacedDigits matches a whole answer whose thousands are set apart by spaces or apostrophes.
	spacedDigits = regexp.MustCompile(`^-?[1-9]\d{0,2}(?:[ '’\x{a0}\x{2009}\x{202f}]\d{3})+(?:\.\d+)?$`)

	// hugeExponent matches a power that is too costly to work out.
	hugeExponent = regexp.MustCompile(`[eE][-+]?0*[1-9]\d{3}`)

	// thinSpace matches the space that typesetters put between thousands, and unitPower the 2 of "m^2".
	thinSpace = regexp.MustCompile(`[\x{a0}\x{2009}\x{202f}](\d{3})\b`)
	unitPower = regexp.MustCompile(`([A-Za-z]\}?)\^\{?[23]\b\}?`)

	latexNumber = strings.NewReplacer(`\$`, "", `\%`, "", `{,}`, ",", `\,`, "", `\!`, "")
	latexRatio  = regexp.MustCompile(`\\[dt]?frac\{(\d+)\}\{(\d+)\}`)
	powerOfTen  = regexp.MustCompile(`(\d) *(?:\\times|\\cdot|[×·x*]) *10 *(?:\^|\*\*) *(?:[{(]([-+]?\d+)[})]|([-+]?\d+)\b)`)
)

// asciiNumeral maps a minus sign, an en dash, and a full-width digit, point or slash, to its ASCII form.
func asciiNumeral(r rune) rune {
	switch {
	case r == '−' || r == '–':
		return '-'
	case '－' <= r && r <= '９':
		return r - '０' + '0'
	}
	return r
}

// plainNumbers rewrites the numbers of a reply in the forms that number matches.
func plainNumbers(text string) string {
	text = latexRatio.ReplaceAllString(latexNumber.Replace(strings.Map(asciiNumeral, text)), "$1/$2")
	text = unitPower.ReplaceAllString(thinSpace.ReplaceAllString(text, ",$1"), "$1")
	return powerOfTen.ReplaceAllString(decimalComma.ReplaceAllString(text, "$1$2.$3$4"), "${1}e$2$3")
}

// expectedNumber reads a dataset's answer, if all of it is one number.
func expectedNumber(text string) (*big.Rat, bool) {
	text = strings.TrimPrefix(strings.Map(asciiNumeral, text), "+")
	if spacedDigits.MatchString(text) {
		text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !strings.ContainsRune("-.0123456789", r) }), "")
	}
	return parseNumber(powerOfTen.ReplaceAllString(text, "${1}e$2$3"))
}

func parseNumber(text string) (*big.Rat, bool) {
	if len(text) > 400 || hugeExponent.MatchString(text) || number.FindString(text) != text {
		return nil, false
	}
	if text = strings.ReplaceAll(text, "$", ""); strings.HasPrefix(strings.TrimPrefix(text, "-"), "0,") {
		text = strings.Replace(text, ",", ".", 1)
	}
	top, bottom, isRatio := strings.Cut(strings.ReplaceAll(text, ",", ""), "/")
	value, ok := new(big.Rat).SetString(top)
	if !ok || !isRatio {
		return value, ok
	}
	divisor, ok := new(big.Rat).SetString(bottom)
	if !ok || divisor.Sign() == 0 {
		return nil, false
	}
	return value.Quo(value, divisor), true
}
