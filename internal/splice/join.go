package splice

import (
	"slices"
	"strings"
)

// continued returns the prefix and its completion. One that stop tokens have cut is taken as it is.
func (t *Task) continued(completion string, isCut bool) string {
	text := t.prefix + completion
	if !isCut || len(t.stop) == 0 {
		return t.join(t.withoutRunOn(t.syntax.parse(text, t.entryPoint).items))
	}
	open := depth(t.syntax.mask(text))
	if t.syntax.classes {
		open--
	}
	switch {
	case t.syntax.layout == indentation && t.closedByTests:
	case open < 0 && t.syntax.classes: // The class is closed too.
		return t.continued(completion, false)
	case open == 0, !t.closedByTests && (open != 1 || strings.Contains("\n"+completion, "\n}") || !strings.Contains(t.prefix, "{\n")):
		return text + "\n"
	}
	return text + "\n}\n"
}

// answered returns the program of a chat answer: what the prompt has and the answer does not define
// again, the chosen block, and what that lacks and the other blocks have.
func (t *Task) answered(blocks []string, chosen int) string {
	own := t.withoutExamples(t.parse(blocks[chosen]).items)
	declared := declaredBy(own)
	given := slices.DeleteFunc(slices.Clone(t.prompt.items), func(it item) bool { return declared[it.name] || it.name == "main" })
	if t.syntax.Name == "Rust" {
		given = shadowable(given)
	}
	for name := range declaredBy(given) {
		declared[name] = true
	}
	var imports, spare []item
	hasImports := slices.ContainsFunc(own, func(it item) bool { return it.isImport })
	for i, block := range slices.Backward(blocks) {
		if i == chosen {
			continue
		}
		items := t.withoutExamples(t.parse(block).items)
		// Rust refuses a name that two blocks import in different words.
		lendsImports := t.syntax.Name != "Rust" || !hasImports && imports == nil
		for _, it := range items {
			if it.isImport && lendsImports && i < chosen {
				imports = append(imports, it)
			} else if it.name != "" && !declared[it.name] {
				spare = append(spare, it)
			}
		}
		for name := range declaredBy(items) {
			declared[name] = true
		}
	}
	needed := names{}.reach(slices.Concat(own, spare), codeOf, t.entryPoint)
	spare = slices.DeleteFunc(spare, func(it item) bool { return !needed[it.name] })
	return t.join(t.withoutUnused(slices.Concat(given, imports, spare, own)))
}

// shadowable turns Rust's imports into one by wildcard, since it is an error to import a name twice in any other way.
func shadowable(items []item) []item {
	var imports strings.Builder
	items = slices.DeleteFunc(items, func(it item) bool {
		if it.isImport {
			imports.WriteString("pub(crate) " + it.code + "\n")
		}
		return it.isImport
	})
	if imports.Len() == 0 {
		return items
	}
	text := "mod prompt_imports {\n" + imports.String() + "}\nuse prompt_imports::*;"
	return append(items, item{text: text, isImport: true})
}

// join writes items as a file, imports first and once each. A class is left open if the tests are members of it.
func (t *Task) join(items []item) string {
	var imports, outer, members strings.Builder
	seen := names{}
	for _, it := range items {
		text := it.text + "\n"
		if it.isFunction && t.syntax.layout != indentation && depth(it.code) == 1 {
			text += "}\n"
		}
		switch key := strings.TrimSpace(it.text); {
		case it.isMember:
			members.WriteString(text)
		case !it.isImport:
			outer.WriteString(text)
		case !seen[key]:
			seen[key] = true
			imports.WriteString(text)
		}
	}
	code := imports.String() + outer.String()
	if t.syntax.classes {
		code += "class " + t.prompt.class + " {\n" + members.String()
		if !t.closedByTests {
			code += "}\n"
		}
	}
	return code
}
