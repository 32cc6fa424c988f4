package scoring

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"github.com/reprise/reprise/datasets"
)

var (
	number = regexp.MustCompile(`-?\$?(?:(?:\d{1,3}(?:,\d{3})+\b|\d+)(?:\.\d+)?|\.\d+)(?:/\d+)?`)
	// marker matches what announces a final answer, and captures the rest of the line.
	marker      = regexp.MustCompile(`(?im)(?:####|^A:|\banswer(?:\*\*)?(?: is:?|:))[ \t*]*\n?(.+)$`)
	latexNumber = strings.NewReplacer(`\$`, "", `\%`, "", `{,}`, ",", `\,`, "", `\!`, "", "−", "-")
	latexRatio  = regexp.MustCompile(`\\[dt]?frac\{(\d+)\}\{(\d+)\}`)
)

// Answer grades a reply by its final answer: what follows its last marker ("####", "A:", "answer is",
// "Answer:") or is in its last \boxed{}, whichever comes later; failing both, its last number or line.
func Answer(task *datasets.Task, reply string) Score {
	want := strings.TrimSpace(task.Answer.Value)
	got, marked := finalAnswer(reply)
	expected, numeric := parseNumber(want)
	if !numeric {
		if !marked {
			got = got[strings.LastIndexByte(got, '\n')+1:]
		}
		return answered(plain(got) == plain(want), got, want)
	}
	got = latexRatio.ReplaceAllString(latexNumber.Replace(got), "$1/$2")
	if marked { // In "3 + 4 = 7 eggs" the answer is 7.
		got = got[strings.LastIndexByte(got, '=')+1:]
	}
	found := number.FindAllStringIndex(got, -1)
	if len(found) == 0 {
		return binary(false, "no number in the answer; expected "+want)
	}
	span := found[len(found)-1]
	if marked {
		span = found[0]
	}
	if span[0] > 0 && got[span[0]] == '-' && strings.ContainsAny(got[span[0]-1:span[0]], "0123456789") {
		span[0]++ // The dash of "3-4" is no sign.
	}
	got = got[span[0]:span[1]]
	value, ok := parseNumber(got)
	return answered(ok && value.Cmp(expected) == 0, got, want)
}

func answered(right bool, got, want string) Score {
	return binary(right, fmt.Sprintf("answered %.200q; expected %.200q", got, want))
}

// finalAnswer returns the whole reply if nothing in it marks an answer.
func finalAnswer(reply string) (answer string, marked bool) {
	if _, rest, thought := strings.Cut(reply, "</think>"); thought {
		reply = rest
	}
	answer, at := strings.TrimSpace(reply), -1
	if matches := marker.FindAllStringSubmatchIndex(reply, -1); matches != nil {
		last := matches[len(matches)-1]
		answer, at = reply[last[2]:last[3]], last[0]
	}
	if box := strings.LastIndex(reply, `\boxed{`); box > at {
		inside := reply[box+len(`\boxed{`):]
		for i, depth := 0, 1; i < len(inside); i++ {
			if depth += strings.Count(inside[i:i+1], "{") - strings.Count(inside[i:i+1], "}"); depth == 0 {
				return inside[:i], true
			}
		}
	}
	return answer, at >= 0
}

func parseNumber(text string) (*big.Rat, bool) {
	if len(text) > 400 || number.FindString(text) != text {
		return nil, false
	}
	top, bottom, isRatio := strings.Cut(strings.NewReplacer(",", "", "$", "").Replace(text), "/")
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

// plain drops case, spacing and the punctuation around an answer.
func plain(text string) string {
	return strings.ToLower(strings.Trim(strings.Join(strings.Fields(text), " "), ` .!*"'$()`+"`"))
}
