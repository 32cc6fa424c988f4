package scoring

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/fence"
)

// startsAsCode matches a body or a program, in which a fence can only be part of a string.
var startsAsCode = regexp.MustCompile(`\A(?:[ \t]*\r?\n)*(?:\t|  +(?:[^\sA-Z` + "`" + `]|\w+ *[=.(\[])|(?:def|class) \w+ *[(:]|import [\w., ]+\r?\n|from [\w.]+ import )`)

var (
	// proseLine matches an unindented line that starts with two words and no keyword, or with Markdown, and so is no Python.
	proseLine = regexp.MustCompile(`(?m)^(?:[A-Z][a-z']*[,.!]? +(?:[a-z]+ +[a-z` + "`" + `]|[a-z]+[:.]\s)|[A-Z][a-z]+[:!]\s*$|\*\*|</?(?:answer|code|solution)>|\[/?PYTHON\])`)
	codeLine  = regexp.MustCompile(`(?m)^(?:(?:def|class) \w+ *[(:]|import \w|from [\w.]+ import |@\w|[\w, ]+ = |print\()`)
	inputCall = regexp.MustCompile(`\b(?:input\b|stdin\b|fileinput\b|open\(0|os\.read\()`)
	// ownInput matches what a demonstration does to feed a program.
	ownInput = regexp.MustCompile(`\bstdin *= *(?:io\.)?StringIO\(\s*["']|\bpatch\(|\bsubprocess\.\w+\(`)
)

// maxBlocks is how many of a reply's last blocks of Python are looked at.
const maxBlocks = 32

// wanted says what code a reply is to hold.
type wanted struct {
	// entryPoint is empty for a program that reads standard input. prefix is the code that the task gives.
	entryPoint, prefix string
	// sanitize drops the examples of use from a chat answer's code.
	sanitize bool
}

func wantedOf(function *datasets.Function) wanted {
	return wanted{entryPoint: function.EntryPoint, prefix: function.Prefix, sanitize: function.Sanitize}
}

// extract returns the code of a completion. From a chat answer that is the last fenced block that defines
// the entry point, or the last whole program, with what it needs of the other blocks; or else the first block.
func (w wanted) extract(completion string) string {
	completion = WithoutReasoning(completion)
	if !strings.Contains(completion, "```") && !strings.Contains(completion, "~~~") {
		return withoutProse(completion)
	}
	all := fence.Blocks(completion)
	var blocks []string
	for _, block := range all {
		if block.Language == "" || strings.HasPrefix(block.Language, "py") || w.hasEntryPoint(block.Text) {
			blocks = append(blocks, block.Text)
		}
	}
	blocks = blocks[max(0, len(blocks)-maxBlocks):]
	if rest := slices.DeleteFunc(slices.Clone(blocks), w.isOutline); len(rest) < len(blocks) {
		if slices.ContainsFunc(rest, w.hasEntryPoint) {
			blocks = rest
		} else if body := slices.IndexFunc(rest, isIndented); body >= 0 {
			return rest[body]
		}
	}
	for i := len(blocks) - 1; i >= 0; i-- {
		if !w.hasEntryPoint(blocks[i]) {
			continue
		}
		code := blocks[i]
		if isIndented(code) {
			return code
		}
		if code = w.withHelpers(blocks, i); w.sanitize {
			code = withoutExamples(code, w.entryPoint)
		}
		return code
	}
	if startsAsCode.MatchString(completion) {
		return beforeStrayFence(completion)
	}
	if w.entryPoint == "" {
		if program := w.finalProgram(blocks); program != "" {
			return program
		}
	}
	if len(all) > 0 && (all[0].Closed || all[0].Text != "") {
		return all[0].Text
	}
	return completion
}

func (w wanted) hasEntryPoint(block string) bool {
	return w.entryPoint != "" && defines(block, w.entryPoint, true)
}

// isOutline reports whether a block has the entry point's signature and no code for it, as when a reply quotes its task.
func (w wanted) isOutline(block string) bool {
	if !w.hasEntryPoint(block) {
		return false
	}
	inside, empty := false, true
	eachStatement(block, func(line statement) {
		first, last := line.tokens[0], line.tokens[len(line.tokens)-1]
		isHeader := (first == "def" || first == "class") && len(line.tokens) > 1
		inside = inside || isHeader && line.tokens[1] == w.entryPoint || first == "async"
		if inside && (!isHeader || last != ":") && last != "pass" && last != "." && last != "..." && (len(line.tokens) > 1 || isName(first)) {
			empty = false
		}
	})
	return inside && empty
}

// isExcerpt reports whether a block is a small part of an earlier one, quoted to explain it.
func isExcerpt(block string, earlier []string) bool {
	words := strings.Join(strings.Fields(block), " ")
	return readsInput(block) && slices.ContainsFunc(earlier, func(other string) bool {
		return 2*len(block) < len(other) && strings.Contains(strings.Join(strings.Fields(other), " "), words)
	})
}

// finalProgram returns the last block that reads input and prints, or else the last that prints.
func (w wanted) finalProgram(blocks []string) (printing string) {
	for i := range slices.Backward(blocks) {
		code := w.withHelpers(blocks, i)
		if !strings.Contains(code, "print") && !strings.Contains(code, "write") || isIndented(code) || isExcerpt(blocks[i], blocks[:i]) {
			continue
		}
		if readsInput(code) && !ownInput.MatchString(code) && !strings.HasPrefix(code, "$ ") && !strings.HasPrefix(code, ">>> ") {
			return code
		}
		printing = cmp.Or(printing, code)
	}
	return printing
}

func readsInput(code string) bool { return inputCall.MatchString(code) }

// withoutProse returns the code of an unfenced reply that opens with prose, up to the prose that follows it.
func withoutProse(reply string) string {
	if opening := proseLine.FindStringIndex(strings.TrimLeft(reply[:min(len(reply), 200)], "\r\n")); opening == nil || opening[0] > 0 {
		return reply
	}
	start := codeLine.FindStringIndex(reply)
	if start == nil {
		return reply
	}
	code := reply[start[0]:]
	for _, end := range proseLine.FindAllStringIndex(code, maxBlocks) {
		if !inString(code[:end[0]]) {
			return code[:end[0]]
		}
	}
	return code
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

// isIndented reports whether the first statement of code is.
func isIndented(code string) bool {
	for line := range strings.Lines(code) {
		if text := strings.TrimSpace(line); text != "" && text[0] != '#' {
			return line[0] == ' ' || line[0] == '\t'
		}
	}
	return false
}

// isWhole reports whether code stands by itself, and is not the body of the prompt's function.
func isWhole(code, entryPoint string) bool {
	return !isIndented(code) && defines(code, entryPoint, false)
}
