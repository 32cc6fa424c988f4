package policy

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes/internal/models"
)

// commandBlock is a fenced block of shell commands in a reply.
type commandBlock struct {
	command string
	closed  bool
}

// commandBlocks returns the blocks that are marked as shell code. Inside one, a fence that names a
// language opens a nested block, as when a command writes a Markdown file.
func commandBlocks(message string) []commandBlock {
	var blocks []commandBlock
	var body []string
	var depth, width int
	var indent string
	var shell bool
	finish := func() {
		if shell {
			blocks = append(blocks, commandBlock{strings.Join(body, "\n"), depth == 0})
		}
	}
	for line := range strings.Lines(message) {
		line = strings.TrimRight(line, "\r\n")
		bare := strings.TrimLeft(line, " \t")
		info := strings.TrimLeft(bare, "`")
		ticks := len(bare) - len(info)
		info = strings.ToLower(strings.TrimSpace(info))
		switch isFence := ticks >= 3 && !strings.Contains(info, "`"); {
		case depth == 0:
			if isFence {
				depth, width, body, indent = 1, ticks, nil, line[:len(line)-len(bare)]
				shell = slices.Contains([]string{"bash", "sh", "shell"}, info)
			}
			continue
		case isFence && ticks >= width && info != "":
			depth++
		case isFence && ticks >= width:
			if depth--; depth == 0 {
				finish()
				continue
			}
		}
		body = append(body, strings.TrimPrefix(line, indent))
	}
	if depth > 0 {
		finish()
	}
	return blocks
}

// cutOff reports whether the token limit fell inside the block, so that it is not what was meant.
func (b commandBlock) cutOff(turn *Turn) bool { return !b.closed && turn.CutOff() }

// fencedCalls returns the call for a reply's first block. Later ones were written without its output.
func fencedCalls(turn *Turn, number int) []Call {
	blocks := commandBlocks(turn.Message)
	switch {
	case len(blocks) == 0:
		return nil
	case blocks[0].cutOff(turn):
		return []Call{{ID: callID(number, 0), Tool: Bash, Arguments: "{}"}}
	}
	return []Call{bashCall(callID(number, 0), blocks[0].command)}
}

// fencedMessages tells a turn and its results without tool calls. It may be another policy's turn.
func fencedMessages(turn *Turn) []models.Message {
	said, seen := assistant(turn), models.Message{Role: "user"}
	if own := fencedCalls(turn, 0); len(own) == 1 && len(turn.Calls) == 1 && own[0].Arguments == turn.Calls[0].Arguments {
		seen.Content = observation(turn.Calls[0].Result)
		if blocks := commandBlocks(turn.Message); blocks[0].cutOff(turn) {
			seen.Content = "[Your reply reached its length limit inside the block, so nothing was run.]"
		} else if len(blocks) > 1 {
			seen.Content += "\n[Only the first block was run.]"
		}
		return []models.Message{said, seen}
	}
	var results []string
	for _, call := range turn.Calls {
		var arguments struct{ Command string }
		text := call.Tool + " " + call.Arguments
		if call.Tool == Bash && json.Unmarshal([]byte(call.Arguments), &arguments) == nil {
			text = fence("bash", arguments.Command)
		}
		said.Content = strings.TrimSpace(said.Content + "\n\n" + text)
		results = append(results, observation(call.Result))
	}
	seen.Content = strings.Join(results, "\n\n")
	return []models.Message{said, seen}
}

// fence puts text in a block whose fence is longer than any in the text.
func fence(language, text string) string {
	ticks := "```"
	for strings.Contains(text, ticks) {
		ticks += "`"
	}
	return ticks + language + "\n" + text + "\n" + ticks
}
