package maths

import (
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

var (
	command = regexp.MustCompile(`(?s)\\(?:left|right)\.|\\mathbb *\{?R\b\}?|\\[a-zA-Z]+|\\.`)
	// aliases gives one spelling to commands that mean the same, and none to those that only set type.
	aliases = synonyms(map[string]string{
		"": `\left \right \left. \right. \big \Big \bigg \Bigg \bigl \bigr \Bigl \Bigr \biggl \biggr \middle \displaystyle \textstyle \limits \! \$ ` +
			`\boxed \fbox \mathbf \boldsymbol \bm \bf \rm \mathit \underline \pounds \euro \small \large \Large \LARGE \huge \Huge`,
		" ":      `\, \; \: \quad \qquad \( \) \[ \] \enspace \thinspace`,
		`\text`:  `\textbf \textit \textrm \textnormal \textsf \texttt \mathrm \mathsf \mbox \operatorname \emph`,
		`\frac`:  `\dfrac \tfrac \cfrac \nicefrac`,
		`\binom`: `\dbinom \tbinom`,
		"*":      `\cdot \times \ast`, "/": `\div`, "%": `\%`, "|": `\vert \lvert \rvert`, ":": `\colon`, "°": `\degree \textdegree`,
		"<": `\lt`, ">": `\gt`, "≤": `\le \leq \leqslant \leqq`, "≥": `\ge \geq \geqslant \geqq`, "≠": `\ne \neq`, "≈": `\approx \simeq`,
		"±": `\pm`, "∓": `\mp`, "∈": `\in`, "∪": `\cup`, "∩": `\cap`, "∖": `\setminus \backslash`, "∅": `\emptyset \varnothing`,
		"∞": `\infty`, "π": `\pi`, "√": `\surd`, "⌊": `\lfloor`, "⌋": `\rfloor`, "⌈": `\lceil`, "⌉": `\rceil`, "⟨": `\langle`, "⟩": `\rangle`,
		`\{`: `\lbrace`, `\}`: `\rbrace`, "[": `\lbrack`, "]": `\rbrack`, " or ": `\lor \vee`, " and ": `\land \wedge`, `\mod`: `\bmod`, "∠": `\angle`,
		"α": `\alpha`, "β": `\beta`, "γ": `\gamma`, "δ": `\delta`, "ε": `\epsilon \varepsilon`, "ζ": `\zeta`, "η": `\eta`, "θ": `\theta \vartheta`,
		"κ": `\kappa`, "λ": `\lambda`, "μ": `\mu`, "ν": `\nu`, "ξ": `\xi`, "ρ": `\rho`, "σ": `\sigma`, "τ": `\tau`, "φ": `\phi \varphi`, "χ": `\chi`,
		"ψ": `\psi`, "ω": `\omega`, "Γ": `\Gamma`, "Δ": `\Delta`, "Θ": `\Theta`, "Λ": `\Lambda`, "Φ": `\Phi`, "Ψ": `\Psi`, "Ω": `\Omega`, "ħ": `\hbar`, " l ": `\ell`,
	})
	symbols = strings.NewReplacer("−", "-", "–", "-", "×", "*", "·", "*", "⋅", "*", "∗", "*", "÷", "/", "⁄", "/", "∶", ":", "、", ",", "。", ".", "⩽", "≤", "⩾", "≥",
		"<=", "≤", ">=", "≥", "**", "^", "∛", `\sqrt[3]`, "∜", `\sqrt[4]`, "+/-", "±", "~", " ", "$", "", "€", "", "£", "", "¥", "", "₹", "", "¢", " cents", "`", "")

	scripts      = regexp.MustCompile(`[⁰¹²³⁴-⁹⁺⁻ⁿ]+|[₀-₉]+|[¼-¾⅐-⅞]|º|ℝ`)
	escapedTwice = regexp.MustCompile(`\\(\\[a-zA-Z]{2})`)
	// typesetComma matches a comma that LaTeX is told to set between thousands.
	typesetComma = regexp.MustCompile(`(\d),\\! *(\d{3})`)
	rewrites     = []struct {
		from *regexp.Regexp
		to   string
	}{
		{regexp.MustCompile(`\^ *(?:\{ *(?:\\circ|°|o) *\}|\\circ|°)|\\circ`), "°"},
		{regexp.MustCompile(`(\d) *(?:\^\{? *(?:\\text *)?\{?(?:st|nd|rd|th)\}*|(?:st|nd|rd|th)\b)`), "$1"},
		{regexp.MustCompile(`(?i)([\d {])([ap])\. ?m\b\.?`), "$1 ${2}m"},
		{regexp.MustCompile(`\\frac *\{(\\text\{[^{}]*\})\}\{(\\text\{[^{}]*\}(?:\^\{?\d\}?)?)\}`), "$1/$2"},
		{regexp.MustCompile(`(?i)^(\\text *\{ *)?(?:the )?(?:final )?answer(?: is|:)`), "$1"},
		{regexp.MustCompile(`(.) *(?:\\text *\{ *\(|\( *\\text *\{ *)(?:since|because|rounded|to the nearest)\b.*`), "$1"},
		{regexp.MustCompile(`(.) *\( *≈[ \d.,-]+\)$|^≈`), "$1"},
		{regexp.MustCompile(`^\\text *\{ *The [a-z ]+ (?:is|are):? *\}(.)`), "$1"},
		{regexp.MustCompile(`\\(?:text)?color *\{[^{}]*\}|(\\\\) ?\[[\d.-]+ ?(?:pt|e[mx]|[mc]m)\]`), "$1"},
		{regexp.MustCompile(`(?:^|\{)((?:[^{}]|\{[^{}]*\})+)\\over([^a-z](?:[^{}]|\{[^{}]*\})*)(?:\}|$)`), `\frac{$1}{$2}`},
		{regexp.MustCompile(`^\((\d+)\)_`), "${1}_"},
		{regexp.MustCompile(`^(\d+) ?(?:\\text ?\{)? ?\(?(?:in )?base (\d+)\)?\}?$`), "${1}_{$2}"},
		{regexp.MustCompile(`^(\(.*,.*\))\^\{?(?:T|\\top)\}?$`), "$1"},
		{regexp.MustCompile(`^(f(?:\([a-z]\))?) ?\\equiv([ \d-]+)$`), "$1=$2"},
		{regexp.MustCompile(`^(\\text\{)?(?:[Aa]n?|[Tt]he) ([a-z]{4,}\}?)$`), "$1$2"},
		{regexp.MustCompile(` != `), "≠"},
		{regexp.MustCompile(`((?:^|[^a-zA-Z\\])[a-zA-Z])\{(\([^(){}]*\))\}`), "$1$2"}, // SymPy prints f{(x)}.
	}
	// system matches equations that are set one under another.
	system = regexp.MustCompile(`^(?:\\\{ ?)?\\begin\{(?:cases|aligned|gathered)\}(.*)\\end\{[a-z]+\}\.?$`)
	// forAll matches the end of "f(x) = x for all real x", which says nothing about the formula.
	forAll = regexp.MustCompile(`(=.*?),? *(?:(?:\\text *\{ *)?\bfor (?:all|every|any)\b|\\forall)(?:[a-zA-Z {},∈ℝ]|\\text|\\mathbb|\^\{?\+|_\{[>≥+]0?)*$`)
)

// synonyms turns lists of spellings, by what they stand for, into a table by spelling.
func synonyms(lists map[string]string) map[string]string {
	table := map[string]string{}
	for meaning, list := range lists {
		for spelling := range strings.FieldsSeq(list) {
			table[spelling] = meaning
		}
	}
	return table
}

// clean gives LaTeX, Unicode and plain text one spelling, and drops spacing, currency signs and delimiters.
func clean(text string) string {
	text = norm.NFKC.String(scripts.ReplaceAllStringFunc(text, spellScript))
	if !strings.Contains(text, `\begin`) {
		text = escapedTwice.ReplaceAllString(text, "$1")
	}
	for range 2 { // Neighbouring matches share a digit.
		text = typesetComma.ReplaceAllString(text, "$1{,}$2")
	}
	text = command.ReplaceAllStringFunc(text, func(name string) string {
		if alias, known := aliases[name]; known {
			return alias
		} else if strings.HasPrefix(name, `\mathbb`) && strings.Contains(name, "R") {
			return "ℝ"
		} else if strings.TrimSpace(name) == `\` {
			return " "
		}
		return name
	})
	text = strings.Join(strings.Fields(symbols.Replace(text)), " ")
	for _, rewrite := range rewrites {
		text = rewrite.from.ReplaceAllString(text, rewrite.to)
	}
	if lines := system.FindStringSubmatch(text); lines != nil {
		text = strings.NewReplacer("&", "", `\\`, ",").Replace(lines[1])
	}
	return forAll.ReplaceAllString(strings.TrimRight(text, " .,;"), "$1")
}

// spellScript writes as LaTeX what Unicode's normal form would flatten: 2² is not 22.
func spellScript(script string) string {
	flat := norm.NFKC.String(script)
	switch top, bottom, isFraction := strings.Cut(flat, "⁄"); {
	case script == "º":
		return "°"
	case script == "ℝ":
		return `\mathbb{R}`
	case isFraction:
		return `\frac{` + top + "}{" + bottom + "}"
	case strings.ContainsAny(script, "₀₁₂₃₄₅₆₇₈₉"):
		return "_{" + flat + "}"
	}
	return "^{" + flat + "}"
}

var (
	textGroup = regexp.MustCompile(`\\text *\{([^{}]*)\}`)
	// oneInBraces matches braces that change nothing.
	oneInBraces = regexp.MustCompile(`([_^]) *\{ *(.) *\}`)
	formula     = regexp.MustCompile(`[\\^_=+/<>≤≥]|\d[!)]|\d[a-zA-Z]\b`)
	wordy       = regexp.MustCompile(`(?:^| )\pL{4}`)
)

// spelling reduces a cleaned answer to what must match if it is compared as text. Words lose their
// case and the punctuation around them, and a formula only its spaces.
func spelling(text string) string {
	text = strings.TrimSpace(oneInBraces.ReplaceAllString(textGroup.ReplaceAllString(text, "$1"), "$1$2"))
	if !formula.MatchString(text) && (wordy.MatchString(text) || !strings.ContainsAny(text, "*-,")) {
		if words := strings.Trim(text, ` .!*"'()“”‘’`); words != "" {
			return strings.ToLower(strings.Join(strings.Fields(words), " "))
		}
	}
	var joined strings.Builder
	last := ' '
	for word := range strings.FieldsSeq(text) {
		if unicode.IsDigit(last) && unicode.IsDigit(rune(word[0])) { // 2 1/2 is not 21/2.
			joined.WriteByte(' ')
		}
		joined.WriteString(word)
		last = rune(word[len(word)-1])
	}
	return joined.String()
}
