package redact

import (
	"regexp"
	"strings"
)

const (
	// minPiece is how much of a secret's start or end is recognised anywhere, as where a message
	// quotes only so many bytes. minCut is how much is recognised beside a gap.
	minPiece, minCut = 12, 3
)

// gap matches the note that stands for the middle of a long output.
var gap = regexp.MustCompile(`\n\[\.\.\. \d+ bytes left out \.\.\.\]\n`)

// replacePieces redacts what is left of the secrets that were cut, in a text that has no whole ones.
func (r *Redactor) replacePieces(text string) string {
	if strings.Contains(text, " bytes left out ...]\n") {
		text = r.replaceAtGaps(text)
	}
	for _, secret := range r.tokens {
		if start := len(publicPrefix.FindString(secret)) + minPiece; start < len(secret) {
			text = replaceStarts(text, secret, start)
			text = replaceEnds(text, secret, minPiece)
		}
	}
	return text
}

func (r *Redactor) replaceAtGaps(text string) string {
	var out strings.Builder
	for {
		at := gap.FindStringIndex(text)
		if at == nil {
			return out.String() + text
		}
		before, after := text[:at[0]], text[at[1]:]
		head, tail := 0, 0
		for _, n := range r.needles {
			for size := minCut; size < len(n.text); size++ {
				if strings.HasSuffix(before, n.text[:size]) {
					head = max(head, size)
				}
				if strings.HasPrefix(after, n.text[len(n.text)-size:]) {
					tail = max(tail, size)
				}
			}
		}
		out.WriteString(before[:len(before)-head] + markIf(head > 0) + text[at[0]:at[1]] + markIf(tail > 0))
		text = after[tail:]
	}
}

func markIf(cut bool) string {
	if cut {
		return Mark
	}
	return ""
}

// replaceStarts redacts each run of at least size bytes with which the secret starts.
func replaceStarts(text, secret string, size int) string {
	parts := strings.Split(text, secret[:size])
	for i := 1; i < len(parts); i++ {
		for rest := secret[size:]; rest != "" && strings.HasPrefix(parts[i], rest[:1]); rest = rest[1:] {
			parts[i] = parts[i][1:]
		}
	}
	return strings.Join(parts, Mark)
}

// replaceEnds redacts each run of at least size bytes with which the secret ends.
func replaceEnds(text, secret string, size int) string {
	parts := strings.Split(text, secret[len(secret)-size:])
	for i := range len(parts) - 1 {
		for rest := secret[:len(secret)-size]; rest != "" && strings.HasSuffix(parts[i], rest[len(rest)-1:]); rest = rest[:len(rest)-1] {
			parts[i] = parts[i][:len(parts[i])-1]
		}
	}
	return strings.Join(parts, Mark)
}
