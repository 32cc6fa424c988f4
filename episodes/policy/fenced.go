package policy

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"unicode"

	"github.com/reprise/reprise/episodes/internal/models"
	"github.com/reprise/reprise/internal/fence"
	"github.com/reprise/reprise/scoring"
)

// toolLanguage marks a block that holds a tool's name, and then its arguments as JSON.
const toolLanguage = "tool"

const toolBlockPrompt = "\n\nTo call one of the tools below, write one block like this, with the tool's name " +
	"and then its arguments as a JSON object, and stop:\n\n```" + toolLanguage + "\nNAME {\"argument\": \"value\"}\n```\n"

// describeToolBlocks returns what a model without tool calls is told of the tools that no command can stand for.
func describeToolBlocks(tools []Tool) (text string) {
	for _, tool := range Definitions(slices.DeleteFunc(slices.Clone(tools), func(tool Tool) bool { return tool.Schema == nil })) {
		text = cmp.Or(text, toolBlockPrompt) + "\n" + string(encode(tool))
	}
	return text
}

// blockReader finds the calls in the replies of a model that writes them as fenced blocks.
type blockReader struct {
	// toolBlocks says that the model has been told of toolLanguage. With noShell, shell code is only text.
	toolBlocks, noShell bool
}

func newBlockReader(tools []Tool) blockReader {
	return blockReader{toolBlocks: describeToolBlocks(tools) != "", noShell: !hasShell(tools)}
}

// blocks returns a call for each block of a reply that is marked as shell code or as a tool's call, with Unix line
// ends. Those in the model's reasoning are drafts, and are left out.
func (r blockReader) blocks(message string) (calls []Call) {
	for _, block := range fence.Blocks(scoring.WithoutReasoning(message)) {
		text := strings.TrimSuffix(strings.ReplaceAll(block.Text, "\r\n", "\n"), "\n")
		if block.IsShell() && !r.noShell {
			calls = append(calls, bashCall("", text))
		} else if r.toolBlocks && block.Language == toolLanguage {
			calls = append(calls, toolCall(strings.TrimSpace(text)))
		}
	}
	return calls
}

// toolCall reads the text of a toolLanguage block. It also takes the form that models know from their APIs.
func toolCall(text string) Call {
	var whole struct {
		Name      string
		Arguments json.RawMessage
	}
	if json.Unmarshal([]byte(text), &whole) == nil && whole.Name != "" {
		text = whole.Name + " " + string(whole.Arguments)
	}
	end := strings.IndexFunc(text+" ", func(r rune) bool { return unicode.IsSpace(r) || r == '{' })
	return Call{Tool: withoutSolve(cmp.Or(text[:end], "unnamed")), Arguments: cmp.Or(strings.TrimSpace(text[end:]), "{}")}
}

// calls returns the call for a finished reply's first block. Later ones were written without its output.
func (r blockReader) calls(turn *Turn, number int) []Call {
	calls := r.blocks(turn.Message)
	if len(calls) == 0 || turn.CutOff() {
		return nil
	}
	calls[0].ID = callID(number, 0)
	return calls[:1]
}

// messages tells a turn and its results without tool calls. It may be another policy's turn.
func (r blockReader) messages(turn *Turn) []models.Message {
	said, seen := assistant(turn), models.Message{Role: "user"}
	if own := r.calls(turn, 0); len(own) == 1 && len(turn.Calls) == 1 && own[0].Arguments == turn.Calls[0].Arguments {
		seen.Content, seen.Images = turn.Calls[0].Result.Text(), images(turn.Calls[0].Result)
		if len(r.blocks(turn.Message)) > 1 {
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
		} else if r.toolBlocks {
			text = fence.Wrap(toolLanguage, text)
		}
		said.Content = strings.TrimSpace(said.Content + "\n\n" + text)
		results, seen.Images = append(results, call.Result.Text()), append(seen.Images, images(call.Result)...)
	}
	seen.Content = strings.Join(results, "\n\n")
	return []models.Message{said, seen}
}
