package maths

import (
	"hash/fnv"
	"iter"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
)

// point gives a value to every variable. The values depend only on its index and their names.
type point struct {
	index int
	// names lists the variables in the order of first use, which decides their signs.
	names *[]string
	// counting says that variables such as n and k are whole.
	counting bool
	// degrees says that the value at hand is an angle, so that 180° is π.
	degrees bool
}

// points yields where expressions are to be compared: one point if they have no variable.
func points(expressions ...*node) iter.Seq[point] {
	all, count := &node{op: list, args: expressions}, 1
	steps := all.has(func(n *node) bool { return n.op == call && slices.Contains(stepwise, n.text) })
	if all.hasOp(variable) {
		if count = 16; steps {
			count = 96
		}
	}
	return func(yield func(point) bool) {
		names := new([]string)
		for i := 0; i < count && yield(point{index: i, names: names, counting: steps}); i++ {
		}
	}
}

// value is by turns a fraction of either sign, one below 1, another of either sign, and a whole number.
// Later points reach further out.
func (p point) value(name string) number {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name))
	random := rand.NewPCG(hash.Sum64(), uint64(p.index)).Uint64()
	reach := []uint64{12, 12, 40, 40, 300, 5000}[p.index/16]
	if p.index%4 == 3 || p.counting && len(name) == 1 && strings.Contains("nmkNMK", name) {
		return whole(int64(1 + random%(2*reach)))
	}
	const denominator = 10007
	if p.index%4 == 1 {
		reach = 1
	}
	value := rational(big.NewRat(int64(1+random%(reach*denominator-1)), denominator))
	if !slices.Contains(*p.names, name) {
		*p.names = append(*p.names, name)
	}
	if p.index%2 == 0 && p.index/2>>(slices.Index(*p.names, name)%3)&1 == 1 {
		return value.neg()
	}
	return value
}

func (c *calculator) eval(n *node, at point) number {
	if !c.spend(1) {
		return one
	}
	at.degrees = at.degrees || n.op == call && slices.Contains(trigonometric, n.text)
	args := make([]number, len(n.args))
	for i, arg := range n.args {
		args[i] = c.eval(arg, at)
	}
	switch {
	case c.err != nil:
		return one
	case n.op == literal:
		return rational(n.value)
	case n.op == variable:
		name := n.text
		for _, arg := range args {
			c.afford(arg, arg)
			name += " " + toFloat(arg.re).SetPrec(64).Text('p', 0) + toFloat(arg.im).SetPrec(64).Text('p', 0)
		}
		return at.value(name)
	case n.op == constant && n.text == "π":
		return pi()
	case n.op == constant && n.text == "e":
		return c.exp(one)
	case n.op == constant && n.text == "i":
		return imaginary
	case n.op == sum:
		return fold((*calculator).add)(c, args)
	case n.op == product:
		return fold((*calculator).mul)(c, args)
	case n.op == power:
		return c.pow(args[0], args[1])
	case n.op == ratio && len(args) == 2:
		return c.div(args[0], args[1])
	case n.op == call:
		return functions[n.text](c, args)
	case n.op == quantity && scales[n.text] != nil:
		return c.mul(args[0], rational(scales[n.text]))
	case n.op == quantity && n.text == "°" && at.degrees:
		return c.mul(args[0], c.div(pi(), whole(180)))
	case n.op == quantity && (n.text == "°" || n.text == ""):
		return args[0]
	}
	return c.fail(errUndefined)
}
