package maths

import (
	"math/big"
	"slices"
	"strings"
)

// flipped gives each relation with its sides exchanged.
var flipped = map[string]string{"<": ">", ">": "<", "≤": "≥", "≥": "≤", "=": "=", "≈": "≈", "≠": "≠"}

// isName reports whether a node only names what is sought, as x, f(x), |AB|, a:b and (x, y) do.
func isName(n *node) bool {
	if n.op == power {
		return isName(n.args[0]) && n.args[1].text == "-1"
	} else if n.op == product || n.op == tuple || n.op == ratio || n.op == call && n.text == "abs" {
		return !slices.ContainsFunc(n.args, func(arg *node) bool { return !isName(arg) })
	}
	return n.op == variable || n.op == phrase || n.op == constant && (n.text == "e" || n.text == "i")
}

// states reports whether a relation gives a value, and does not only bound it.
func (n *node) states() bool {
	return n.op == relation && !slices.ContainsFunc(n.relations, func(r string) bool { return r != "=" && r != "≈" && r != "∈" })
}

// namesSeveral reports whether a list gives values to different names, as in "x = 1, y = 2". Roots are numbered x_1 and x_2 in any order.
func namesSeveral(n *node) bool {
	return !slices.ContainsFunc(n.args, func(item *node) bool { return !item.states() }) &&
		slices.ContainsFunc(n.args, func(item *node) bool {
			a, b := item.args[0], n.args[0].args[0]
			return !strings.HasPrefix(a.text, "x_") && (a.text != b.text || a.op != variable)
		})
}

// anyResult reports whether the value that a relation arrives at passes a test: its last side, and
// the exact one that this approximates. An equation that is still to be solved has none.
func (c *comparer) anyResult(n *node, test func(*node) bool) bool {
	last := len(n.args) - 1
	first, value := n.args[0], n.args[last]
	if !n.states() {
		return false
	}
	if exact := n.args[last-1]; n.relations[last-1] == "≈" && !exact.hasOp(variable) && !isName(exact) {
		return test(exact) || c.near(exact, value) && test(value)
	}
	if last == 1 && !isName(first) && first.hasOp(variable) {
		if sharesVariable(first, value) || value.op == literal && value.value.Sign() == 0 && first.has(needsSolving) {
			return false
		}
	}
	return test(value)
}

func needsSolving(n *node) bool {
	return n.op == power && n.args[1].text != "-1" || n.op == sum && slices.ContainsFunc(n.args, func(term *node) bool { return term.op == literal })
}

func sharesVariable(a, b *node) bool {
	names := map[string]bool{}
	a.has(func(n *node) bool { names[n.text] = names[n.text] || n.op == variable; return false })
	return b.has(func(n *node) bool { return n.op == variable && names[n.text] })
}

// near reports whether two numbers are within a twentieth of each other.
func (c *comparer) near(exact, rough *node) bool {
	if value, unit := withoutUnit(rough); scales[unit] == nil {
		rough = value
	}
	if value, unit := withoutUnit(exact); scales[unit] == nil {
		exact = value
	}
	same, known := c.everywhere(exact, rough, func(a, b number) bool {
		return c.compare(abs(&c.calculator, c.sub(c.div(b, a), one)), rational(big.NewRat(1, 20))) < 0
	})
	return same && known
}

func (c *comparer) sameRelation(want, got *node) bool {
	if want.states() && got.states() && isName(want.args[0]) && isName(got.args[0]) {
		a, b := want.args[0], got.args[0]
		sameName := c.same(a, b) || standsFor(a, b) || standsFor(b, a)
		if sameName && c.anyResult(want, func(x *node) bool { return c.anyResult(got, func(y *node) bool { return c.same(x, y) }) }) {
			return true
		}
	}
	if len(want.args) != len(got.args) {
		return false
	}
	forwards, backwards := true, true
	for i := range want.relations {
		forwards = forwards && c.sameLink(want, i, got, i)
		backwards = backwards && len(want.relations) > 1 && c.sameLink(want, i, got, len(got.relations)-1-i)
	}
	return forwards || backwards
}

// standsFor reports whether one name may be used for another: y or f for f(x), x for x_1, and k for k_min.
func standsFor(a, b *node) bool {
	return a.op == variable && b.op == variable && ((a.text == "y" || a.text == b.text && a.args == nil) && b.args != nil ||
		a.text == "x" && strings.HasPrefix(b.text, "x_") || strings.HasPrefix(b.text, a.text+"_") && (strings.Contains(b.text, "min") || strings.Contains(b.text, "max")))
}

// sameLink reports whether one link of a chain of relations is a link of another, rearranged or scaled.
func (c *comparer) sameLink(want *node, i int, got *node, j int) bool {
	a, b := want.relations[i], got.relations[j]
	if a == b && c.same(want.args[i], got.args[j]) && c.same(want.args[i+1], got.args[j+1]) {
		return true
	}
	difference := func(n *node, i int) *node { return &node{op: sum, args: []*node{n.args[i], negative(n.args[i+1])}} }
	sign, ok := c.proportional(difference(want, i), difference(got, j))
	return ok && (sign > 0 && a == b && a != "∈" || sign < 0 && a == flipped[b])
}
