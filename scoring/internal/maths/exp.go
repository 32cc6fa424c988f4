package maths

import (
	"math"
	"math/big"
	"math/cmplx"
	"sync"
)

// complexFloat is what exp and ln work in. Every other function is made of those two.
type complexFloat struct{ re, im *big.Float }

func newFloat() *big.Float             { return new(big.Float).SetPrec(precision) }
func toFloat(r *big.Rat) *big.Float    { return newFloat().SetRat(r) }
func (a number) float() complexFloat   { return complexFloat{toFloat(a.re), toFloat(a.im)} }
func realFloat(x float64) complexFloat { return complexFloat{newFloat().SetFloat64(x), newFloat()} }

func (a complexFloat) add(b complexFloat) complexFloat {
	return complexFloat{newFloat().Add(a.re, b.re), newFloat().Add(a.im, b.im)}
}

func (a complexFloat) mul(b complexFloat) complexFloat {
	re, im := newFloat().Mul(a.re, b.re), newFloat().Mul(a.re, b.im)
	return complexFloat{re.Sub(re, newFloat().Mul(a.im, b.im)), im.Add(im, newFloat().Mul(a.im, b.re))}
}

// shift multiplies by a power of two.
func (a complexFloat) shift(bits int) complexFloat {
	return complexFloat{newFloat().SetMantExp(a.re, bits), newFloat().SetMantExp(a.im, bits)}
}

func exponentOf(x *big.Float) int {
	if x.Sign() == 0 {
		return math.MinInt32
	}
	return x.MantExp(nil)
}

func (a complexFloat) exponent() int { return max(exponentOf(a.re), exponentOf(a.im)) }

// exp sums the series for a small fraction of a, and squares it back up.
func (a complexFloat) exp() complexFloat {
	const small = 20
	halvings := max(0, a.exponent()+small)
	a = a.shift(-halvings)
	total, term := realFloat(1), realFloat(1)
	for n := 1; n <= precision/small; n++ {
		term = term.mul(a)
		term.re.Quo(term.re, big.NewFloat(float64(n)))
		term.im.Quo(term.im, big.NewFloat(float64(n)))
		total = total.add(term)
	}
	for range halvings {
		total = total.mul(total)
	}
	return total
}

// ln refines the machine's logarithm by Newton's method.
func (a complexFloat) ln() complexFloat {
	scaled := a.shift(-a.exponent())
	re, _ := scaled.re.Float64()
	im, _ := scaled.im.Float64()
	guess := cmplx.Log(complex(re, im))
	log := complexFloat{newFloat().SetFloat64(real(guess) + float64(a.exponent())*math.Ln2), newFloat().SetFloat64(imag(guess))}
	for range 4 {
		log = log.add(a.mul(log.mul(realFloat(-1)).exp())).add(realFloat(-1))
	}
	return log
}

var pi = sync.OnceValue(func() number {
	value, _ := realFloat(-1).ln().im.Rat(nil)
	return number{value, new(big.Rat), true}
})

// fromFloat drops a part that is only the rounding of the other.
func (c *calculator) fromFloat(a complexFloat) number {
	size := a.exponent()
	if size > maxBits || size < -maxBits {
		return c.fail(errLimit)
	}
	part := func(x *big.Float) *big.Rat {
		if exponentOf(x) < size-trusted {
			return new(big.Rat)
		}
		r, _ := x.Rat(nil)
		return r
	}
	value := number{part(a.re), part(a.im), true}
	if !c.afford(value, value) {
		return one
	}
	return c.result(value)
}

func (c *calculator) exp(a number) number {
	if a.isZero() {
		return one
	}
	// Of a tiny argument too little would show in the result.
	if size := a.magnitude(); size > 20 || size < -resolution/2 || !c.spend(400) {
		return c.fail(errLimit)
	}
	return c.fromFloat(a.float().exp())
}

func (c *calculator) ln(a number) number {
	switch offset := (number{re: new(big.Rat).Sub(a.re, one.re), im: a.im}); {
	case a.isZero():
		return c.fail(errUndefined)
	case offset.isZero():
		return zero
	case offset.magnitude() < -(precision-trusted)/2 || !c.spend(1600):
		return c.fail(errLimit)
	}
	return c.fromFloat(a.float().ln())
}
