package stats

import (
	"slices"

	"gonum.org/v1/gonum/mathext"
	"gonum.org/v1/gonum/stat"
)

// tail is the chance left on each side of an interval.
const tail = 0.025

// sample holds one number a task, and the range that an unseen task's number could fall in.
//
// Its interval is Gaffke's bound for the mean of a bounded variable: add one task at the worst end of
// the range, weigh all tasks at random (flat Dirichlet), and take a quantile of the weighted mean.
// On zeros and ones that is the Clopper-Pearson interval; with many tasks it nears the normal one.
type sample struct {
	values         []float64
	floor, ceiling float64
}

// newSample takes over values. Where they pass the expected range its true end is unknown, and is put
// one average gap beyond the furthest value.
func newSample(values []float64, floor, ceiling float64) sample {
	s := sample{values, floor, ceiling}
	if len(values) == 0 {
		return s
	}
	slices.Sort(values) // Sums then round the same way in whatever order the tasks came.
	least, most := values[0], values[len(values)-1]
	gap := (max(most, ceiling) - min(least, floor)) / float64(len(values))
	if least < floor {
		s.floor = least - gap
	}
	if most > ceiling {
		s.ceiling = most + gap
	}
	return s
}

func (s sample) estimate() Estimate {
	if len(s.values) == 0 {
		return Estimate{Value: new(0.0), Low: s.floor, High: s.ceiling}
	}
	mean := max(s.floor, min(s.ceiling, stat.Mean(s.values, nil)))
	return Estimate{Value: &mean, Low: s.limit(mean, s.floor), High: s.limit(mean, s.ceiling)}
}

// limit finds by bisection the last mean that the sample does not reject, going from inside to end.
func (s sample) limit(inside, end float64) float64 {
	direction, outside := 1.0, end
	if end < inside {
		direction = -1
	}
	for range 52 {
		middle := (inside + outside) / 2
		if s.reach(middle, end, direction) < tail {
			outside = middle
		} else {
			inside = middle
		}
	}
	return outside
}

// pValue tests whether the true mean is the one given, for numbers that lie somewhere between those
// of two samples. It is under 0.05 when the intervals of both exclude the mean on the same side.
func pValue(worst, best sample, mean float64) float64 {
	return min(1, 2*worst.reach(mean, worst.floor, -1), 2*best.reach(mean, best.ceiling, 1))
}

// reach is the chance that the randomly weighted mean of the values and one extra gets as far as
// target, upwards for direction 1 and downwards for -1. The weighted distances on each side of the
// target are taken as gamma variables, which is exact when the distances on a side are equal.
func (s sample) reach(target, extra, direction float64) float64 {
	var beyond, short gammaSum
	add := func(value float64) {
		// Rounding must not turn a tie into evidence.
		if d := direction * (value - target); d > 1e-12 {
			beyond.add(d)
		} else if d < -1e-12 {
			short.add(-d)
		}
	}
	for _, v := range s.values {
		add(v)
	}
	add(extra)
	switch {
	case short.mean == 0:
		return 1
	case beyond.mean == 0:
		return 0
	}
	return mathext.RegIncBeta(short.shape(), beyond.shape(), beyond.scale()/(beyond.scale()+short.scale()))
}

// gammaSum holds the moments of a sum of exponential variables.
type gammaSum struct{ mean, variance float64 }

func (g *gammaSum) add(mean float64) {
	g.mean += mean
	g.variance += mean * mean
}

func (g *gammaSum) shape() float64 { return g.mean * g.mean / g.variance }
func (g *gammaSum) scale() float64 { return g.variance / g.mean }
