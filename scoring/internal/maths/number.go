package maths

import (
	"errors"
	"math/big"
)

const (
	// precision is the bits that an inexact number keeps, and trusted those that rounding has not touched.
	precision = 512
	trusted   = 400
	// resolution is by how many bits the terms of an inexact sum may differ in size. Past it, the smaller could be lost.
	resolution = 300
)

var (
	errUndefined = errors.New("the value is undefined")
	errLimit     = errors.New("the answer is too long, deep or costly")
)

// number is a complex number. It is exact unless a root or a transcendental function went into it.
type number struct {
	re, im  *big.Rat
	inexact bool
}

var zero, one, imaginary = whole(0), whole(1), number{re: new(big.Rat), im: big.NewRat(1, 1)}

func rational(r *big.Rat) number { return number{re: r, im: new(big.Rat)} }
func whole(n int64) number       { return rational(big.NewRat(n, 1)) }

func (a number) isZero() bool { return a.re.Sign() == 0 && a.isReal() }
func (a number) isReal() bool { return a.im.Sign() == 0 }
func (a number) neg() number {
	return number{new(big.Rat).Neg(a.re), new(big.Rat).Neg(a.im), a.inexact}
}

// bits is the space that a number takes.
func (a number) bits() int {
	return max(a.re.Num().BitLen(), a.re.Denom().BitLen(), a.im.Num().BitLen(), a.im.Denom().BitLen())
}

// magnitude is about log2 of a rational's size.
func magnitude(r *big.Rat) int {
	if r.Sign() == 0 {
		return -2 * maxBits
	}
	return r.Num().BitLen() - r.Denom().BitLen()
}

func (a number) magnitude() int { return max(magnitude(a.re), magnitude(a.im)) }

func floor(r *big.Rat) *big.Rat { return new(big.Rat).SetInt(new(big.Int).Div(r.Num(), r.Denom())) }

// calculator does arithmetic within a budget. After a fault it does no more, and its results mean
// nothing until err is cleared. Work that was spent stays spent.
type calculator struct {
	work int
	err  error
}

func (c *calculator) fail(err error) number {
	if c.err == nil {
		c.err = err
	}
	return one
}

// spend reports whether the calculator may go on with some work.
func (c *calculator) spend(work int) bool {
	if c.err == nil {
		if c.work += work; c.work > maxWork {
			c.fail(errLimit)
		}
	}
	return c.err == nil
}

// afford is spend for an operation on two numbers. Reducing a fraction takes time that is quadratic in its size.
func (c *calculator) afford(a, b number) bool {
	size := (a.bits() + b.bits()) / 64
	if !a.isReal() || !b.isReal() {
		size *= 3
	}
	return c.spend(4 + 2*size + size*size/150)
}

// result rounds an inexact number, and makes it exact if it is whole but for rounding.
func (c *calculator) result(a number) number {
	if a.bits() > maxBits {
		return c.fail(errLimit)
	} else if !a.inexact {
		return a
	}
	a.inexact = false
	for _, part := range []**big.Rat{&a.re, &a.im} {
		nearest := floor(new(big.Rat).Add(*part, big.NewRat(1, 2)))
		if size := magnitude(*part); (*part).Sign() == 0 || size < trusted-resolution && magnitude(new(big.Rat).Sub(*part, nearest)) < size-trusted {
			*part = nearest
		} else {
			*part, _ = toFloat(*part).Rat(nil)
			a.inexact = true
		}
	}
	return a
}

// addParts adds two rationals. Where inexact ones cancel down to their rounding, the sum is 0.
func (c *calculator) addParts(a, b *big.Rat, inexact bool) *big.Rat {
	total := new(big.Rat).Add(a, b)
	if inexact && a.Sign() != 0 && b.Sign() != 0 {
		larger, smaller := max(magnitude(a), magnitude(b)), min(magnitude(a), magnitude(b))
		if larger-smaller > resolution {
			c.fail(errLimit)
		} else if magnitude(total) < larger-trusted {
			return new(big.Rat)
		}
	}
	return total
}

func (c *calculator) add(a, b number) number {
	if !c.afford(a, b) {
		return one
	}
	inexact := a.inexact || b.inexact
	return c.result(number{c.addParts(a.re, b.re, inexact), c.addParts(a.im, b.im, inexact), inexact})
}

func (c *calculator) sub(a, b number) number { return c.add(a, b.neg()) }

func (c *calculator) mul(a, b number) number {
	if !c.afford(a, b) {
		return one
	}
	inexact, by := a.inexact || b.inexact, func(x, y *big.Rat) *big.Rat { return new(big.Rat).Mul(x, y) }
	re := c.addParts(by(a.re, b.re), by(a.im, new(big.Rat).Neg(b.im)), inexact)
	return c.result(number{re, c.addParts(by(a.re, b.im), by(a.im, b.re), inexact), inexact})
}

func (c *calculator) div(a, b number) number {
	if b.isZero() {
		return c.fail(errUndefined)
	} else if !b.isReal() {
		conjugate := number{b.re, new(big.Rat).Neg(b.im), b.inexact}
		a, b = c.mul(a, conjugate), c.mul(b, conjugate)
	}
	if c.err != nil || b.re.Sign() == 0 {
		return c.fail(errLimit)
	}
	return c.mul(a, number{new(big.Rat).Inv(b.re), new(big.Rat), b.inexact})
}

// compare orders two real numbers.
func (c *calculator) compare(a, b number) int {
	if !a.isReal() || !b.isReal() {
		c.fail(errUndefined)
	}
	if apart := a.magnitude() - b.magnitude(); apart > 2 {
		return a.re.Sign()
	} else if apart < -2 {
		return -b.re.Sign()
	}
	return c.sub(a, b).re.Sign()
}

// integer returns a number that must be whole.
func (c *calculator) integer(a number) *big.Int {
	if a.inexact || !a.isReal() || !a.re.IsInt() {
		return c.fail(errUndefined).re.Num()
	}
	return a.re.Num()
}

// pow returns the principal value, except that an odd root of a negative number is negative.
func (c *calculator) pow(base, exponent number) number {
	exact := !exponent.inexact && exponent.isReal()
	switch {
	case base.isZero() && exponent.re.Sign() > 0:
		return zero
	case base.isZero():
		return c.fail(errUndefined)
	case exact && exponent.re.IsInt():
		return c.wholePower(base, exponent.re.Num())
	case exact && base.isReal() && base.re.Sign() < 0 && exponent.re.Denom().Bit(0) == 1:
		return c.mul(c.wholePower(one.neg(), exponent.re.Num()), c.pow(base.neg(), exponent))
	case exact && base.isReal() && base.re.Sign() > 0 && exponent.re.Denom().Cmp(big.NewInt(2)) == 0 && c.spend(100):
		root := toFloat(base.re)
		return c.wholePower(c.fromFloat(complexFloat{root.Sqrt(root), newFloat()}), exponent.re.Num())
	}
	return c.exp(c.mul(exponent, c.ln(base)))
}

func (c *calculator) wholePower(base number, exponent *big.Int) number {
	if exponent.Sign() < 0 {
		base, exponent = c.div(one, base), new(big.Int).Neg(exponent)
	}
	if base.inexact && exponent.BitLen() > 32 { // Rounding would grow past what is trusted.
		return c.fail(errLimit)
	}
	if exponent.Sign() == 0 {
		return one
	}
	value := base
	for i := exponent.BitLen() - 2; i >= 0 && c.err == nil; i-- {
		if value = c.mul(value, value); exponent.Bit(i) == 1 {
			value = c.mul(value, base)
		}
	}
	return value
}
