package splice

import "slices"

// prints matches a statement that is there only to show something.
var prints = re(`^(?:console\.|(?:echo|print|printf|print_r|var_dump|puts|say)\b|p [^=])`)

// names is a set of names.
type names map[string]bool

// reach adds every name that the given names' items use, and so on. text says which part of an item to read.
func (n names) reach(items []item, text func(item) string, from ...string) names {
	declared := map[string][]item{}
	for _, it := range items {
		declared[it.name] = append(declared[it.name], it)
	}
	for len(from) > 0 {
		name := from[len(from)-1]
		from = from[:len(from)-1]
		if n[name] || name == "main" || name == "Main" {
			continue
		}
		n[name] = true
		for _, it := range declared[name] {
			from = append(from, word.FindAllString(text(it), -1)...)
		}
	}
	return n
}

func declaredBy(items []item) names {
	declared := names{}
	for _, it := range items {
		if it.name != "" {
			declared[it.name] = true
		}
	}
	return declared
}

func codeOf(it item) string { return it.code }

// textOf is for finding uses in literals too, as in a template or the name of a callback.
func textOf(it item) string { return it.text }

// withoutExamples drops the items that the tests declare again, those that try the function out, and all
// that use any of these.
func (t *Task) withoutExamples(items []item) (kept []item) {
	needed := names{}.reach(items, codeOf, t.roots...)
	dropped, users, gone := make([]bool, len(items)), map[string][]int{}, []string{t.entryPoint}
	for i, it := range items {
		switch isNeeded := it.name != "" && needed[it.name]; {
		case it.isImport, isNeeded && (it.isFunction || !t.testNames[it.name]), t.setsProperty(it):
		case t.testNames[it.name], t.syntax.script && prints.MatchString(it.code):
			dropped[i], gone = true, append(gone, it.name)
		case t.syntax.script, t.syntax.classes && !it.isMember:
			for _, name := range word.FindAllString(it.code, -1) {
				users[name] = append(users[name], i)
			}
		}
	}
	for ; len(gone) > 0; gone = gone[1:] {
		for _, i := range users[gone[0]] {
			dropped[i], gone = true, append(gone, items[i].name)
		}
		delete(users, gone[0])
	}
	for i, it := range items {
		if !dropped[i] {
			kept = append(kept, it)
		}
	}
	return kept
}

var property = re(`^(\w+)\.\w+\s*=[^=]`)

// setsProperty reports whether a statement gives the function itself something to keep, such as a cache.
func (t *Task) setsProperty(it item) bool { return firstGroup(property, it.code) == t.entryPoint }

// withoutUnused drops the functions that nothing calls. A program's own main and tests are among them.
func (t *Task) withoutUnused(items []item) []item {
	from := slices.Clone(t.roots)
	for _, it := range items {
		if !it.isFunction {
			from = append(from, word.FindAllString(it.code, -1)...)
		}
	}
	text := codeOf
	if t.syntax.script {
		text = textOf
	}
	used := names{}.reach(items, text, from...)
	return slices.DeleteFunc(items, func(it item) bool { return it.isFunction && !used[it.name] })
}

// withoutRunOn drops what a completion goes on to write after the function, unless the function needs it.
func (t *Task) withoutRunOn(items []item) []item {
	end := 1 + slices.IndexFunc(items, func(it item) bool { return it.isFunction && it.name == t.entryPoint })
	kept, before := slices.Clone(items[:end]), declaredBy(items[:end])
	rest := slices.DeleteFunc(items[end:], func(it item) bool { return !it.isMember && (it.name == "" || before[it.name] || t.testNames[it.name]) })
	needed := names{}.reach(slices.Concat(kept, rest), codeOf, t.roots...)
	for _, it := range rest {
		if needed[it.name] || it.isMember && !it.isFunction && depth(it.code) == 0 {
			kept = append(kept, it)
		}
	}
	return kept
}
