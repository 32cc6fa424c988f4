package maths

import (
	"slices"
	"strings"
)

func (p *parser) sum() *node {
	terms := []*node{p.signed(p.product)}
	for p.at("+", "-", "±", "∓") {
		terms = append(terms, p.signed(p.product))
	}
	total := terms[0]
	if len(terms) > 1 {
		total = &node{op: sum, args: terms}
	}
	if len(terms) == 2 && terms[1].op == product && terms[1].args[1].op == set && terms[1].args[0].text == "-1" {
		total = &node{op: setAlgebra, text: "∖", args: []*node{terms[0], terms[1].args[1]}}
	}
	switch {
	case p.accept(`\choose`):
		return called("binomial", total, p.signed(p.product))
	case p.at("(") && p.peek(1).kind == word:
		p.pos++
		defer p.expect(")")
		return p.unit(total)
	case p.peek(0).kind == word:
		return p.unit(total)
	}
	return total
}

// signed reads any signs, and then an operand.
func (p *parser) signed(operand func() *node) *node {
	if p.depth++; p.depth > maxDepth {
		p.err = errLimit
		return integer(0)
	}
	defer func() { p.depth-- }()
	switch {
	case p.accept("+"):
		return p.signed(operand)
	case p.accept("-"):
		return negative(p.signed(operand))
	case p.at("±", "∓"):
		return &node{op: plusMinus, text: p.next().text, args: []*node{p.signed(operand)}}
	}
	return operand()
}

// product reads factors and divisors. Factors side by side bind tighter, so 1/2x is 1/(2x).
func (p *parser) product() *node {
	left := p.juxtaposed()
	for {
		switch {
		case p.accept("*"):
			left = times(left, p.signed(p.juxtaposed))
		case p.accept("/"):
			left = over(left, p.signed(p.power))
			for p.atFactor() && !p.peek(0).spaced {
				left = over(left, p.power())
			}
		case p.accept(`\mod`):
			left = called("modulo", left, p.power())
		case p.atFactor():
			left = times(left, p.juxtaposed())
		default:
			return left
		}
	}
}

func (p *parser) juxtaposed() *node {
	left := p.power()
	for p.atFactor() {
		left = times(left, p.power())
	}
	return left
}

// atFactor reports whether the next token starts a factor that needs no sign before it.
func (p *parser) atFactor() bool {
	switch next := p.peek(0); next.kind {
	case letter, function:
		return true
	case digits:
		return slices.Contains([]string{")", "}", "!", "⌋", "⌉"}, p.tokens[p.pos-1].text)
	case symbol:
		return p.at("(") && p.peek(1).kind != word || p.at("[", "{", "⌊", "⌈", "π", "√", `\sqrt`, `\frac`, `\binom`) ||
			p.at("|") && !p.inBars || strings.HasPrefix(next.text, `\begin`)
	}
	return false
}

// power reads an atom with its exponents, factorials, degrees and percent signs.
func (p *parser) power() *node {
	value := p.atom()
	for {
		switch {
		case p.accept("^"):
			value = raised(value, p.signed(p.exponent))
		case p.accept("!"):
			if p.accept("!") {
				value = called("factorial2", value)
			} else {
				value = called("factorial", value)
			}
		case p.at("°", "%"):
			value = &node{op: quantity, text: p.next().text, args: []*node{value}}
			if scale := p.peek(0).text; value.text == "°" && (scale == "C" || scale == "F") {
				p.pos++
			}
		default:
			return value
		}
	}
}

// exponent reads what follows ^. Towers are read from the top.
func (p *parser) exponent() *node {
	value := p.argument(false)
	if p.accept("^") {
		return raised(value, p.signed(p.exponent))
	}
	return value
}

// argument reads that of a command. With oneDigit a number gives only its first digit, as in \frac12.
func (p *parser) argument(oneDigit bool) *node {
	switch next := p.peek(0); {
	case next.kind == digits && oneDigit && len(next.text) > 1:
		p.tokens[p.pos].text = next.text[1:]
		return p.literal(next.text[:1])
	case next.kind == digits:
		return p.literal(p.next().text)
	case next.kind == letter && p.peek(1).text != "_":
		return symbolic(p.next().text)
	}
	return p.signed(p.atom)
}

// rawArgument returns the text of a subscript or the like.
func (p *parser) rawArgument() string {
	if !p.accept("{") {
		return p.next().text
	}
	var text strings.Builder
	for open := 1; p.err == nil; {
		if p.accept("{") {
			open++
		} else if !p.accept("}") {
			text.WriteString(p.next().text)
		} else if open--; open == 0 {
			break
		}
	}
	return text.String()
}
