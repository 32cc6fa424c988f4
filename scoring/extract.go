package scoring

import (
	"regexp"
	"strings"
)

var (
	fence = regexp.MustCompile("^([ \t]*)(`{3,}|~{3,})([^`]*)$")
	// startsAsCode matches a body or a program, in which a fence can only be part of a string.
	startsAsCode = regexp.MustCompile(`\A(?:[ \t]*\r?\n)*(?:\t|  +(?:[^\sA-Z` + "`" + `]|\w+ *[=.(\[])|(?:def|class) \w+ *[(:]|import [\w., ]+\r?\n|from [\w.]+ import )`)
)

// extractCode returns the code of a completion. From a chat answer that is the last fenced block
// that defines the entry point, or else the first block.
func extractCode(completion, entryPoint string) string {
	completion = withoutReasoning(completion)
	if !strings.Contains(completion, "```") && !strings.Contains(completion, "~~~") {
		return completion
	}
	blocks := fencedBlocks(completion)
	for i := len(blocks) - 1; i >= 0 && entryPoint != ""; i-- {
		if defines(blocks[i], entryPoint, true) {
			return blocks[i]
		}
	}
	if startsAsCode.MatchString(completion) {
		return beforeStrayFence(completion)
	}
	if len(blocks) > 0 {
		return blocks[0]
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

// fencedBlocks returns the contents of Markdown's fenced blocks, less their fences' indentation.
// The last may lack its closing fence, as when a reply was cut off.
func fencedBlocks(text string) (blocks []string) {
	var indent, opening string
	var block strings.Builder
	for line := range strings.Lines(text) {
		trimmed := strings.TrimRight(line, " \t\r\n")
		match := fence.FindStringSubmatch(trimmed)
		switch {
		case opening == "" && match != nil:
			indent, opening = match[1], match[2]
		case opening == "":
			// A fence may open at the end of a line of prose.
			if strings.HasSuffix(trimmed, "```python") {
				indent, opening = "", "```"
			}
		case match != nil && match[3] == "" && strings.HasPrefix(match[2], opening) && len(match[1]) < len(indent)+4:
			blocks, opening = append(blocks, block.String()), ""
			block.Reset()
		case strings.HasSuffix(trimmed, opening) && match == nil && !strings.Contains(trimmed, "#"): // It closes on a line of code.
			blocks, opening = append(blocks, block.String()+strings.TrimPrefix(strings.TrimSuffix(trimmed, opening), indent)), ""
			block.Reset()
		default:
			block.WriteString(strings.TrimPrefix(line, indent))
		}
	}
	if block.Len() > 0 {
		blocks = append(blocks, block.String())
	}
	return blocks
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
