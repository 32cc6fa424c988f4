package maths

import (
	"math/big"
	"slices"
)

// evaluator works out a function of its arguments.
type evaluator func(c *calculator, args []number) number

var (
	// functions holds those that an answer may name.
	functions = map[string]evaluator{
		"exp": unary((*calculator).exp), "ln": unary((*calculator).ln), "log": logarithm, "lg": logarithm,
		"sin": unary(sin), "cos": unary(cos), "tan": quotient(sin, cos), "cot": quotient(cos, sin), "sec": quotient(unity, cos), "csc": quotient(unity, sin),
		"sinh": unary(sinh), "cosh": unary(cosh), "tanh": quotient(sinh, cosh), "coth": quotient(cosh, sinh),
		"arcsin": unary(arcsin), "asin": unary(arcsin), "arccos": unary(arccos), "acos": unary(arccos), "arctan": unary(arctan), "atan": unary(arctan),
		"arccot":     unary(func(c *calculator, x number) number { return arctan(c, c.div(one, x)) }),
		"cbrt":       unary(func(c *calculator, x number) number { return c.pow(x, rational(big.NewRat(1, 3))) }),
		"abs":        unary(abs),
		"floor":      unary(roundDown),
		"ceil":       unary(func(c *calculator, x number) number { return roundDown(c, x.neg()).neg() }),
		"factorial":  unary(func(c *calculator, x number) number { return fallingProduct(c, x, x, 1) }),
		"factorial2": unary(func(c *calculator, x number) number { return fallingProduct(c, x, x, 2) }),
		"binomial":   binomial,
		"gcd":        fold(gcd),
		"lcm":        fold(func(c *calculator, a, b number) number { return abs(c, c.div(c.mul(a, b), gcd(c, a, b))) }),
		"modulo":     fold(func(c *calculator, a, b number) number { return c.sub(a, c.mul(b, roundDown(c, c.div(a, b)))) }),
		"max":        fold(func(c *calculator, a, b number) number { return slices.MaxFunc([]number{a, b}, c.compare) }),
		"min":        fold(func(c *calculator, a, b number) number { return slices.MinFunc([]number{a, b}, c.compare) }),
	}
	// trigonometric functions take an angle, and stepwise ones may agree at many points without being the same.
	trigonometric = []string{"sin", "cos", "tan", "cot", "sec", "csc"}
	stepwise      = []string{"abs", "floor", "ceil", "factorial", "factorial2", "binomial", "gcd", "lcm", "modulo", "max", "min"}

	half = rational(big.NewRat(1, 2))
)

func unary(f func(*calculator, number) number) evaluator {
	return func(c *calculator, args []number) number {
		if len(args) != 1 {
			return c.fail(errUndefined)
		}
		return f(c, args[0])
	}
}

func quotient(top, bottom func(*calculator, number) number) evaluator {
	return unary(func(c *calculator, x number) number { return c.div(top(c, x), bottom(c, x)) })
}

func fold(f func(c *calculator, a, b number) number) evaluator {
	return func(c *calculator, args []number) number {
		if len(args) < 2 {
			return c.fail(errUndefined)
		}
		value := args[0]
		for _, arg := range args[1:] {
			value = f(c, value, arg)
		}
		return value
	}
}

// logarithm is to the base of its second argument, or else 10.
func logarithm(c *calculator, args []number) number {
	if len(args) > 2 {
		return c.fail(errUndefined)
	}
	return c.div(c.ln(args[0]), c.ln(append(args, whole(10))[1]))
}

func unity(*calculator, number) number    { return one }
func sinh(c *calculator, x number) number { return c.mul(half, c.sub(c.exp(x), c.exp(x.neg()))) }
func cosh(c *calculator, x number) number { return c.mul(half, c.add(c.exp(x), c.exp(x.neg()))) }
func sin(c *calculator, x number) number  { return c.mul(imaginary.neg(), sinh(c, c.mul(imaginary, x))) }
func cos(c *calculator, x number) number  { return cosh(c, c.mul(imaginary, x)) }

func arcsin(c *calculator, x number) number {
	return c.mul(imaginary.neg(), c.ln(c.add(c.mul(imaginary, x), c.pow(c.sub(one, c.mul(x, x)), half))))
}

func arccos(c *calculator, x number) number { return c.sub(c.mul(half, pi()), arcsin(c, x)) }

func arctan(c *calculator, x number) number {
	return c.mul(c.mul(half, imaginary), c.ln(c.div(c.add(imaginary, x), c.sub(imaginary, x))))
}

func abs(c *calculator, x number) number {
	if x.isReal() {
		return number{new(big.Rat).Abs(x.re), x.im, x.inexact}
	}
	return c.pow(c.mul(x, number{x.re, new(big.Rat).Neg(x.im), x.inexact}), half)
}

func roundDown(c *calculator, x number) number {
	if !x.isReal() {
		return c.fail(errUndefined)
	} else if x.inexact && x.magnitude() >= trusted-resolution || !c.afford(x, x) {
		return c.fail(errLimit)
	}
	return rational(floor(x.re))
}

func gcd(c *calculator, a, b number) number {
	if !c.afford(a, b) {
		return one
	}
	return rational(new(big.Rat).SetInt(new(big.Int).GCD(nil, nil, c.integer(a), c.integer(b))))
}

// fallingProduct multiplies x, x-step, x-2·step and so on, while less than length has been taken off.
func fallingProduct(c *calculator, x, length number, step int64) number {
	count := c.integer(length)
	if count.Sign() < 0 {
		return c.fail(errUndefined)
	} else if !count.IsInt64() || count.Int64() > maxBits || count.Int64()/step*int64(x.bits()) > 2*maxBits {
		return c.fail(errLimit)
	}
	top, bottom, factor := big.NewInt(1), big.NewInt(1), new(big.Int).Set(x.re.Num())
	stride := new(big.Int).Mul(x.re.Denom(), big.NewInt(step))
	for taken := int64(0); taken < count.Int64() && c.spend(1+(top.BitLen()+bottom.BitLen())*(1+x.bits()/64)/20000); taken += step {
		top.Mul(top, factor)
		bottom.Mul(bottom, x.re.Denom())
		factor.Sub(factor, stride)
	}
	if x.inexact || !x.isReal() {
		return c.fail(errUndefined)
	}
	return c.div(rational(new(big.Rat).SetInt(top)), rational(new(big.Rat).SetInt(bottom)))
}

func binomial(c *calculator, args []number) number {
	if len(args) != 2 {
		return c.fail(errUndefined)
	}
	n, k := args[0], args[1]
	if rest := c.sub(n, k); n.re.IsInt() && n.re.Sign() >= 0 && rest.re.Cmp(k.re) < 0 {
		k = rest
	}
	if c.integer(k).Sign() < 0 {
		return zero
	}
	return c.div(fallingProduct(c, n, k, 1), fallingProduct(c, k, k, 1))
}
