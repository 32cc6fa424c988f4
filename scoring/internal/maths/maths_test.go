package maths

import (
	"fmt"
	"math/big"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// verdicts checks lines of the form "expected ;; right ;; right !! wrong ;; wrong".
func verdicts(t *testing.T, lines string) {
	t.Helper()
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		right, wrong, _ := strings.Cut(strings.TrimSpace(line), " !! ")
		want := Expected{Text: strings.Split(right, " ;; ")[0]}
		for i, answers := range []string{right, wrong} {
			for answer := range strings.SplitSeq(answers, " ;; ") {
				if want.Matches(answer) != (i == 0) {
					t.Errorf("%s for %s: want %t", answer, want.Text, i == 0)
				}
			}
		}
	}
}

func TestNumbersAreComparedByValue(t *testing.T) {
	verdicts(t, `
		\frac{5}{8} ;; \dfrac58 ;; 5/8 ;; .625 ;; \frac{10}{16} ;; ⅝ ;; 62.5\% ;; 5 \div 8 ;; 6.25e-1 ;; 0{,}625 !! \frac85 ;; 0.63 ;; 58 ;; -\frac58
		2\frac{1}{2} ;; 2.5 ;; 2 1/2 ;; 2½ ;; 2\tfrac12 !! 1 ;; 21/2
		-1\frac14 ;; -1.25 ;; –5/4 ;; \frac{5}{-4} !! -0.75
		12000 ;; 12 000 ;; 12,000 ;; 12{,}000 ;; 12,\!000 ;; 12\,000 ;; 1.2 \times 10^4 ;; \$12,000.00 ;; 12 thousand !! 12 ;; 12.000 ;; 12, 000
		70 ;; 070 ;; 70.0 ;; \mathbf{70} ;; \text{70} ;; 70^{\text{th}} ;; \{70\} !! 70.0000001 ;; 70! ;; 7 0 ;; 70i
		\frac13 ;; 0.333333 ;; 0.3333333333333333 ;; 0.\overline{3} ;; 33.\bar3\% !! 0.33 ;; 0.33333 ;; 0.333334
		\frac16 ;; 0.1\overline{6} ;; 0.16666666 ;; 0.1666667 !! 0.\overline{16}
		0 ;; \sin\pi ;; e^{i\pi}+1 ;; \sqrt2^2-2 ;; -0 !! 0.0000001 ;; 10^{-200} ;; e^{-1000} ;; \sin(10^{-200}) ;; 0/0 ;; \sqrt2+10^{500}-10^{500}
		7 ;; \sqrt{49} ;; \log_2 128 ;; log2(128) ;; \binom76 ;; |-7| ;; \lfloor 7.9 \rfloor ;; \gcd(14, 21) ;; 27 \bmod 10 ;; |\sqrt{13}+6i| !! 7\sqrt3 ;; 7\pi ;; 7^2 ;; 7x ;; \pm7
		8 ;; 2**3 ;; 2³ ;; 4^{3/2} ;; -\sqrt[3]{-512} ;; 4!! ;; (2)(4) !! 23 ;; 2^{3.0000001}
		2\sqrt2 ;; \sqrt8 ;; sqrt(8) ;; 2*sqrt(2) ;; 2√2 ;; \frac4{\sqrt2} ;; 2^{1.5} ;; 2.828427 ;; 4\sin45^\circ !! 2.83 ;; 2\sqrt2+10^{-80} ;; 2\sqrt2+10^{-200}
		1+\sqrt2 ;; \sqrt{3+2\sqrt2} ;; \frac1{\sqrt2-1} ;; \cot\frac\pi8 !! 1-\sqrt2
		\frac\pi4 ;; pi/4 ;; π/4 ;; \arctan 1 ;; \sin^{-1}\frac{\sqrt2}2 ;; \arccos(1/\sqrt2) ;; \frac14\pi !! 45^\circ ;; \frac{355}{452}
		\frac{\ln 3}{\ln 2} ;; \log_23 ;; \log 3/\log 2 !! \log_3 2 ;; \ln\frac32
		6-5i ;; -5i+6 ;; \frac{5+6i}{i} ;; 6-5\mathrm{i} !! 6+5i ;; 6
		2^{1009} ;; 2\cdot4^{504} !! 2^{1009}+1 ;; 2^{1009}+\sqrt2
		\frac1{2004!} ;; 1/(2004\cdot2003!) !! 0 ;; 1/2005!
		2^{2^{100}}+1 ;; 1+2^{4^{50}} !! 2^{2^{100}}+2 ;; 2^{2^{101}}+1
		\infty ;; +\infty ;; infinity ;; ∞ !! -\infty ;; 1/0`)
}

func TestExpressionsAreComparedAsFunctions(t *testing.T) {
	verdicts(t, `
		(a+5)(b+2) ;; ab+2a+5b+10 !! ab+2b+5a+10 ;; (A+5)(b+2)
		\cot x ;; \frac{\cos x}{\sin x} ;; 1/tan(x) !! \tan x ;; \cot y
		\sin 2x ;; 2\sin x\cos x !! 2\sin x ;; \sin^2 x
		|x| ;; \sqrt{x^2} ;; abs(x) ;; \max(x, -x) !! x
		|xy| ;; |x||y| !! xy ;; x|y|
		\ln|x|+C ;; C+\frac12\ln(x^2) !! \ln x+C ;; \ln|x|
		\frac1{\sqrt x} ;; x^{-1/2} ;; \sqrt{\frac1x} ;; \frac{\sqrt x}x
		\lfloor n/2\rfloor+1 ;; \lceil\frac{n+1}2\rceil !! n/2+1 ;; \lceil n/2\rceil+1
		\lfloor n/100\rfloor !! 0 ;; \lfloor n/101\rfloor
		\lfloor\log_2 n\rfloor+1 ;; \lceil\log_2(n+1)\rceil !! \lceil\log_2 n\rceil ;; \lceil\log_2 n\rceil+1
		\binom{2n}{n} ;; \frac{(2n)!}{(n!)^2} ;; {2n \choose n} ;; 2\binom{2n-1}{n} !! \binom{2n}{n-1}
		2^{n+1}-2 ;; 2(2^n-1) !! 2^n-1
		6m ;; 6 m ;; m\cdot6 !! 6
		x_1+x_{2} ;; x₂+x₁ !! 2x ;; 2x_1
		2f(x+1) ;; f(1+x)\cdot2 !! f(2x+2)
		\sum_{k=1}^{n} k^2 ;; \displaystyle\sum_{k=1}^n k^{2} !! \sum_{k=1}^n k^3`)
}

func TestCollectionsKeepTheirOrderAndBrackets(t *testing.T) {
	verdicts(t, `
		(1,\frac72) ;; \left( 1, 3.5 \right) ;; 1, 7/2 ;; x=1, y=3.5 ;; (x,y)=(1,3.5) !! (3.5,1) ;; [1,3.5] ;; (1,3.5] ;; \{1,3.5\} ;; 1 ;; (1,3.5,0) ;; 1 or 3.5
		1,-2 ;; -2, 1 ;; \{-2,1\} ;; x=1 \text{ or } x=-2 ;; -2 and 1 !! 1 ;; 1,-2,3 ;; 1,2 ;; (-2,1)
		1\pm\sqrt{19} ;; 1-\sqrt{19}, 1+\sqrt{19} ;; x = 1 ± √19 !! 1+\sqrt{19}
		(1,2),(1,-2),(-1,2),(-1,-2) ;; (\pm1,\pm2) !! (\pm1,\mp2)
		-2,-2 !! -2
		(312,123,231) ;; 312,123,231 !! 312123231
		58,500 ;; 58500 !! 500, 58
		3 ;; 3 \text{ or } 6/2 !! 3 or 4 ;; 3, 4 ;; 3 \text{ or more} ;; \text{not } 3 ;; 3 \text{ is wrong} ;; x>3 ;; x\ne3 ;; 3\pm1
		x=1, y=2 ;; y=2, x=1 ;; \begin{cases} x&=1 \\ y&=2 \end{cases} ;; (1,2) ;; 1, 2 !! x=2, y=1 ;; 2, 1
		x_1=1, x_2=2 ;; 2, 1 ;; x=2 or x=1
		\emptyset ;; \{\} ;; \varnothing !! 0 ;; \{0\} ;; (3,2)
		\begin{pmatrix}1/5\\-2\end{pmatrix} ;; \begin{bmatrix} 0.2 \\ -2 \\ \end{bmatrix} ;; (0.2,-2) ;; \frac15\begin{pmatrix}1\\-10\end{pmatrix} !! \begin{pmatrix}0.2&-2\end{pmatrix}
		\begin{pmatrix}1&2\\3&4\end{pmatrix} ;; [[1,2],[3,4]] ;; \left(\begin{array}{cc}1&2\\3&4\end{array}\right) !! \begin{pmatrix}1&3\\2&4\end{pmatrix} ;; (1,2,3,4) ;; \begin{vmatrix}1&2\\3&4\end{vmatrix}`)
}

func TestEquationsAndRegions(t *testing.T) {
	verdicts(t, `
		x=5 ;; 5 ;; 5=x ;; 2x=10 ;; x=10/2=5 !! y=5 ;; x=6 ;; x<5 ;; x^2=25
		5 ;; x=5 ;; m+n=5 ;; 2+3=5 ;; x \approx 5 ;; 4.99 \approx 5 !! 5=x+y ;; x=5y ;; 9 \approx 5
		0 ;; a+b=0 ;; \lim_{x\to0} x = 0 ;; \text{The answer is } 0 ;; x=0 \text{ (since } x<1) !! x^2-1=0 ;; x-1=0 ;; 0 \text{ (or } 1)
		y=2x+3 ;; 2x+3 ;; 2x-y+3=0 ;; f(x)=3+2x !! y=2x-3 ;; x=2y+3 ;; y>2x+3 ;; 0=0
		5x-7y+4=0 ;; -10x+14y=8 !! 0 ;; 5x-7y-4=0
		f(x)=2x ;; f(x)=2x \text{ for all } x \in \mathbb{R} !! f(x)=2x \text{ for all } x>5 ;; g(x)=2x
		x\in[-2,7] ;; [-2,7] ;; -2\le x\le7 ;; 7 >= x >= -2 ;; x\ge-2 \text{ and } x\le7 ;; \{x \mid -2\le x\le7\} ;; [-2,0]\cup(0,7] !! (-2,7] ;; -2<x\le7 ;; -2\le y\le7 ;; x\ge-2 or x\le7
		(-\infty,2)\cup(3,\infty) ;; (3,+\infty)\cup(-\infty,2) ;; x<2 \text{ or } x>3 ;; x<2, x>3 ;; \mathbb{R}\setminus[2,3] !! (-\infty,2]\cup(3,\infty) ;; (2,3) ;; x<2
		m\neq1 ;; (-\infty,1)\cup(1,\infty) ;; ℝ - \{1\} !! 1 ;; \mathbb R
		(-\infty,0)\cup\{1\} ;; x<0 or x=1 !! (-\infty,0) ;; (-\infty,1]
		m\le\sqrt{n} ;; 2\sqrt n\ge2m !! m<\sqrt n ;; m\ge\sqrt n`)
}

func TestAUnitMayBeLeftOutButNotChanged(t *testing.T) {
	verdicts(t, `
		15\mbox{ cm}^2 ;; 15 ;; 15 \text{ square centimeters} ;; 15cm² ;; 15\,\mathrm{cm^2} !! 15\text{ cm}^3 ;; 15 \text{ m}^2 ;; 225
		12 ;; 12 m ;; 12 \text{ km/h} ;; 12 red apples ;; 12 (apples) ;; 12° ;; 12\% ;; 12 \text{ sq. ft.} ;; 12\frac{\text{m}}{\text{s}^2} ;; 12\text{ N}\cdot\text{m} ;; 12\,\Omega ;; 1 dozen !! 12m ;; 12 abc ;; 12\mathrm{x} ;; 12 \text{ squared} ;; 12 \text{ thirds}
		5 apples ;; 5 ;; 5 red apples !! 5 oranges
		\frac{270}7\text{ degrees} ;; \frac{270}{7}^\circ ;; \frac{270^\circ}{7} ;; 38\frac47 !! 270/7 \text{ radians}
		25\% ;; 25 ;; 0.25 ;; 1/4 ;; 25 percent !! 2.5 ;; 0.25\% ;; 2500
		\$18.90 ;; 18.9 ;; 18.90 dollars !! 1890
		52_8 ;; 52_{8} ;; 52₈ ;; 52 !! 52_9 ;; 42
		\text{4:30 p.m.} ;; 4:30 \text{ PM} ;; 4:30pm ;; 4:30 !! 4:30 a.m. ;; 2:15 pm ;; 4
		3:5:7 ;; 6 : 10 : 14 !! 3:7:5 ;; 3/35
		1:2 ;; \frac12 ;; 2:4 !! 2:1`)
}

func TestWordsAreNoProducts(t *testing.T) {
	verdicts(t, `
		\text{east} ;; East ;; \textbf{east}. !! seat ;; west ;; not east
		no ;; \text{No} !! on
		BAC ;; \text{BAC} !! ABC
		2020-01-02 !! 2020-02-01 ;; 2017
		12 March !! 12 May ;; 12
		\text{odd}, \text{prime} ;; prime and odd !! odd
		C++ ;; C ++ !! C`)
}

func TestTolerancesAreForEachItem(t *testing.T) {
	want := Expected{Text: "100,200", Multiple: true, Tolerances: []float64{0, 0.5}}
	for answer, right := range map[string]bool{"200.4, 100": true, "100.4, 200": false, "100, 200.6": false, "100200": false} {
		if want.Matches(answer) != right {
			t.Errorf("%s: want %t", answer, right)
		}
	}
}

// The budget of work, and not a clock, is what bounds a comparison.
func TestHostileAnswersFailWithinTheLimits(t *testing.T) {
	many := func(item string) string { return strings.Repeat(item, MaxLength/len(item)-1) + "2" }
	for _, answer := range []string{
		`9^9^9^9`, `10^9!`, `(10^9)!`, `9!!!!!!!!!`, `1e999999999`, `\binom{10^{30}}{10^{15}}`, `\sqrt[10^{-9}]{3}`, `e^{e^{e^{e^9}}}`, `\sin(10^{9999})`, `\pi^{10^9}`,
		strings.Repeat("{", 100_000), many("{"), many("-"), many(`\sqrt`), many("2^"), many(`\pm1`), many(`\{\pm1,`), many("9999!+"), many(`7^{9999}/3^{9999}+`),
		many(`\ln x+`), many("x<"), many(`x<9 or `), many(`[0,1]\cup`), many("1,"), many("x="), many("1:"), many(`2*\begin{pmatrix}`), many("3!"),
		strings.Repeat(`\{\pm1\pm1\pm1\pm`, 15) + "1" + strings.Repeat(`\}`, 15),
	} {
		for _, want := range []string{"x+1", `(0,\infty)`} {
			if (Expected{Text: want}).Matches(answer) {
				t.Errorf("%.40s passed for %s", answer, want)
			}
		}
	}
}

// expression draws arithmetic in LaTeX and in plain text, with its value.
func expression(t *rapid.T, depth int) (latex, plain string, value *big.Rat) {
	if depth == 0 {
		n := rapid.Int64Range(1, 99).Draw(t, "number")
		return fmt.Sprint(n), fmt.Sprint(n), big.NewRat(n, 1)
	}
	a, x, u := expression(t, depth-1)
	b, y, v := expression(t, rapid.IntRange(0, depth-1).Draw(t, "depth"))
	switch op := rapid.SampledFrom([]rune("+-*/r")).Draw(t, "operator"); {
	case op == '/' && v.Sign() != 0:
		return `\dfrac{` + a + "}{" + b + "}", "(" + x + ")/(" + y + ")", u.Quo(u, v)
	case op == '*':
		return `\left(` + a + `\right)\cdot(` + b + ")", "(" + x + ")×(" + y + ")", u.Mul(u, v)
	case op == '-':
		return a + "-(" + b + ")", x + " − (" + y + ")", u.Sub(u, v)
	case op == 'r' && u.Sign() > 0:
		return `e^{\ln(` + a + ")}", "sqrt(" + x + ")**2", u
	}
	return a + "+" + b, x + " + " + y, u.Add(u, v)
}

func TestArithmeticEqualsItsValueAndNoNearMiss(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		latex, plain, value := expression(t, rapid.IntRange(1, 4).Draw(t, "depth"))
		exact, near := Expected{Text: value.RatString()}, Expected{Text: value.RatString() + "+10^{-50}"}
		if !exact.Matches(latex) || !exact.Matches(plain) || near.Matches(latex) || near.Matches(plain) {
			t.Fatalf("%s and %s are %s", latex, plain, value)
		}
	})
}

func TestAnyTextIsReadAndEqualsItself(t *testing.T) {
	pieces := strings.Fields(`0 1 2.5 1,000 x f i e cm or ( ) [ ] { } \{ \} | ^ _ ! + - * / : , = < ≈ ∈ ∪ ± ° % & \\ ' ∞ π ⌊ ⌋ ∠ \frac \sqrt \text{ \log \sin \binom ` +
		`\begin{pmatrix} \end{pmatrix} \overline \choose . é ² \` + " \xff")
	text := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(append(pieces, " ")), 1, 10), func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		for range 30 {
			a, b := text.Draw(t, "a"), text.Draw(t, "b")
			want := Expected{Text: a}
			want.Shape()
			want.Matches(b)
			if !want.Matches(a) {
				t.Fatalf("%q is not itself", a)
			}
		}
	})
}
