package agents

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// launchPlaceholders are those that Launch fills in.
var launchPlaceholders = []string{"prompt", "prompt_file", "model", "url", "key", "files", "home", "mcp_json", "mcp_toml", "mcp_opencode"}

var placeholderPattern = regexp.MustCompile(`\\?\{\{ *([\w-]+) *\}\}`)

// placeholder is a {{name}} in a text. One that is escaped with a backslash stands for itself.
type placeholder struct {
	name       string
	start, end int
	escaped    bool
}

func findPlaceholders(text string) (found []placeholder) {
	for _, at := range placeholderPattern.FindAllStringSubmatchIndex(text, -1) {
		found = append(found, placeholder{name: text[at[2]:at[3]], start: at[0], end: at[1], escaped: text[at[0]] == '\\'})
	}
	return found
}

func placeholdersIn(text string) (names []string) {
	for _, found := range findPlaceholders(text) {
		if !found.escaped {
			names = append(names, found.name)
		}
	}
	return names
}

// replacePlaceholders makes one pass, so that it never looks into a value.
func replacePlaceholders(text string, value func(placeholder) string) string {
	var out strings.Builder
	done := 0
	for _, found := range findPlaceholders(text) {
		out.WriteString(text[done:found.start])
		if found.escaped {
			out.WriteString(text[found.start+1 : found.end])
		} else {
			out.WriteString(value(found))
		}
		done = found.end
	}
	return out.String() + text[done:]
}

// fill replaces placeholders by their values. In a text that is structured, as JSON, TOML or YAML,
// a value between double quotes is escaped.
func fill(text string, values map[string]string, structured bool) string {
	return replacePlaceholders(text, func(found placeholder) string {
		if !structured || !endsInString(text[:found.start]) {
			return values[found.name]
		}
		quoted := quote(values[found.name])
		return quoted[1 : len(quoted)-1]
	})
}

// endsInString reports whether the last line of a text leaves a double quote open.
func endsInString(text string) (open bool) {
	line := text[strings.LastIndexByte(text, '\n')+1:]
	for i := 0; i < len(line); i++ {
		switch line[i] {
		case '\\':
			i++
		case '"':
			open = !open
		}
	}
	return open
}

// quote returns a string literal that JSON, TOML and YAML all read as text.
func quote(text string) string {
	literal, _ := json.Marshal(text) // A string always has one.
	return strings.ReplaceAll(string(literal), "\x7f", `\u007f`)
}

// shellCommand returns the arguments that run a script with sh. The values are arguments of their
// own, which the script refers to, so the shell never parses them, however a placeholder is quoted.
func shellCommand(script string, values map[string]string) ([]string, error) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return nil, fmt.Errorf("the script is not valid at its line %w", err)
	}
	var names []string
	body := replacePlaceholders(script, func(found placeholder) string {
		if !slices.Contains(names, found.name) {
			names = append(names, found.name)
		}
		// This form is one word outside double quotes, inside them and in a here-document.
		reference := fmt.Sprintf(`${reprise_%s+"$reprise_%[1]s"}`, found.name)
		switch quotingAt(file, found.start) {
		case singleQuotes:
			return "'" + reference + "'"
		case literalDocument:
			err = errors.New("a placeholder cannot be in a here-document whose delimiter is quoted; write the file with config")
		}
		return reference
	})
	var prelude string
	arguments := []string{"sh"}
	for i, name := range names {
		prelude += fmt.Sprintf("reprise_%s=${%d}; ", name, i+1)
		arguments = append(arguments, values[name])
	}
	return append([]string{"/bin/sh", "-c", prelude + "set --; " + body}, arguments...), err
}

// The places of a script in which the shell expands no variable.
const (
	singleQuotes = iota + 1
	literalDocument
)

func quotingAt(file *syntax.File, offset int) (quoting int) {
	holds := func(node syntax.Node) bool {
		return int(node.Pos().Offset()) <= offset && offset < int(node.End().Offset())
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.SglQuoted:
			if holds(node) {
				quoting = singleQuotes
			}
		case *syntax.Redirect:
			if delimiter := node.Word.Lit(); node.Hdoc != nil && holds(node.Hdoc) && (delimiter == "" || strings.Contains(delimiter, `\`)) {
				quoting = literalDocument
			}
		}
		return true
	})
	return quoting
}
