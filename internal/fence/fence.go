// Package fence reads and writes Markdown's fenced code blocks, as models use them in their replies.
package fence

import (
	"regexp"
	"strings"
)

// Block is one fenced block of a text.
type Block struct {
	// Language is what follows the opening fence, in lower case.
	Language string
	// Text is the block's lines with their line ends, less the indentation of the opening fence.
	Text string
	// Closed is false for a last block that has no closing fence, as when a reply was cut off.
	Closed bool
}

// IsShell reports whether the block is marked as shell commands.
func (b Block) IsShell() bool {
	return b.Language == "bash" || b.Language == "sh" || b.Language == "shell"
}

// fenceLine matches a line that is a fence: its indentation, its marks, and its language.
var fenceLine = regexp.MustCompile("^([ \t]*)(`{3,}|~{3,})([^`]*)$")

// afterClosing matches a closing fence with the tags or the sentence that follow it on its line.
var afterClosing = regexp.MustCompile("(```)(?: *<[^<>]+>)+$|^([ \t]*`{3,}) *[A-Z][a-z']*[ ,.!].*")

// Blocks returns the fenced blocks of a text. It departs from CommonMark where models do: a Python block
// may open at the end of a line of prose, and a block may close at the end of its last line of code, or before more text.
// Within a shell block, no fence counts inside a here-document, and elsewhere one that names a language opens
// a nested block, as when a command writes a Markdown file.
func Blocks(text string) []Block {
	var blocks []Block
	documents := hereDocuments{text: text}
	for text != "" {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		line = strings.TrimRight(line, " \t\r")
		indent, marks, language := parse(line)
		if marks == "" && strings.HasSuffix(line, "```python") {
			marks, language = "```", "python"
		}
		if marks != "" {
			block := Block{Language: language}
			text = block.read(text, indent, marks, &documents)
			blocks = append(blocks, block)
		}
	}
	return blocks
}

// parse splits a fence into its parts, which are empty for any other line.
func parse(line string) (indent, marks, language string) {
	if !strings.Contains(line, "```") && !strings.Contains(line, "~~~") {
		return "", "", ""
	}
	if match := fenceLine.FindStringSubmatch(line); match != nil {
		return match[1], match[2], strings.ToLower(strings.TrimSpace(match[3]))
	}
	return "", "", ""
}

// read fills in a block from the text after its opening fence, and returns what follows the block.
func (b *Block) read(text, indent, opening string, documents *hereDocuments) (rest string) {
	var body strings.Builder
	depth := 1
	for line := range strings.Lines(text) {
		text = text[len(line):]
		trimmed := strings.TrimRight(line, " \t\r\n")
		if documents.holds(trimmed) {
			body.WriteString(strings.TrimPrefix(line, indent))
			continue
		}
		if depth == 1 && strings.Contains(trimmed, "```") {
			trimmed = afterClosing.ReplaceAllString(trimmed, "$1$2")
		}
		ownIndent, marks, language := parse(trimmed)
		isFence := strings.HasPrefix(marks, opening) && (b.IsShell() || len(ownIndent) < len(indent)+4)
		switch {
		case isFence && language != "" && b.IsShell():
			depth++
		case isFence && language == "":
			if depth--; depth == 0 {
				line = ""
			}
		case marks != "" || depth > 1 || !strings.HasSuffix(trimmed, opening):
		case strings.Contains(trimmed, "#"), b.IsShell() && strings.Contains(body.String(), "<<"):
			// The marks are part of a comment, or of a here-document.
		default:
			line, depth = strings.TrimSuffix(trimmed, opening), 0
		}
		body.WriteString(strings.TrimPrefix(line, indent))
		if depth == 0 {
			break
		}
		if b.IsShell() {
			documents.open(trimmed, len(text))
		}
	}
	b.Text, b.Closed = body.String(), depth == 0
	return text
}

// Wrap puts text in a block whose fence is longer than any run of backticks in the text.
func Wrap(language, text string) string {
	marks := "```"
	for strings.Contains(text, marks) {
		marks += "`"
	}
	return marks + language + "\n" + text + "\n" + marks
}
