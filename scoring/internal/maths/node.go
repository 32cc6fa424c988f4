package maths

import (
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// operator is the kind of a node.
type operator int

const (
	literal  operator = iota // value, as text spells it
	variable                 // text; with args, an unknown function of them
	constant                 // text: π, e, i, ∞ or ℝ
	phrase                   // text, which is words
	sum
	product
	power
	call       // the function named text
	plusMinus  // text is ± or ∓
	quantity   // args[0], in the unit text
	ratio      // text is "clock" if it may be a time of day
	relation   // relations stand between the args
	list       // text is "or" if that word parts any of the args
	set        // in braces
	tuple      // text is its brackets, as in "(]", or "column", "row" or "matrix"
	setAlgebra // text is ∪, ∩ or ∖
)

// node is a part of an answer. It does not change once it is parsed.
type node struct {
	op        operator
	text      string
	value     *big.Rat
	args      []*node
	relations []string
	// counted holds the words of a quantity that are no known unit.
	counted []string
}

// has reports whether a node or any below it passes a test.
func (n *node) has(test func(*node) bool) bool {
	return test(n) || slices.ContainsFunc(n.args, func(arg *node) bool { return arg.has(test) })
}

func (n *node) hasOp(op operator) bool { return n.has(func(m *node) bool { return m.op == op }) }

// size counts the nodes of a tree, shared ones each time, and stops once they are more than maxNodes.
func (n *node) size() int {
	count := 1
	for _, arg := range n.args {
		if count += arg.size(); count > maxNodes {
			break
		}
	}
	return count
}

func (n *node) with(args ...*node) *node {
	changed := *n
	changed.args = args
	return &changed
}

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
