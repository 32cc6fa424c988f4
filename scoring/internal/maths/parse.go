package maths

import (
	"errors"
	"slices"
	"strings"
)

var errSyntax = errors.New("not mathematics that can be read")

// parser is a recursive descent. After its first fault it sees only the end, so that every rule returns.
type parser struct {
	tokens     []token
	pos, depth int
	// inBars says that a | closes an absolute value.
	inBars bool
	err    error
}

// parse reads a cleaned answer.
func parse(text string, commas commas) (*node, error) {
	p := &parser{tokens: lex(text, commas)}
	answer := p.list()
	if p.pos < len(p.tokens) {
		p.fail()
	}
	return answer, p.err
}

func (p *parser) fail() *node {
	if p.err == nil {
		p.err = errSyntax
	}
	return integer(0)
}

func (p *parser) peek(ahead int) token {
	if p.err != nil || p.pos+ahead >= len(p.tokens) {
		return token{}
	}
	return p.tokens[p.pos+ahead]
}

func (p *parser) next() token {
	t := p.peek(0)
	if p.pos++; t.kind == end {
		p.fail()
	}
	return t
}

func (p *parser) at(symbols ...string) bool {
	return p.peek(0).kind == symbol && slices.Contains(symbols, p.peek(0).text)
}

func (p *parser) accept(symbols ...string) bool {
	found := p.at(symbols...)
	if found {
		p.pos++
	}
	return found
}

func (p *parser) expect(symbol string) {
	if !p.accept(symbol) {
		p.fail()
	}
}

// items reads values that commas, "and" or "or" part. text is "or" if any "or" does.
func (p *parser) items() *node {
	all := &node{op: list}
	for {
		all.args = append(all.args, p.relation())
		if !p.at(",", ";", "and", "or") {
			return all
		}
		for p.at(",", ";", "and", "or") {
			if p.next().text == "or" {
				all.text = "or"
			}
		}
	}
}

// list reads items, with each ± written out. A single item stands for itself.
func (p *parser) list() *node {
	all := p.items()
	if all.args = p.expandSigns(all.args); len(all.args) == 1 {
		return all.args[0]
	}
	return all
}

// expandSigns writes out every choice of signs. Those of one item are independent, unless it has a ∓.
func (p *parser) expandSigns(items []*node) (expanded []*node) {
	size := 0
	for _, item := range items {
		if p.err != nil || item.size() > maxNodes {
			p.err = errLimit
			return items
		}
		count, linked := 0, item.has(func(n *node) bool { return n.op == plusMinus && n.text == "∓" })
		chooseSigns(item, func() bool { count++; return false })
		if linked {
			count = 1
		}
		if size += item.size() << min(count, maxSigns); count > maxSigns || size > maxNodes {
			p.err = errLimit
			return items
		}
		for choice := range 1 << count {
			bit := -1
			expanded = append(expanded, chooseSigns(item, func() bool { bit++; return choice>>min(bit, count-1)&1 == 1 }))
		}
	}
	return expanded
}

// chooseSigns returns n with the upper sign for each ± or ∓, or the lower one where lower says so.
func chooseSigns(n *node, lower func() bool) *node {
	var args []*node
	for i, arg := range n.args {
		if chosen := chooseSigns(arg, lower); chosen != arg {
			if args == nil {
				args = slices.Clone(n.args)
			}
			args[i] = chosen
		}
	}
	if args != nil {
		n = n.with(args...)
	}
	if n.op != plusMinus {
		return n
	} else if lower() == (n.text == "±") {
		return negative(n.args[0])
	}
	return n.args[0]
}

func (p *parser) relation() *node {
	chain := &node{op: relation, args: []*node{p.sets()}}
	for p.at("=", "≈", "<", ">", "≤", "≥", "≠", "∈") {
		chain.relations = append(chain.relations, p.next().text)
		chain.args = append(chain.args, p.sets())
	}
	if len(chain.args) == 1 {
		return chain.args[0]
	}
	return chain
}

func (p *parser) sets() *node {
	left := p.ratio()
	for p.at("∪", "∩", "∖") {
		left = &node{op: setAlgebra, text: p.next().text, args: []*node{left, p.ratio()}}
	}
	return left
}

func (p *parser) ratio() *node {
	terms := []*node{p.sum()}
	for p.accept(":") {
		terms = append(terms, p.sum())
	}
	last, unit := withoutUnit(terms[len(terms)-1])
	if len(terms) == 1 {
		return terms[0]
	} else if len(terms) > 3 || !terms[0].isWhole() || !last.isWhole() || len(last.text) != 2 || last.text >= "60" {
		return &node{op: ratio, args: terms}
	}
	time := &node{op: ratio, text: "clock", args: append(terms[:len(terms)-1], last)}
	if len(terms) == 2 && last.text == "00" {
		time = terms[0]
	}
	return &node{op: quantity, text: unit, args: []*node{time}}
}

// bracketed reads what follows an opening bracket: one value, a tuple or an interval.
func (p *parser) bracketed(open string) *node {
	inside, closing := p.items(), p.next().text
	brackets := open + closing
	switch matched := brackets == "()" || brackets == "[]" || brackets == "⟨⟩"; {
	case matched && len(inside.args) == 1:
		return inside.args[0]
	case matched && inside.text == "or":
		return inside
	case matched, len(inside.args) == 2 && (brackets == "(]" || brackets == "[)"):
		return &node{op: tuple, text: brackets, args: inside.args}
	}
	return p.fail()
}

// set reads what follows \{. It returns the condition of {x | condition}.
func (p *parser) set() *node {
	if p.accept(`\}`) {
		return &node{op: set}
	}
	defer p.expect(`\}`)
	bar := 1
	if p.peek(1).text == "∈" && p.peek(2).text == "ℝ" {
		bar = 3
	}
	if p.peek(0).kind == letter && slices.Contains([]string{"|", ":", `\mid`}, p.peek(bar).text) {
		p.pos += bar + 1
		return p.list()
	}
	return &node{op: set, args: p.expandSigns(p.items().args)}
}

// matrix reads an environment as a tuple of its rows, or of its entries if it is a vector.
func (p *parser) matrix(begin string) *node {
	name := strings.TrimPrefix(begin, `\begin`)
	if name == "{array}" {
		p.rawArgument()
	} else if !slices.Contains([]string{"{matrix}", "{pmatrix}", "{bmatrix}", "{smallmatrix}"}, name) {
		return p.fail()
	}
	var rows, column []*node
	for p.err == nil && !p.accept(`\end`+name) {
		row := &node{op: tuple, text: "row", args: []*node{p.sum()}}
		for p.accept("&") {
			row.args = append(row.args, p.sum())
		}
		if rows, column = append(rows, row), append(column, row.args...); !p.accept(`\\`) && !p.at(`\end`+name) {
			p.fail()
		}
	}
	if len(rows) == len(column) {
		return &node{op: tuple, text: "column", args: column}
	} else if len(rows) == 1 {
		return rows[0]
	}
	return &node{op: tuple, text: "matrix", args: rows}
}
