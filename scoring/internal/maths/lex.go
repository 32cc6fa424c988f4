package maths

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind int

const (
	end tokenKind = iota
	digits
	letter
	word
	function
	symbol
)

type token struct {
	kind tokenKind
	text string
	// spaced says that a space stands before the token.
	spaced bool
}

// commas says what a comma between digits means.
type commas int

const (
	// thousands reads 1,200 as one number, except in brackets.
	thousands commas = iota
	separators
	decimalMarks
)

var (
	// numeral matches a number without commas. Its decimals may repeat.
	numeral   = regexp.MustCompile(`^(?:\d*\.\d*\\(?:overline|bar) *(?:\{\d+\}|\d)|(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+\b)?)`)
	commaRun  = regexp.MustCompile(`^\d+(?:(?:,|\{,\})\d+)+`)
	grouped   = regexp.MustCompile(`^[1-9]\d{0,2}(?:(?:,|\{,\})\d{3})+$`)
	spacedRun = regexp.MustCompile(`^[1-9]\d{0,2}(?:[ '’]\d{3})+\b`)
	// commaDecimal matches the decimal commas that can be nothing else.
	commaDecimal = regexp.MustCompile(`^(?:0,\d{3,}|\d+\{,\}\d+)$`)
	lexeme       = regexp.MustCompile(`^(?:\\(?:begin|end) *\{[a-zA-Z]+\}|\\text *\{|\\[a-zA-Z]+|\\.|[a-zA-Z]+|[\p{Han}\p{Cyrillic}]+|.)`)

	// keywords are the plain words that are symbols.
	keywords = synonyms(map[string]string{
		"π": "pi", "∞": "inf infty infinity oo", "%": "percent pct", "or": "or 或", "and": "and 和", `\sqrt`: "sqrt", `\mod`: "mod",
		"": "approximately approx about exactly only",
	})
)

// lexer splits a cleaned answer into tokens.
type lexer struct {
	tokens []token
	commas commas
	spaced bool
	// braces has an entry for each open brace, which is true for that of a \text.
	braces []bool
	// brackets counts the open parentheses, square brackets and set braces.
	brackets int
}

func lex(text string, commas commas) []token {
	l := &lexer{commas: commas}
	for previous := byte(0); text != ""; {
		size := l.number(text, previous)
		if size == 0 {
			next := lexeme.FindString(text)
			l.lexeme(next)
			size = max(len(next), 1)
		}
		previous, text = text[size-1], text[size:]
	}
	return l.tokens
}

func (l *lexer) emit(kind tokenKind, text string) {
	l.tokens, l.spaced = append(l.tokens, token{kind, text, l.spaced}), false
}

// number emits the number that starts text, without marks between its thousands, and returns its size in text.
func (l *lexer) number(text string, previous byte) int {
	if !numeral.MatchString(text) {
		return 0
	}
	run, whole := commaRun.FindString(text), ""
	inList := previous == ',' && len(l.tokens) > 1 && l.tokens[len(l.tokens)-2].kind == digits
	bare := l.commas == thousands && l.brackets == 0 && !inList
	switch {
	case grouped.MatchString(run) && (bare || strings.Contains(run, "{") || strings.Contains(run, ",0")):
		whole = strings.NewReplacer("{,}", "", ",", "").Replace(run)
	case commaDecimal.MatchString(run) && (bare || strings.Contains(run, "{")), l.commas == decimalMarks && strings.Count(run, ",") == 1:
		l.emit(digits, strings.NewReplacer("{,}", ".", ",", ".").Replace(run))
		return len(run)
	default:
		run = spacedRun.FindString(text)
		whole = strings.NewReplacer(" ", "", "'", "", "’", "").Replace(run)
	}
	number := numeral.FindString(whole + text[len(run):])
	l.emit(digits, number)
	return len(run) + len(number) - len(whole)
}

func (l *lexer) lexeme(text string) {
	first, _ := utf8.DecodeRuneInString(text)
	switch {
	case text == " ":
		l.spaced = true
	case strings.HasPrefix(text, `\text`) && strings.HasSuffix(text, "{"):
		l.braces, l.spaced = append(l.braces, true), true
	case text == "{":
		l.braces = append(l.braces, false)
		l.emit(symbol, text)
	case text == "}" && len(l.braces) > 0:
		ofText := l.braces[len(l.braces)-1]
		if l.braces = l.braces[:len(l.braces)-1]; !ofText {
			l.emit(symbol, text)
		}
	case first == '\\' && functions[text[1:]] != nil:
		l.emit(function, text[1:])
	case unicode.IsLetter(first) && text != "π" && text != "ℝ":
		l.letters(text)
	default:
		switch text {
		case "(", "[", `\{`, "⟨":
			l.brackets++
		case ")", "]", `\}`, "⟩":
			l.brackets--
		}
		l.emit(symbol, strings.ReplaceAll(text, " ", ""))
	}
}

// letters emits a run of letters as a keyword, a function, a word or a product of variables.
func (l *lexer) letters(run string) {
	upright, lower := slices.Contains(l.braces, true), strings.ToLower(run)
	keyword, isKeyword := keywords[lower]
	afterNumber := len(l.tokens) > 0 && l.tokens[len(l.tokens)-1].kind == digits
	switch {
	case isKeyword && keyword == "":
	case isKeyword:
		l.emit(symbol, keyword)
	case functions[lower] != nil && (units[lower] == "" || !afterNumber):
		l.emit(function, lower)
	case utf8.RuneCountInString(run) == 1 && !unicode.Is(unicode.Han, []rune(run)[0]) && (!upright || !strings.Contains(unitLetters, run)):
		l.emit(letter, run)
	case upright || isWord(run):
		l.emit(word, run)
	default:
		for _, r := range run {
			l.emit(letter, string(r))
		}
	}
}

// isWord tells "eggs" and "cm" from "xy", "abc" and "mgh", which are products.
func isWord(run string) bool {
	lower := strings.ToLower(run)
	switch {
	case run[0] >= utf8.RuneSelf || len(run) >= 5 || lower == "no":
		return true
	case units[lower] != "":
		return !slices.Contains(variableLike, lower)
	}
	return len(run) >= 3 && run[1:] == lower[1:] && strings.ContainsAny(lower, "aeiou") && !slices.IsSorted([]byte(lower))
}
