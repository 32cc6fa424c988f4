package datasets

import (
	"fmt"
	"regexp"
	"strings"
)

var (
	decimalComma = regexp.MustCompile(`^[-+−]?(?:\d+|[1-9]\d{0,2}(?:[. \x{a0}\x{202f}]\d{3})+),\d+(?:[eE][-+]?\d+)?$`)
	// oneGroup matches a number whose only mark may be a decimal one, or may set off its thousands.
	oneGroup = regexp.MustCompile(`^[-+−]?[1-9]\d{0,2}[.,]\d{3}$`)
	// dottedGroups matches a number whose dots can only set off thousands.
	dottedGroups = regexp.MustCompile(`^[-+−]?[1-9]\d{0,2}(?:\.\d{3}){2,}$`)
	fromComma    = strings.NewReplacer(".", "", " ", "", "\u00a0", "", "\u202f", "", ",", ".")
)

// decimals reads the answers of a table that is not separated by commas. Spreadsheets write those
// where the decimal mark is a comma.
type decimals struct {
	// comma is an answer that had a decimal comma, and dot one such as 1.250.
	comma, dot string
}

// read returns an answer with a decimal point, and an error if it or an earlier one can be read in two ways.
func (d *decimals) read(answer string, separator rune) (string, error) {
	switch {
	case oneGroup.MatchString(answer) && strings.Contains(answer, ","):
		if separator == ';' || d.comma != "" {
			return answer, ambiguous(answer)
		}
		d.dot = answer
	case oneGroup.MatchString(answer):
		d.dot = answer
	case decimalComma.MatchString(answer) || dottedGroups.MatchString(answer):
		d.comma, answer = answer, fromComma.Replace(answer)
	}
	if d.comma != "" && d.dot != "" {
		return answer, fmt.Errorf("beside the answer %s, %w", d.comma, ambiguous(d.dot))
	}
	return answer, nil
}

func ambiguous(answer string) error {
	whole, fraction := strings.NewReplacer(",", "", ".", "").Replace(answer), strings.ReplaceAll(answer, ",", ".")
	return fmt.Errorf("the answer %s may mean %s or %s: write %[2]s, or %[3]s0", answer, whole, fraction)
}
