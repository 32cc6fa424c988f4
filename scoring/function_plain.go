package scoring

import (
	"slices"
	"strings"
)

// arePlain reports whether tests are sure to run an assertion, never exit, and hold no test that they
// might leave unrun. Such tests need no watching, which is slower.
func arePlain(tests string) bool {
	if strings.Contains(tests, "__main__") || strings.Contains(tests, "exit(") || strings.Contains(tests, "SystemExit") {
		return false
	}
	var asserts, inCheck bool
	var indent string
	calledCheck := strings.Contains(tests, "\ncheck(")
	for line := range strings.Lines(tests) {
		text := strings.TrimLeft(line, " \t")
		lead := line[:len(line)-len(text)]
		switch text = strings.TrimSpace(text); {
		case text == "" || text[0] == '#':
			continue
		case hasPrefix(text, "def test", "async def ", "class ", "return", "yield") || strings.Contains(text, `"""`) || strings.Contains(text, "'''"):
			return false
		case lead == "":
			inCheck, indent = calledCheck && strings.HasPrefix(text, "def check("), ""
		case inCheck && indent == "":
			indent = lead
		}
		if lead == indent && strings.HasPrefix(text, "assert ") && !hasPrefix(text, "assert (", "assert True", `assert "`) && strings.Contains(text, "(") {
			asserts = true
		}
	}
	return asserts
}

func hasPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}
