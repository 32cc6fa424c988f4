package maths

import (
	"math/big"
	"slices"
	"strconv"
	"strings"
)

func integer(n int64) *node {
	return &node{op: literal, text: strconv.FormatInt(n, 10), value: big.NewRat(n, 1)}
}

func (n *node) isWhole() bool { return n.op == literal && strings.Trim(n.text, "0123456789") == "" }

func negative(n *node) *node {
	switch n.op {
	case literal:
		return &node{op: literal, text: "-" + n.text, value: new(big.Rat).Neg(n.value)}
	case quantity:
		return n.with(negative(n.args[0]))
	}
	return times(integer(-1), n)
}

// times multiplies two values. A matrix is multiplied entry by entry, and a unit stays outermost.
func times(a, b *node) *node {
	switch {
	case b.op == tuple && a.op != tuple && b.text != "()" && b.text != "[]" && b.text != "(]" && b.text != "[)":
		scaled := b.with()
		for _, entry := range b.args {
			scaled.args = append(scaled.args, times(a, entry))
		}
		return scaled
	case b.op == quantity && scales[b.text] == nil && a.op != quantity:
		return b.with(times(a, b.args[0]))
	case a.op == product && len(a.args) < 32: // Copying a longer one for each factor would be quadratic.
		return a.with(append(slices.Clip(a.args), b)...)
	}
	return &node{op: product, args: []*node{a, b}}
}

func over(a, b *node) *node {
	if a.op == quantity && a.text == "°" || b.op == quantity && scales[b.text] == nil { // 90°/7 and 90/7° are angles.
		top, unitA := withoutUnit(a)
		if bottom, unitB := withoutUnit(b); unitA == "" || unitB == "" {
			return &node{op: quantity, text: unitA + unitB, args: []*node{over(top, bottom)}}
		}
	}
	return times(a, raised(b, integer(-1)))
}

func raised(base, exponent *node) *node { return &node{op: power, args: []*node{base, exponent}} }

func called(name string, args ...*node) *node { return &node{op: call, text: name, args: args} }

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
