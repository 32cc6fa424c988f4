package scoring

import (
	"regexp"
	"strings"

	"github.com/reprise/reprise/internal/fence"
)

// startsAsCode matches a body or a program, in which a fence can only be part of a string.
var startsAsCode = regexp.MustCompile(`\A(?:[ \t]*\r?\n)*(?:\t|  +(?:[^\sA-Z` + "`" + `]|\w+ *[=.(\[])|(?:def|class) \w+ *[(:]|import [\w., ]+\r?\n|from [\w.]+ import )`)

// extractCode returns the code of a completion. From a chat answer that is the last fenced block
// that defines the entry point, or else the first block.
func extractCode(completion, entryPoint string) string {
	completion = withoutReasoning(completion)
	if !strings.Contains(completion, "```") && !strings.Contains(completion, "~~~") {
		return completion
	}
	blocks := fence.Blocks(completion)
	for i := len(blocks) - 1; i >= 0 && entryPoint != ""; i-- {
		if defines(blocks[i].Text, entryPoint, true) {
			return blocks[i].Text
		}
	}
	if startsAsCode.MatchString(completion) {
		return beforeStrayFence(completion)
	}
	if len(blocks) > 0 && (blocks[0].Closed || blocks[0].Text != "") {
		return blocks[0].Text
	}
	return completion
}

// beforeStrayFence cuts code at a fence outside any string, which closes a block that the prompt opened.
func beforeStrayFence(code string) string {
	end := 0
	for line := range strings.Lines(code) {
		if before := code[:end]; strings.HasPrefix(line, "```") && !inString(before) {
			return before
		}
		end += len(line)
	}
	return code
}

// defines reports whether code defines the name, at the top level unless nested is set.
func defines(code, name string, nested bool) bool {
	if !strings.Contains(code, name) {
		return false
	}
	for line := range strings.Lines(code) {
		if nested {
			line = strings.TrimLeft(line, " \t")
		}
		for _, keyword := range []string{"def ", "async def ", "class "} {
			if rest, ok := strings.CutPrefix(line, keyword); ok {
				rest, named := strings.CutPrefix(strings.TrimLeft(rest, " "), name)
				if rest = strings.TrimLeft(rest, " "); named && rest != "" && strings.ContainsAny(rest[:1], "(:[") {
					return true
				}
			}
		}
	}
	return false
}

// isWhole reports whether code stands by itself, and is not the body of the prompt's function.
func isWhole(code, entryPoint string) bool {
	for line := range strings.Lines(code) {
		if text := strings.TrimSpace(line); text != "" && text[0] != '#' {
			return line[0] != ' ' && line[0] != '\t' && defines(code, entryPoint, false)
		}
	}
	return false
}
