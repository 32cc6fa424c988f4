package policy

import (
	"encoding/json"
	"strings"

	"github.com/reprise/reprise/episodes/internal/models"
	"github.com/reprise/reprise/internal/fence"
)

// commandBlock is a fenced block of shell commands in a reply.
type commandBlock struct {
	command string
	closed  bool
}

// commandBlocks returns the blocks of a reply that are marked as shell code, with Unix line ends.
func commandBlocks(message string) (blocks []commandBlock) {
	for _, block := range fence.Blocks(message) {
		if block.IsShell() {
			command := strings.TrimSuffix(strings.ReplaceAll(block.Text, "\r\n", "\n"), "\n")
			blocks = append(blocks, commandBlock{command, block.Closed})
		}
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
			text = fence.Wrap("bash", arguments.Command)
		}
		said.Content = strings.TrimSpace(said.Content + "\n\n" + text)
		results = append(results, observation(call.Result))
	}
	seen.Content = strings.Join(results, "\n\n")
	return []models.Message{said, seen}
}
