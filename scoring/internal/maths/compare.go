package maths

import (
	"math/big"
	"slices"
)

// comparer compares one expected answer with one given answer, within one budget of work.
type comparer struct {
	calculator
	// tolerance, if set, is by how much the numbers at hand may differ.
	tolerance *big.Rat
}

// same reports whether got says what want does. It is not symmetric: want decides the form of an answer.
func (c *comparer) same(want, got *node) bool {
	if c.work += 5 + (want.size()+got.size())/4; c.work > maxWork {
		return false
	}
	want, got = c.single(want), c.single(got)
	switch {
	case (isRegion(want) || isRegion(got)) && c.sameRegion(want, got):
		return true
	case want.op == relation && got.op == relation:
		return c.sameRelation(want, got)
	case want.op == relation:
		return isName(want.args[0]) && c.anyResult(want, func(value *node) bool { return c.same(value, got) })
	case got.op == relation:
		return c.anyResult(got, func(value *node) bool { return c.same(want, value) })
	case want.op == quantity || got.op == quantity:
		return c.sameQuantity(want, got)
	case isCollection(want) || isCollection(got):
		return c.sameCollection(want, got)
	case want.op == setAlgebra && got.op == setAlgebra:
		return want.text == got.text && (slices.EqualFunc(want.args, got.args, c.same) || want.text != "∖" && c.sameItems(want.args, got.args, nil))
	case want.op == ratio && got.op == ratio:
		return c.sameRatio(want, got)
	}
	return c.sameValue(want, got)
}

// single returns the one value of {5}, or of "1/2 or 0.5", and any other node as it is.
func (c *comparer) single(n *node) *node {
	if n.op == set && len(n.args) == 1 && !isCollection(n.args[0]) {
		return n.args[0]
	}
	if n.op == list && n.text == "or" && !slices.ContainsFunc(n.args[1:], func(other *node) bool { return !c.same(n.args[0], other) }) {
		return n.args[0]
	}
	return n
}

func isCollection(n *node) bool { return n.op == list || n.op == set || n.op == tuple }

func (c *comparer) sameCollection(want, got *node) bool {
	switch {
	case want.op == set && len(want.args) == 1 && got.op == tuple:
		return c.same(want.args[0], got)
	case got.op == set && len(got.args) == 1 && want.op == tuple:
		return c.same(want, got.args[0])
	case !isCollection(want) || !isCollection(got):
		return false
	case want.op == tuple && got.op == tuple:
		return sameBrackets(want, got) && slices.EqualFunc(want.args, got.args, c.same)
	case want.op == tuple || got.op == tuple: // The brackets of a point may be left out.
		bare, other := want, got
		if want.op == tuple {
			bare, other = got, want
		}
		return bare.op == list && bare.text != "or" && (other.text == "()" || len(other.args) > 2) && slices.EqualFunc(want.args, got.args, c.same)
	case namesSeveral(want) && !got.hasOp(relation): // Only their order says which value is x and which y.
		return slices.EqualFunc(want.args, got.args, c.same)
	}
	return c.sameItems(want.args, got.args, nil)
}

// sameBrackets reports whether two tuples may be the same thing. A vector may be written as a point, but (1, 2) is not [1, 2].
func sameBrackets(a, b *node) bool {
	typeset := func(n *node) bool { return n.text == "row" || n.text == "column" || n.text == "matrix" }
	vector := func(n *node) bool { return typeset(n) || n.text == "⟨⟩" }
	switch {
	case a.text == b.text:
		return true
	case typeset(a) && typeset(b), slices.ContainsFunc([]string{a.text, b.text}, func(s string) bool { return s == "(]" || s == "[)" }):
		return false
	}
	return len(a.args) > 2 || vector(a) || vector(b)
}

// sameItems pairs off two lists in any order. tolerances, if set, has an entry for each of want.
func (c *comparer) sameItems(want, got []*node, tolerances []*big.Rat) bool {
	if len(want) != len(got) {
		return false
	}
	left := slices.Clone(got)
	for i, item := range want {
		if tolerances != nil {
			c.tolerance = tolerances[i]
		}
		match := slices.IndexFunc(left, func(other *node) bool { return c.same(item, other) })
		if match < 0 {
			return false
		}
		left = slices.Delete(left, match, match+1)
	}
	return true
}

// sameRatio takes 1:2 for 2:4, but not the time 1:15 for 2:30.
func (c *comparer) sameRatio(want, got *node) bool {
	if len(want.args) != len(got.args) {
		return false
	}
	if same := slices.EqualFunc(want.args, got.args, c.same); same || want.text == "clock" && got.text == "clock" {
		return same
	}
	for i := 1; i < len(want.args); i++ {
		if !c.sameValue(over(want.args[i], want.args[0]), over(got.args[i], got.args[0])) {
			return false
		}
	}
	return true
}
