package maths

import (
	"math/big"
	"regexp"
	"slices"
	"strings"
)

// Expressions with variables must be defined at minAgreeing points. Costly ones need not be tried at more than enoughAgreeing.
const minAgreeing, enoughAgreeing = 3, 16

// rounded matches a decimal that is long enough to stand for a number that no decimal spells.
var rounded = regexp.MustCompile(`^-?\d*\.(\d{6,})$`)

// sameValue compares two expressions by their values. Where those cannot be worked out, it compares their parts.
func (c *comparer) sameValue(want, got *node) bool {
	slack := c.tolerance
	if slack == nil {
		slack = slices.MaxFunc([]*big.Rat{rounding(want), rounding(got)}, (*big.Rat).Cmp)
	}
	symbolic := want.hasOp(variable) || got.hasOp(variable)
	same, known := c.everywhere(want, got, func(a, b number) bool {
		if !symbolic && slack.Sign() > 0 {
			return c.compare(abs(&c.calculator, c.sub(a, b)), rational(slack)) < 0
		}
		return a.magnitude()-b.magnitude() <= 2 && b.magnitude()-a.magnitude() <= 2 && c.sub(a, b).isZero()
	})
	if known {
		return same
	}
	if want.op != got.op || want.text != got.text {
		return false
	}
	if want.op == sum || want.op == product {
		return c.sameItems(want.args, got.args, nil)
	}
	return slices.EqualFunc(want.args, got.args, c.same)
}

// rounding returns by how much the number that a decimal stands for may differ from it.
func rounding(n *node) *big.Rat {
	match := rounded.FindStringSubmatch(n.text)
	if n.op != literal || match == nil || len(strings.TrimLeft(n.text, "-0.")) < 5 {
		return new(big.Rat)
	}
	places := len(match[1])
	if places == 6 {
		return big.NewRat(1, 2e6)
	}
	// A longer one may be cut off, and not rounded. Past its 13th digit, it may be the noise of floating point.
	places = max(7, min(places, places+13-len(strings.TrimLeft(strings.Replace(n.text, ".", "", 1), "-0"))))
	return new(big.Rat).SetFrac(big.NewInt(1), new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(places)), nil))
}

// everywhere reports whether the values of two expressions agree at each point where both are defined.
// known is false if there are too few of those.
func (c *comparer) everywhere(x, y *node, agree func(a, b number) bool) (same, known bool) {
	isImaginary := func(n *node) bool { return n.op == constant && n.text == "i" }
	overReals := !x.has(isImaginary) && !y.has(isImaginary)
	agreeing, tried := 0, 0
	for at := range points(x, y) {
		a, b := c.eval(x, at), c.eval(y, at)
		agrees := c.err == nil && agree(a, b)
		switch tried++; {
		case agreeing >= enoughAgreeing && c.work > maxWork/4 && (c.recover() || agrees):
			return true, c.work <= maxWork
		case c.recover():
		case agrees:
			agreeing++
		case overReals && !a.isReal() && !b.isReal(): // Outside their domain, equal expressions may take other branches.
		default:
			return false, true
		}
	}
	return true, agreeing >= min(tried, minAgreeing) && c.work <= maxWork
}

// proportional reports whether one expression is a constant multiple of another. sign is that of the factor.
func (c *comparer) proportional(x, y *node) (sign int, ok bool) {
	var factor *number
	same, known := c.everywhere(x, y, func(a, b number) bool {
		if a.isZero() || b.isZero() {
			return a.isZero() && b.isZero()
		}
		quotient := c.div(a, b)
		if factor == nil && c.err == nil {
			factor = &quotient
		}
		return c.err == nil && c.sub(quotient, *factor).isZero()
	})
	if !same || !known || factor == nil || !x.hasOp(variable) {
		return 0, false
	}
	return factor.re.Sign(), true
}

// recover clears a fault, and reports whether there was one.
func (c *calculator) recover() bool {
	failed := c.err != nil
	c.err = nil
	return failed
}
