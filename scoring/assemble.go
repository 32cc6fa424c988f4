package scoring

import (
	"maps"
	"slices"
	"strings"
)

// part is a top-level statement of Python code, with its decorators, its body and what trails it.
type part struct {
	text string
	*source
	// declares says that it is an import, a function or a class.
	declares bool
}

func splitParts(code string) (parts []part) {
	start, keyword := 0, ""
	cut := func(end int) {
		if keyword != "" {
			declares := slices.Contains([]string{"import", "from", "def", "async", "class"}, keyword)
			parts, start = append(parts, part{code[start:end], readSource(code[start:end]), declares}), end
		}
	}
	eachStatement(code, func(line statement) {
		first := line.tokens[0]
		if line.start > 0 && code[line.start-1] != '\n' || slices.Contains([]string{"elif", "else", "except", "finally"}, first) {
			return
		}
		if keyword != "@" {
			cut(line.start)
		}
		keyword = first
	})
	cut(len(code))
	return parts
}

// names returns those that the part binds.
func (p part) names() []string {
	if len(p.imports) > 0 {
		return p.imported
	}
	return slices.Collect(maps.Keys(p.defined))
}

// freeNames returns the names that code uses and binds nowhere, as a variable, a parameter or otherwise.
func freeNames(code string) map[string]bool {
	read, free := readSource(code), map[string]bool{}
	bound := maps.Clone(read.assigned)
	eachStatement(code, func(line statement) {
		binding := false
		for i, token := range line.tokens {
			before := line.tokens[max(i-1, 0)]
			switch {
			case token == "for" || token == "lambda":
				binding = true
			case token == "in" || token == ":":
				binding = false
			case !isName(token) || before == ".":
			case binding, before == "as" || before == "def" || before == "class", line.tokens[0] == "def" && strings.Contains("(,*", before):
				bound[token] = true
			default:
				free[token] = true
			}
		}
	})
	maps.DeleteFunc(free, func(name string, _ bool) bool { return bound[name] || slices.Contains(read.imported, name) })
	return free
}

// withHelpers returns one of a reply's blocks, after the imports, functions, classes and constants of the
// others that it needs. Of two with one name it takes the later.
func (w wanted) withHelpers(blocks []string, main int) string {
	if len(blocks) == 1 {
		return blocks[main]
	}
	var parts []part
	var taken []int
	byName := map[string]int{}
	for i, block := range blocks {
		for _, p := range splitParts(block) {
			if i == main || !p.declares && (readsInput(p.text) || p.uses[w.entryPoint]) {
				continue
			}
			for _, name := range p.names() {
				byName[name] = len(parts)
			}
			if i < main && len(p.imports) > 0 && len(p.imported) == 0 { // It imports *.
				taken = append(taken, len(parts))
			}
			parts = append(parts, p)
		}
	}
	own, prefix := readSource(blocks[main]), readSource(w.prefix)
	for pending := []string{blocks[main]}; len(pending) > 0; pending = pending[1:] {
		for name := range freeNames(pending[0]) {
			at, found := byName[name]
			// A variable in an explanation may be named like a built-in function.
			if !found || own.defines(name) || prefix.defines(name) || !parts[at].declares && own.uses[name+"("] && !parts[at].uses["lambda"] {
				continue
			}
			delete(byName, name)
			taken, pending = append(taken, at), append(pending, parts[at].text)
		}
	}
	if len(taken) == 0 {
		return blocks[main]
	}
	slices.Sort(taken)
	var imports, helpers, rest strings.Builder
	for _, at := range slices.Compact(taken) {
		helpers.WriteString(parts[at].text + "\n")
	}
	for _, p := range splitParts(blocks[main]) {
		if len(p.imports) > 0 || p.uses["__future__"] {
			imports.WriteString(p.text + "\n")
		} else {
			rest.WriteString(p.text)
		}
	}
	return imports.String() + helpers.String() + rest.String()
}

// withoutExamples drops what follows the entry point's definition, unless it declares something, or sets or fills a
// variable that the declarations use.
func withoutExamples(code, entryPoint string) string {
	parts := splitParts(code)
	at := slices.IndexFunc(parts, func(p part) bool { return p.defines(entryPoint) })
	if at < 0 {
		return code
	}
	needed := map[string]bool{entryPoint: true}
	for _, p := range parts {
		if p.declares {
			maps.Copy(needed, freeNames(p.text))
			for _, name := range p.global {
				needed[name] = true
			}
		}
	}
	var tables []string
	for _, p := range parts {
		if !p.declares {
			tables = append(tables, slices.DeleteFunc(p.names(), func(name string) bool { return !needed[name] })...)
		}
	}
	keep := make([]bool, len(parts))
	for i, p := range slices.Backward(parts) {
		keep[i] = i <= at || p.declares || slices.ContainsFunc(slices.Collect(maps.Keys(p.defined)), func(name string) bool { return needed[name] }) ||
			!p.uses[entryPoint] && slices.ContainsFunc(tables, func(name string) bool { return p.uses[name] })
		if keep[i] {
			maps.Copy(needed, freeNames(p.text))
		}
	}
	var kept strings.Builder
	for i, p := range parts {
		if keep[i] {
			kept.WriteString(p.text)
		}
	}
	return kept.String()
}
