package viewer

import (
	"cmp"
	"fmt"
	"html/template"
	"math"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// maxText limits the bytes of one text on a page. The episode's JSON has all of it.
const maxText = 64 << 10

func (v *Viewer) functions() template.FuncMap {
	english := message.NewPrinter(language.English)
	return template.FuncMap{
		"count":      func(n any) string { return english.Sprintf("%.0f", number(n)) },
		"per":        per,
		"percent":    func(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) },
		"points":     func(share float64) string { return fmt.Sprintf("%.1f", 100*share) },
		"mean":       func(r float64) string { return fmt.Sprintf("%.3f", r) },
		"reward":     func(r float64) string { return strconv.FormatFloat(math.Round(r*1000)/1000, 'f', -1, 64) },
		"dollars":    func(d float64) string { return fmt.Sprintf("$%.4f", d) },
		"duration":   duration,
		"text":       text,
		"episodeURL": func(id string) string { return "/episodes/" + url.PathEscape(id) },
		"listURL":    listURL,
		"several":    func() bool { return len(v.runs) > 1 },
		"phases":     func() []string { return phases[:] },
		"style":      func() template.CSS { return template.CSS(style) }, // It is our own file.
		"filePolicy": filePolicy,
	}
}

func number(n any) float64 { return reflect.ValueOf(n).Convert(reflect.TypeFor[float64]()).Float() }

// per divides, and gives 0 for a share of nothing.
func per(part, whole any) float64 {
	if number(whole) == 0 {
		return 0
	}
	return number(part) / number(whole)
}

func duration(ms float64) string {
	switch {
	case ms < 0.05:
		return "0 ms"
	case ms < 10:
		return fmt.Sprintf("%.1f ms", ms)
	case ms < 999.5:
		return fmt.Sprintf("%.0f ms", ms)
	case ms < 120e3:
		return fmt.Sprintf("%.1f s", ms/1e3)
	case ms < 7200e3:
		return fmt.Sprintf("%.1f min", ms/60e3)
	}
	return fmt.Sprintf("%.1f h", ms/3600e3)
}

// text spells out the characters that would hide or reorder what is around them, and clips the middle of a long text.
func text(s string) string {
	if len(s) > maxText {
		s = fmt.Sprintf("%s\n[… %d bytes are left out here, and are in the episode's JSON …]\n%s",
			strings.ToValidUTF8(s[:maxText/2], ""), len(s)-maxText, strings.ToValidUTF8(s[len(s)-maxText/2:], ""))
	}
	var out strings.Builder
	for _, r := range strings.ReplaceAll(s, "\r\n", "\n") {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// listURL is that of a group's episodes, narrowed by further names and values.
func listURL(g *group, more ...string) string {
	query := url.Values{"run": {g.Run.Name}, "dataset": {g.Dataset}, "policy": {g.Policy}}
	if g.Variant != "" {
		query.Set("variant", g.Variant)
	}
	for i := 0; i+1 < len(more); i += 2 {
		query.Set(more[i], more[i+1])
	}
	return "/episodes?" + query.Encode()
}

// naturally orders names so that task/2 comes before task/10.
func naturally(a, b string) int {
	for a != "" && b != "" {
		n, m := digits(a), digits(b)
		if n == 0 || m == 0 {
			n, m = 1, 1
		}
		if order := cmp.Or(cmp.Compare(n, m), strings.Compare(a[:n], b[:m])); order != 0 {
			return order
		}
		a, b = a[n:], b[m:]
	}
	return cmp.Compare(len(a), len(b))
}

func digits(s string) (n int) {
	for n < len(s) && '0' <= s[n] && s[n] <= '9' {
		n++
	}
	return n
}
