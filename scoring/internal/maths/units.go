package maths

import (
	"math/big"
	"regexp"
	"slices"
	"strings"
)

// unitLetters are the letters that are units where they are set upright.
const unitLetters = "mgshlLNJWVAKCFTΩμ"

var (
	// units names the units that can be told apart. Any other word after a number says what it counts.
	units = synonyms(map[string]string{
		"mm": "mm millimeter millimeters millimetre millimetres", "cm": "cm centimeter centimeters centimetre centimetres", "dm": "dm",
		"m": "m meter meters metre metres", "km": "km kilometer kilometers kilometre kilometres",
		"in": "in inch inches", "ft": "ft foot feet", "yd": "yd yard yards", "mi": "mi mile miles",
		"mg": "mg milligram milligrams", "g": "g gram grams", "kg": "kg kgs kilogram kilograms", "lb": "lb lbs pound pounds", "oz": "oz ounce ounces",
		"ml": "ml milliliter milliliters millilitre millilitres", "l": "l liter liters litre litres", "gal": "gal gallon gallons",
		"s": "s sec secs second seconds", "min": "min mins minute minutes", "h": "h hr hrs hour hours",
		"day": "day days", "week": "week weeks", "month": "month months", "year": "yr year years", "am": "am", "pm": "pm",
		"mb": "mb megabytes", "gb": "gb gigabytes", "kwh": "kwh", "mi/h": "mph", "km/h": "kph kmh", "°": "° deg degree degrees", "rad": "rad radian radians", "dollar": "dollar dollars usd", "cent": "cent cents",
		"%": "%", "hundred": "hundred", "thousand": "thousand", "million": "million", "billion": "billion", "trillion": "trillion", "dozen": "dozen",
	})
	// scales are the units that multiply their number.
	scales = map[string]*big.Rat{
		"%": big.NewRat(1, 100), "dozen": big.NewRat(12, 1), "hundred": big.NewRat(100, 1), "thousand": big.NewRat(1e3, 1),
		"million": big.NewRat(1e6, 1), "billion": big.NewRat(1e9, 1), "trillion": big.NewRat(1e12, 1),
	}
	// variableLike are the units that are as often variables.
	variableLike = []string{"m", "g", "s", "h", "l", "mg", "ml", "mi", "dm"}
	// looseUnit matches a number with one of those after a space, which a reply may give for a plain number.
	looseUnit = regexp.MustCompile(`^((?:[^a-zA-Z]|\\[a-z]+|[a-zA-Z] ?=)+) ((?:m|g|s|h|L|Ω|mg|m[lL]|mi|dm)(?:/s)?)(\^\{?[23]\}?)?$`)
	// qualifiers are the words that make something else of the number before them.
	qualifiers = strings.Fields("not no plus minus than least most wrong incorrect false half halves third thirds quarters fifths factorial root " +
		"if but unless maybe perhaps possibly is are was were because since which that two three four five six seven eight nine ten")
)

// IsUnit reports whether a word is a known unit, such as "cm", or a multiplier, such as "million".
func IsUnit(word string) bool { return units[strings.ToLower(word)] != "" && word != "in" }

// unit reads the words that follow a value, and returns the value with its unit.
func (p *parser) unit(value *node) *node {
	var names, counted []string
	power, per := "", ""
	for first := true; p.err == nil; first = false {
		if p.at("/") && !first && p.peek(1).kind != digits {
			p.pos, per = p.pos+1, "/"
		} else if p.at("*") && !first && p.peek(1).kind == word {
			p.pos++
		} else if next := p.peek(0); next.kind != word && (first || next.kind != letter && next.kind != function) {
			break
		}
		name := strings.ToLower(p.next().text)
		switch {
		case slices.Contains(qualifiers, name), first && (name == "squared" || name == "cubed"):
			p.fail()
		case scales[name] != nil && first:
			value = &node{op: quantity, text: name, args: []*node{value}}
		case name == "per":
			per = "/"
		case name == "square" || name == "sq" || name == "squared":
			power = "^2"
		case name == "cubic" || name == "cubed":
			power = "^3"
		case units[name] != "" && (name != "in" || p.peek(0).kind != word):
			names, per = append(names, per+units[name]), ""
		default:
			counted = append(counted, strings.TrimSuffix(name, "s"))
		}
		if p.accept("^") {
			power = "^" + p.rawArgument()
		}
		p.accept(".")
	}
	if value.op == quantity && (len(names) == 0 || scales[value.text] != nil) {
		return value
	} else if len(names) == 0 {
		power = ""
	}
	return &node{op: quantity, text: strings.Join(names, "") + power, counted: counted, args: []*node{value}}
}

// sameQuantity compares two values of which at least one has a unit. A unit may be left out, but not changed.
func (c *comparer) sameQuantity(want, got *node) bool {
	a, unitA := withoutUnit(want)
	b, unitB := withoutUnit(got)
	switch scaledA, scaledB := scales[unitA] != nil, scales[unitB] != nil; {
	case !within(want.counted, got.counted) && !within(got.counted, want.counted):
		return false
	case unitA == unitB:
		return c.same(a, b)
	case scaledA && scaledB:
		return c.sameValue(want, got)
	case scaledA: // 25% is 0.25, and the answer 25 to "what percentage?".
		return unitB == "" && c.same(a, b) || c.sameValue(want, b)
	case scaledB:
		return unitA == "" && c.same(a, b) || c.sameValue(a, got)
	}
	return (unitA == "" || unitB == "") && c.same(a, b)
}

func within(words, others []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !slices.Contains(others, word) })
}

// withoutUnit parts a value from its unit, which is "" unless it is a known one.
func withoutUnit(n *node) (*node, string) {
	if n.op == quantity {
		return n.args[0], n.text
	}
	return n, ""
}
