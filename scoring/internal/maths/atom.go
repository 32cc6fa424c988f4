package maths

import (
	"math/big"
	"regexp"
	"strings"
)

var (
	repeating    = regexp.MustCompile(`^(\d*\.(\d*))\\[a-z]+ *\{?(\d+)\}?$`)
	hugeExponent = regexp.MustCompile(`[eE][-+]?0*[1-9]\d{4}`)
)

func (p *parser) atom() *node {
	switch t := p.next(); t.kind {
	case digits:
		return p.number(t.text)
	case letter:
		return p.variable(t.text)
	case function:
		return p.call(t.text)
	case word:
		if len(t.text) == 1 && p.peek(0).kind != word {
			return p.variable(t.text)
		}
		for p.peek(0).kind == word {
			t.text += " " + p.next().text
		}
		return &node{op: phrase, text: strings.ToLower(t.text)}
	default:
		return p.compound(t.text)
	}
}

// compound reads an atom that starts with a bracket or a command.
func (p *parser) compound(start string) *node {
	outer := p.inBars
	p.inBars = start == "|"
	defer func() { p.inBars = outer }()
	switch start {
	case "π", "∞", "ℝ":
		return &node{op: constant, text: start}
	case "∅":
		return &node{op: set}
	case "(", "[", "⟨":
		return p.bracketed(start)
	case `\{`:
		return p.set()
	case "{":
		defer p.expect("}")
		inside := p.items()
		if len(inside.args) > 1 {
			return inside.with(p.expandSigns(inside.args)...)
		}
		return inside.args[0]
	case "|", "⌊", "⌈":
		defer p.expect(map[string]string{"|": "|", "⌊": "⌋", "⌈": "⌉"}[start])
		return called(map[string]string{"|": "abs", "⌊": "floor", "⌈": "ceil"}[start], p.sum())
	case `\frac`:
		return over(p.argument(true), p.argument(true))
	case `\binom`:
		return called("binomial", p.argument(true), p.argument(true))
	case `\sqrt`, "√":
		index := integer(2)
		if p.accept("[") {
			index = p.bracketed("[")
		}
		return raised(p.argument(false), over(integer(1), index))
	case `\vec`, `\hat`, `\bar`, `\overline`, `\overrightarrow`, `\mathbb`, `\mathcal`:
		return p.variable(start + p.rawArgument())
	case "∠":
		for p.peek(0).kind == letter || p.peek(0).kind == digits {
			start += p.variable(p.next().text).text
		}
		return &node{op: variable, text: start}
	}
	if strings.HasPrefix(start, `\begin`) {
		return p.matrix(start)
	}
	return p.fail()
}

func (p *parser) literal(text string) *node {
	if hugeExponent.MatchString(text) {
		p.err = errLimit
		return integer(0)
	}
	if parts := repeating.FindStringSubmatch(text); parts != nil {
		period := p.literal(parts[3] + ".").value
		period.Quo(period, p.literal(strings.Repeat("9", len(parts[3]))+strings.Repeat("0", len(parts[2]))).value)
		return &node{op: literal, text: text, value: period.Add(period, p.literal("0"+parts[1]).value)}
	}
	value, ok := new(big.Rat).SetString(text)
	if !ok {
		return p.fail()
	}
	return &node{op: literal, text: text, value: value}
}

// number reads a number with its base, or with the fraction that makes it a mixed number.
func (p *parser) number(text string) *node {
	whole := p.literal(text)
	if p.accept("_") {
		return &node{op: quantity, text: "base " + strings.Trim(p.rawArgument(), "()"), args: []*node{whole}}
	}
	if !whole.isWhole() {
		return whole
	}
	if p.peek(0).kind == digits && p.peek(1).text == "/" && p.peek(2).kind == digits {
		top, _, bottom := p.next(), p.next(), p.next()
		return &node{op: sum, args: []*node{whole, over(p.literal(top.text), p.literal(bottom.text))}}
	}
	if p.at(`\frac`) && p.atPlainFraction() {
		return &node{op: sum, args: []*node{whole, p.atom()}}
	}
	return whole
}

// plainFraction matches the tokens after \frac, if they are two whole numbers.
var plainFraction = regexp.MustCompile(`^(?:\d\d |(?:\d |\{ \d+ \} ){2})`)

func (p *parser) atPlainFraction() bool {
	var ahead string
	for i := range 6 {
		ahead += p.peek(i+1).text + " "
	}
	return plainFraction.MatchString(ahead)
}

func symbolic(name string) *node {
	if name == "e" || name == "i" {
		return &node{op: constant, text: name}
	}
	return &node{op: variable, text: name}
}

// variable reads a letter's subscript and primes. It takes f(x+1) and P(2) for functions, and n(n+1) for a product.
func (p *parser) variable(name string) *node {
	for p.at("_", "'") {
		if name += p.next().text; strings.HasSuffix(name, "_") {
			name += p.rawArgument()
		}
	}
	value := symbolic(name)
	if after := p.peek(2).text; value.op == variable && p.at("(") && p.peek(1).kind != word && (name == "f" || after == ")" || after == ",") {
		value.args = p.arguments()
	}
	return value
}

func (p *parser) arguments() []*node {
	p.expect("(")
	defer p.expect(")")
	return p.items().args
}

// call reads a function's base, power and arguments, as in \log_2 8, \sin^2 2x and gcd(4, 6).
func (p *parser) call(name string) *node {
	var base, exponent *node
	if name == "log" && p.peek(0).kind == digits && !p.peek(0).spaced && p.peek(1).text == "(" {
		base = p.argument(false)
	}
	for p.at("_", "^") {
		if p.next().text == "^" {
			exponent = p.argument(true)
		} else if base = p.argument(p.peek(0).text != "10"); name != "log" {
			return p.fail()
		}
	}
	value := called(name)
	if p.at("(") {
		value.args = p.arguments()
	} else {
		argument := p.signed(p.power)
		for p.atFactor() && p.peek(0).kind != function && !p.at("(") {
			argument = times(argument, p.power())
		}
		value.args = []*node{argument}
	}
	if base != nil {
		value.args = append(value.args, base)
	}
	if exponent != nil && exponent.text == "-1" && functions["arc"+name] != nil {
		value.text = "arc" + name
	} else if exponent != nil {
		return raised(value, exponent)
	}
	return value
}
