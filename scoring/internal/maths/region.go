package maths

import "slices"

// A region is a set of real numbers, written with intervals, inequalities in one variable, or finite sets.
// Two are the same if they agree at each of their bounds, between those, and beyond them.

// isRegion reports whether a node can be nothing else, unlike (1, 2), which may be a point.
func isRegion(n *node) bool {
	return n.op == tuple && n.has(func(bound *node) bool { return bound.text == "∞" }) || n.op == setAlgebra || n.op == constant && n.text == "ℝ" || n.op == relation && !n.states() ||
		n.op == list && slices.ContainsFunc(n.args, isRegion)
}

// membership reports whether a region holds a number.
type membership func(x number) bool

// regionReader gathers the bounds of the regions that it reads. Any other node is a fault of its calculator.
type regionReader struct {
	*calculator
	bounds []number
	// unknown is the variable of the inequalities.
	unknown string
}

func (c *comparer) sameRegion(want, got *node) bool {
	r := &regionReader{calculator: &c.calculator}
	a, b := r.read(want), r.read(got)
	same := c.err == nil && !slices.ContainsFunc(r.probes(), func(x number) bool { return a(x) != b(x) })
	return !c.recover() && same
}

func (r *regionReader) probes() []number {
	bounds := append(slices.Clone(r.bounds), zero)
	slices.SortFunc(bounds, r.compare)
	probes := []number{r.sub(r.mul(bounds[0], whole(2)), one), r.add(r.mul(bounds[len(bounds)-1], whole(2)), one)}
	for i, bound := range bounds {
		probes = append(probes, bound, r.mul(half, r.add(bound, bounds[max(i-1, 0)])))
	}
	return probes
}

func (r *regionReader) read(n *node) membership {
	switch {
	case r.err != nil:
	case n.op == constant && n.text == "ℝ":
		return func(number) bool { return true }
	case n.op == tuple && len(n.args) == 2 && len(n.text) == 2:
		signs := map[byte]string{'(': ">", '[': "≥", ')': "<", ']': "≤"}
		interval := intersection(r.bound(signs[n.text[0]], n.args[0]), r.bound(signs[n.text[1]], n.args[1]))
		if r.holdsAny(interval) { // (3, 2) is a point, and not the empty interval.
			return interval
		}
	case n.op == set:
		return union(each(n.args, func(element *node) membership { return r.bound("=", element) })...)
	case n.op == setAlgebra:
		a, b := r.read(n.args[0]), r.read(n.args[1])
		return map[string]membership{"∪": union(a, b), "∩": intersection(a, b), "∖": func(x number) bool { return a(x) && !b(x) }}[n.text]
	case n.op == list: // "x > 1, x < 3" asks for both, and "x < 1, x > 3" for either.
		parts := each(n.args, r.read)
		if both := intersection(parts...); n.text != "or" && r.holdsAny(both) {
			return both
		}
		return union(parts...)
	case n.op == relation:
		return r.inequalities(n)
	}
	r.fail(errUndefined)
	return union()
}

func (r *regionReader) holdsAny(region membership) bool {
	return r.err == nil && slices.ContainsFunc(r.probes(), region)
}

// inequalities reads a chain in which every link has the variable alone on one side.
func (r *regionReader) inequalities(n *node) membership {
	var links []membership
	for i, sign := range n.relations {
		unknown, other := n.args[i], n.args[i+1]
		if other.op == variable {
			unknown, other, sign = other, unknown, flipped[sign]
		}
		if unknown.op != variable || r.unknown != "" && r.unknown != unknown.text {
			r.fail(errUndefined)
		}
		if r.unknown = unknown.text; sign == "∈" || sign == "=" && (isRegion(other) || isCollection(other)) {
			links = append(links, r.read(other))
		} else {
			links = append(links, r.bound(sign, other))
		}
	}
	return intersection(links...)
}

// bound returns the numbers that stand in a relation to a constant, which may be infinite.
func (r *regionReader) bound(sign string, n *node) membership {
	holds := map[string][3]bool{ // For a number below, at and above the bound.
		"<": {true, false, false}, "≤": {true, true, false}, "=": {false, true, false},
		">": {false, false, true}, "≥": {false, true, true}, "≠": {true, false, true},
	}[sign]
	switch {
	case n.text == "∞":
		return func(number) bool { return holds[0] }
	case n.op == product && len(n.args) == 2 && n.args[0].text == "-1" && n.args[1].text == "∞":
		return func(number) bool { return holds[2] }
	case n.hasOp(variable) || holds == [3]bool{}:
		r.fail(errUndefined)
	}
	value := r.eval(n, point{})
	r.bounds = append(r.bounds, value)
	return func(x number) bool { return r.spend(1) && holds[r.compare(x, value)+1] }
}

func each(nodes []*node, read func(*node) membership) (regions []membership) {
	for _, n := range nodes {
		regions = append(regions, read(n))
	}
	return regions
}

func union(regions ...membership) membership {
	return func(x number) bool {
		return slices.ContainsFunc(regions, func(holds membership) bool { return holds(x) })
	}
}

func intersection(regions ...membership) membership {
	return func(x number) bool {
		return !slices.ContainsFunc(regions, func(holds membership) bool { return !holds(x) })
	}
}
