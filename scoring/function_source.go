package scoring

import (
	"slices"
	"strings"
)

// source is what one quick pass tells of Python code, which need not compile. Strings and comments do not count.
type source struct {
	// uses holds every name, and each pair of names that a dot joins. "from a.b import c" also uses a.b,
	// b.c and "a.", and "import a as b" uses "a.". A name that follows no dot is there with the "(" or "."
	// after it as well.
	uses map[string]bool
	// assigned holds the targets of assignments at any depth, up to a subscript: "x", "x.y" or "x[".
	assigned map[string]bool
	// imported holds the names that imports bind, and global those that a global statement lists.
	imported, global []string
	// stateful holds the top-level functions and classes that have a global statement.
	stateful []string
	// defined gives a checksum, never 0, of what defines each top-level name, less docstrings, comments and spaces.
	defined map[string]uint64
	classes []string
	// imports holds the top-level import statements, and modules the packages that they name.
	imports []statement
	modules []string
	// extended holds the bases of classes, and their decorators.
	extended []string
}

// statement is a logical line. Its tokens are names and single marks; a string is the token `"`.
type statement struct {
	text   string
	tokens []string
	top    bool
	// start is where its text is in the code.
	start int
}

func isNameByte(b byte) bool {
	return b == '_' || b >= 0x80 || b|0x20 >= 'a' && b|0x20 <= 'z' || b >= '0' && b <= '9'
}

func isName(token string) bool { return token != "" && isNameByte(token[0]) }

// stringEnd returns the index after the string that starts at code[start].
func stringEnd(code string, start int) int {
	quote := code[start : start+1]
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(code[start:], triple) {
		quote = triple
	}
	for i := start + len(quote); i < len(code); i++ {
		switch {
		case code[i] == '\\':
			i++
		case code[i] == quote[0] && strings.HasPrefix(code[i:], quote):
			return i + len(quote)
		case code[i] == '\n' && len(quote) == 1:
			return i
		}
	}
	return len(code)
}

// eachStatement calls visit with each statement, whose tokens are valid only during the call. It leaves
// out numbers, and the commas between them, of which long tests mostly consist.
func eachStatement(code string, visit func(statement)) {
	var tokens []string
	start, end, depth, top := 0, 0, 0, true
	for i := 0; i <= len(code); {
		if i == len(code) || depth <= 0 && (code[i] == '\n' || code[i] == ';') {
			if len(tokens) > 0 {
				visit(statement{text: code[start:end], tokens: tokens, top: top, start: start})
			}
			tokens, depth, top = tokens[:0], 0, top || i == len(code) || code[i] == '\n'
			i++
			continue
		}
		b, next, token := code[i], i+1, code[i:i+1]
		switch {
		case b == '#':
			comment, _, _ := strings.Cut(code[i:], "\n")
			i += len(comment)
			continue
		case b == '\\':
			i = min(i+2, len(code))
			continue
		case b <= ' ':
			top = top && (len(tokens) > 0 || i > 0 && code[i-1] != '\n')
			i++
			continue
		case b == '"' || b == '\'':
			next, token = stringEnd(code, i), `"`
		case isNameByte(b):
			for next < len(code) && (isNameByte(code[next]) || b <= '9' && code[next] == '.') {
				next++
			}
			token = code[i:next]
		case b == '(' || b == '[' || b == '{':
			depth++
		case b == ')' || b == ']' || b == '}':
			depth--
		}
		if len(tokens) == 0 {
			start = i
		}
		if isNumber := b >= '0' && b <= '9'; len(tokens) == 0 || !isNumber && (b != ',' || tokens[len(tokens)-1] != ",") {
			tokens = append(tokens, token)
		}
		i, end = next, next
	}
}

func readSource(code string) *source {
	s := &source{uses: map[string]bool{}, assigned: map[string]bool{}, defined: map[string]uint64{}}
	var current, decorators []string
	eachStatement(code, func(line statement) {
		tokens := line.tokens
		if tokens[0] == "async" && len(tokens) > 1 {
			tokens = tokens[1:]
		}
		s.readUses(tokens)
		var names []string
		switch keyword := tokens[0]; {
		case len(tokens) < 2:
		case keyword == "import" || keyword == "from":
			s.readImport(line)
		case keyword == "global":
			s.global, s.stateful = append(s.global, namesAmong(tokens[1:])...), append(s.stateful, current...)
		case keyword == "@":
			decorators = append(decorators, tokens[1])
		case keyword == "class":
			header := tokens[2:max(slices.Index(tokens, ":"), 2)]
			s.classes, s.extended = append(s.classes, tokens[1]), slices.Concat(s.extended, decorators, namesAmong(header))
			fallthrough
		case keyword == "def":
			names, decorators = []string{tokens[1]}, nil
		default:
			names = s.readAssignment(tokens)
		}
		if line.top {
			current = names
		}
		for _, name := range current {
			if len(tokens) > 1 || tokens[0] != `"` {
				s.defined[name] = checksum(s.defined[name], line.text)
			}
		}
	})
	return s
}

func checksum(sum uint64, text string) uint64 {
	for i := range len(text) {
		if text[i] > ' ' {
			sum = sum*1099511628211 + uint64(text[i])
		}
	}
	return sum | 1<<63
}

func namesAmong(tokens []string) []string {
	return slices.DeleteFunc(slices.Clone(tokens), func(token string) bool { return !isName(token) })
}

func (s *source) readUses(tokens []string) {
	for i, token := range tokens {
		if !isName(token) {
			continue
		}
		s.uses[token] = true
		if i > 1 && tokens[i-1] == "." {
			s.uses[tokens[i-2]+"."+token] = true
		} else if i+1 < len(tokens) && (tokens[i+1] == "(" || tokens[i+1] == ".") {
			s.uses[token+tokens[i+1]] = true
		}
	}
}

func (s *source) readImport(line statement) {
	at := slices.Index(line.tokens, "import")
	if at < 0 {
		return
	}
	names, from := namesAmong(line.tokens[at+1:]), ""
	if at > 0 {
		from = line.tokens[at-1]
		s.uses[line.tokens[1]+"."] = true
	}
	for i, name := range names {
		switch {
		case name == "as" && i > 0:
			s.uses[names[i-1]+"."] = true
		case from != "":
			s.uses[from+"."+name] = true
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "as" })
	s.imported = append(s.imported, names...)
	if line.top && from != "__future__" {
		s.imports = append(s.imports, statement{text: line.text, tokens: names})
		for i, token := range line.tokens[:len(line.tokens)-1] {
			if i == 0 || at == 0 && token == "," {
				s.modules = append(s.modules, line.tokens[i+1])
			}
		}
	}
}

// readAssignment notes the targets of an assignment, and returns those that are plain names.
func (s *source) readAssignment(tokens []string) (names []string) {
	if tokens[0] == "assert" {
		return nil
	}
	var targets []string
	depth := 0
	for i, token := range tokens {
		switch {
		case strings.Contains("([{", token):
			if depth++; depth == 1 && len(targets) > 0 && isName(tokens[i-1]) {
				targets[len(targets)-1] += token
			}
		case strings.Contains(")]}", token):
			depth--
		case depth > 0:
		case token == ":" && len(targets) > 1:
			targets = nil // A statement follows on the line of its header.
		case isName(token) && i > 0 && tokens[i-1] == "." && len(targets) > 0:
			targets[len(targets)-1] += "." + token
		case isName(token) && (i != 2 || tokens[1] != ":"):
			targets = append(targets, token)
		case token == "=" && i > 0 && !strings.Contains("=!<>", tokens[i-1]) && (i+1 == len(tokens) || tokens[i+1] != "="):
			for _, target := range targets {
				s.assigned[target] = true
				if !strings.ContainsAny(target, ".[(") {
					names = append(names, target)
				}
			}
			targets = nil
		}
	}
	return names
}

func (s *source) defines(name string) bool { return s.defined[name] != 0 }

func (s *source) usesAny(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return s.uses[name] })
}

// lacks reports whether the code uses a name that it neither imports nor defines.
func (s *source) lacks(name string) bool {
	return s.uses[name] && !s.defines(name) && !slices.Contains(s.imported, name)
}
