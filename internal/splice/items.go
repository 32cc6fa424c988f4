package splice

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// item is one declaration or statement at the top level of a file, or of the class that holds the function.
type item struct {
	// text has the comments that lead up to the item. code is the item without comments and the contents of literals.
	text, code string
	// name is what the item declares, if anything.
	name                           string
	isFunction, isImport, isMember bool
}

var (
	word = re(`[\pL_][\pL\pN_]*`)
	// continues matches the start of a line that belongs to the item above it.
	continues = re(`^(?:[.)\]}{?:&|+]|(?:else|elif|elseif|elsif|catch|finally|except|rescue|end|fi|done|esac|do|then)\b)`)
	// statement matches what looks like a C function's declaration, and is none.
	statement  = re(`^(?:return|else|throw|new|assert|co_return)\b`)
	typeStart  = re(`^(?:@\w+\s+)*(?:(?:public|internal|final|abstract|sealed|static|partial)\s+)*(?:class|struct|enum|interface|record)\s`)
	publicType = re(`(?m)^\s*public\s+((?:\w+\s+)*(?:class|enum|interface|record)\s)`)
	nestedType = re(`^(?:\w+\s+)*static\s`)
)

// mask returns a text of the same length, with spaces for comments, and a quote and spaces for each literal.
func (s *Syntax) mask(text string) string {
	masked := []byte(text)
	for _, match := range s.opaque.FindAllStringSubmatchIndex(text, -1) {
		start, isComment := match[0], match[2] >= 0
		if len(match) > 4 && match[4] >= 0 {
			start = match[5]
		}
		for i := start; i < match[1]; i++ {
			masked[i] = ' '
		}
		if !isComment {
			masked[start] = '"'
		}
	}
	return string(masked)
}

// depth returns how many braces are open at the end of masked code.
func depth(code string) int { return strings.Count(code, "{") - strings.Count(code, "}") }

// split returns the items of a text, up to the first brace that closes nothing.
func (s *Syntax) split(text string) (items []item) {
	masked := strings.TrimRight(s.mask(text), " \t\r\n")
	for masked != "" {
		start := len(masked) - len(strings.TrimLeft(masked, " \t\r\n"))
		length, isLast := s.itemLength(masked[start:])
		if length > 0 {
			items = append(items, s.describe(text[:start+length], strings.TrimSpace(masked[:start+length])))
		}
		if isLast {
			break
		}
		text, masked = text[start+length:], masked[start+length:]
	}
	return items
}

// itemLength returns the length of the item with which masked code starts, and whether a stray brace follows it.
func (s *Syntax) itemLength(code string) (length int, isLast bool) {
	isDirective := code[0] == '#' && !strings.HasPrefix(code, "#[")
	open, lineStart := 0, 0
	for i := range len(code) {
		switch c := code[i]; {
		case c == '\n':
			line := strings.TrimSpace(code[lineStart:i])
			lineStart = i + 1
			if line != "" && (isDirective && !strings.HasSuffix(line, `\`) || open == 0 && s.endsItem(line, code[i:])) {
				return i, false
			}
		case s.layout == indentation || isDirective:
		case c == '{' || c == '(' || c == '[':
			open++
		case c == '}' && open == 0:
			return i, true
		case c == '}' || c == ')' || c == ']':
			open = max(open-1, 0)
			if s.layout == semicolons && c == '}' && open == 0 && strings.IndexAny(firstByte(code[i+1:]), ";,.") != 0 {
				return i + 1, false
			}
		case c == ';' && s.layout == semicolons && open == 0:
			return i + 1, false
		}
	}
	return len(code), false
}

// firstByte returns the first byte of a text that is not white space, if it has one.
func firstByte(text string) string {
	text = strings.TrimLeft(text, " \t\r\n")
	return text[:min(1, len(text))]
}

// endsItem reports whether a line, outside any brackets, is the last of its item. rest starts with its line end.
func (s *Syntax) endsItem(line, rest string) bool {
	next := strings.TrimLeft(rest, " \t\r\n")
	if s.layout == semicolons || line[0] == '@' || continues.MatchString(next[:min(len(next), 10)]) {
		return false
	}
	if rest[len(rest)-len(next)-1] != '\n' { // The next line is indented.
		return s.layout == lines && strings.ContainsAny(line[len(line)-1:], ";}")
	}
	return !strings.ContainsAny(line[len(line)-1:], `=,\`)
}

func (s *Syntax) describe(text, code string) item {
	it, head := item{text: text, code: code}, code[:min(len(code), 1000)]
	if it.isImport = s.imports != nil && s.imports.MatchString(head); it.isImport || statement.MatchString(head) {
		return it
	}
	it.name = firstGroup(s.function, head)
	// Go calls init by itself, and a record's components look like parameters.
	it.isFunction = it.name != "" && !strings.HasPrefix(head, "func init(") && !typeStart.MatchString(head)
	if !it.isFunction {
		it.name = firstGroup(s.other, head)
	}
	return it
}

func firstGroup(pattern *regexp.Regexp, text string) string {
	if match := pattern.FindStringSubmatch(text); match != nil {
		return cmp.Or(match[1:]...)
	}
	return ""
}

// defines reports whether one of the items is the function with its body, and not only its signature.
func (s *Syntax) defines(items []item, name string) bool {
	return slices.ContainsFunc(items, func(it item) bool {
		return it.isFunction && it.name == name && (s.layout == indentation || strings.Contains(it.code, "{") || strings.Contains(it.code, "=>"))
	})
}

// body returns the text of an item up to its first opening brace, and the items that follow the brace.
func (s *Syntax) body(it item) (header string, inside []item) {
	open := strings.IndexByte(s.mask(it.text), '{') + 1
	if open == 0 {
		return it.text, nil
	}
	return it.text[:open], s.split(it.text[open:])
}

// file is a text's items. Where functions are members, those of the class that has the entry point stand in its place.
type file struct {
	items []item
	class string
}

// parse reads a text. Without an entry point, it takes the last class for the one that has it.
func (s *Syntax) parse(text, entryPoint string) (f file) {
	if !s.classes {
		return file{items: s.split(text)}
	}
	var outer []item
	for _, it := range s.split(text) {
		if strings.HasPrefix(it.code, "namespace ") {
			_, inside := s.body(it)
			outer = append(outer, inside...)
		} else {
			outer = append(outer, it)
		}
	}
	for i, it := range outer {
		if !typeStart.MatchString(it.code) || s.Name == "Java" && nestedType.MatchString(it.code) {
			it.isMember = !it.isImport
		} else if _, members := s.body(it); f.class == "" && (s.defines(members, entryPoint) || entryPoint == "" && i == len(outer)-1) {
			f.class = it.name
			for _, member := range members {
				member.isMember = true
				f.items = append(f.items, member)
			}
			continue
		} else { // Only the class that gives the file its name may be public.
			it.text = publicType.ReplaceAllString(it.text, "\n$1")
		}
		f.items = append(f.items, it)
	}
	return f
}
