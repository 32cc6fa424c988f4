package viewer

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// The edges of the plot, within the viewBox of the template "curves".
const (
	plotLeft, plotRight = 46.0, 744.0
	plotTop, plotBottom = 12.0, 252.0
)

// chart is pass@k against k.
type chart struct {
	Series []series
	X, Y   []tick
	// Log says that k is on a logarithmic scale. Omitted counts the entries that have no curve.
	Log     bool
	Omitted int
}

type series struct {
	*entry
	// Line and Band are the points of a polyline, and of the polygon of its intervals.
	Line, Band string
	Dots       []dot
}

type dot struct {
	point
	X, Y float64
}

type tick struct {
	At    float64
	Label string
}

func plot(entries []*entry) *chart {
	c, most := &chart{}, 0
	for _, e := range entries {
		if e.Colour == 0 || len(e.Points) == 0 {
			c.Omitted++
			continue
		}
		c.Series, most = append(c.Series, series{entry: e}), max(most, e.Points[len(e.Points)-1].K)
	}
	if most < 2 {
		return nil
	}
	c.Log = most > 10
	x := func(k int) float64 {
		share := float64(k-1) / float64(most-1)
		if c.Log {
			share = math.Log(float64(k)) / math.Log(float64(most))
		}
		return math.Round(plotLeft + share*(plotRight-plotLeft))
	}
	for _, k := range curveK(most) {
		if crowded := k < most && x(most)-x(k) < 24; !crowded && (!c.Log || k >= 10 || k <= 2 || k == 5) {
			c.X = append(c.X, tick{x(k), strconv.Itoa(k)})
		}
	}
	for percent := 0; percent <= 100; percent += 25 {
		c.Y = append(c.Y, tick{plotY(float64(percent) / 100), fmt.Sprint(percent, "%")})
	}
	for i := range c.Series {
		c.Series[i].trace(x)
	}
	return c
}

func plotY(share float64) float64 { return math.Round(10*(plotBottom-share*(plotBottom-plotTop))) / 10 }

func (s *series) trace(x func(k int) float64) {
	var line, upper, lower []string
	for _, p := range s.Points {
		at := func(share float64) string { return fmt.Sprintf("%g,%g", x(p.K), plotY(share)) }
		upper, lower = append(upper, at(p.Any.High)), append(lower, at(p.Any.Low))
		if value := p.Any.Value; value != nil {
			line, s.Dots = append(line, at(*value)), append(s.Dots, dot{p, x(p.K), plotY(*value)})
		}
	}
	slices.Reverse(lower)
	s.Line, s.Band = strings.Join(line, " "), strings.Join(append(upper, lower...), " ")
}

// Entry is the series' entry, for the templates.
func (s series) Entry() *entry { return s.entry }
