package redact

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"net/url"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/reprise/reprise/internal/textfile"
)

// forms returns the spellings of a secret that are recognised, without repeats.
func forms(secret string) []string {
	digits := hex.EncodeToString([]byte(secret))
	wide := strings.Join(strings.Split(secret, ""), "\x00") // UTF-16 in either byte order
	all := []string{secret, digits, strings.ToUpper(digits), wide, html.EscapeString(secret)}
	all = slices.Concat(all, urlForms(secret), jsonForms(secret), base64Forms(secret))
	slices.Sort(all)
	return slices.Compact(all)
}

// urlForms covers the encoders of Go, Python and JavaScript, which leave different marks alone.
func urlForms(secret string) []string {
	all := []string{url.QueryEscape(secret), url.PathEscape(secret)}
	for _, kept := range []string{"-_.~", "-_.~/", "-_.~!*'()", ""} {
		for _, format := range []string{"%%%02X", "%%%02x"} {
			var form strings.Builder
			for _, c := range []byte(secret) {
				if 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || strings.IndexByte(kept, c) >= 0 {
					form.WriteByte(c)
				} else {
					fmt.Fprintf(&form, format, c)
				}
			}
			all = append(all, form.String())
		}
	}
	return all
}

// jsonForms covers encoders that do and do not escape HTML, slashes and text beyond ASCII.
func jsonForms(secret string) []string {
	escaped, _ := json.Marshal(secret)
	plain, _ := textfile.Marshal(secret)
	var all []string
	for _, quoted := range []string{string(escaped), string(plain)} {
		form := quoted[1 : len(quoted)-1]
		var ascii strings.Builder
		for _, unit := range utf16.Encode([]rune(form)) {
			if unit < 0x80 {
				ascii.WriteByte(byte(unit))
			} else {
				fmt.Fprintf(&ascii, `\u%04x`, unit)
			}
		}
		for _, form := range []string{form, ascii.String()} {
			all = append(all, form, strings.ReplaceAll(form, "/", `\/`))
		}
	}
	return all
}

// base64Forms covers the secret alone and at any place in a longer text. There it has one of three
// alignments, and the characters that it shares with its neighbours cannot be known.
func base64Forms(secret string) []string {
	var all []string
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		all = append(all, encoding.EncodeToString([]byte(secret)))
		for before := range 3 {
			text := encoding.EncodeToString(append(make([]byte, before), secret...))
			all = append(all, text[(before*8+5)/6:(before+len(secret))*8/6])
		}
	}
	return all
}
