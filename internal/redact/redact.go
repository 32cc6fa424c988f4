// Package redact takes secrets and personal data out of text.
package redact

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/textfile"
)

const (
	// Mark stands where something was taken out.
	Mark = "[REDACTED]"
	// MinLength is the length of the shortest secret. Shorter values, such as the key "EMPTY" that
	// local servers are given, turn up in ordinary text and are left alone.
	MinLength = 8
)

// Redactor replaces secrets and patterns. It is safe for concurrent use, and nil changes nothing.
type Redactor struct {
	// needles is sorted with the longest first.
	needles   []needle
	multiline bool
	patterns  []*regexp.Regexp
	// pieces says that what is left of a secret that was cut is redacted too. tokens are the secrets
	// whose pieces are recognised anywhere: those of an address or a sentence are ordinary text.
	pieces bool
	tokens []string
	// latest, if set, returns the Redactor that stands for this one, whose other fields are zero.
	latest func() *Redactor
}

type needle struct {
	text, replacement string
}

// New returns a Redactor that puts Mark in place of each secret, also where it is URL-, JSON-,
// HTML-, hex- or base64-encoded or cut short, and of each match of the regular expressions. It
// returns nil if there is nothing to look for.
func New(secrets, patterns []string) (*Redactor, error) {
	replacements := make(map[string]string, len(secrets))
	for _, secret := range secrets {
		replacements[secret] = Mark
	}
	r := Replacing(replacements)
	if r != nil {
		r.pieces = true
		r.tokens = slices.DeleteFunc(slices.Clone(secrets), func(secret string) bool { return len(secret) < MinLength || !isToken(secret) })
	}
	for _, pattern := range patterns {
		compiled, err := regexp.Compile(pattern)
		if err != nil {
			return nil, fmt.Errorf("pattern to redact %q: %w", pattern, err)
		}
		if compiled.MatchString("") {
			return nil, fmt.Errorf("pattern to redact %q matches the empty text", pattern)
		}
		r = cmp.Or(r, &Redactor{})
		r.patterns = append(r.patterns, compiled)
	}
	return r, nil
}

// Replacing returns a Redactor that has a replacement of its own for each secret.
func Replacing(replacements map[string]string) *Redactor {
	var r Redactor
	for secret, replacement := range replacements {
		if len(secret) < MinLength {
			continue
		}
		r.multiline = r.multiline || strings.Contains(secret, "\n")
		for _, form := range forms(secret) {
			r.needles = append(r.needles, needle{form, replacement})
		}
	}
	if len(r.needles) == 0 {
		return nil
	}
	slices.SortFunc(r.needles, func(a, b needle) int {
		return cmp.Or(len(b.text)-len(a.text), strings.Compare(a.text, b.text))
	})
	return &r
}

// SecretsOnly returns a Redactor of the same secrets, without the patterns.
func (r *Redactor) SecretsOnly() *Redactor {
	if r = r.fixed(); r == nil || len(r.needles) == 0 {
		return nil
	}
	secrets := *r
	secrets.patterns = nil
	return &secrets
}

// String returns the text, redacted.
func (r *Redactor) String(text string) string {
	if r = r.fixed(); r == nil {
		return text
	}
	text, _ = r.replace(text, len(text))
	if r.pieces {
		text = r.replacePieces(text)
	}
	for _, pattern := range r.patterns {
		text = pattern.ReplaceAllLiteralString(text, Mark)
	}
	return text
}

// replace redacts the secrets that start before limit. It returns the result and how much of the
// text that stands for, which is more than limit if a secret lies across it.
func (r *Redactor) replace(text string, limit int) (string, int) {
	type match struct{ start, needle int }
	var matches []match
	for i, n := range r.needles {
		for from := 0; from < limit; {
			at := strings.Index(text[from:], n.text)
			if at < 0 || from+at >= limit {
				break
			}
			matches = append(matches, match{from + at, i})
			from += at + 1
		}
	}
	if matches == nil {
		return text[:limit], limit
	}
	slices.SortFunc(matches, func(a, b match) int { return cmp.Or(a.start-b.start, a.needle-b.needle) })
	var out strings.Builder
	done := 0
	for _, m := range matches {
		if m.start >= done {
			out.WriteString(text[done:m.start])
			out.WriteString(r.needles[m.needle].replacement)
			done = m.start + len(r.needles[m.needle].text)
		}
	}
	limit = max(limit, done)
	out.WriteString(text[done:limit])
	return out.String(), limit
}

// JSON redacts each string in a JSON text, which stays valid. Anything else is redacted as text.
func (r *Redactor) JSON(data []byte) []byte {
	if r = r.fixed(); r == nil || len(data) == 0 {
		return data
	}
	if !json.Valid(data) {
		return []byte(r.String(string(data)))
	}
	out := make([]byte, 0, len(data))
	for {
		start := bytes.IndexByte(data, '"')
		if start < 0 {
			return append(out, data...)
		}
		end := start + 1
		for ; data[end] != '"'; end++ {
			if data[end] == '\\' {
				end++
			}
		}
		literal := data[start : end+1]
		text := string(literal[1 : len(literal)-1])
		if strings.Contains(text, `\`) {
			_ = json.Unmarshal(literal, &text) // It is valid, as the whole is.
		}
		if clean := r.String(text); clean != text {
			literal, _ = textfile.Marshal(clean)
		}
		out = append(append(out, data[:start]...), literal...)
		data = data[end+1:]
	}
}
