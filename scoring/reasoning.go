package scoring

import (
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/fence"
)

// reasoningTag matches the tags that models put around their reasoning. The first group is set for
// one that closes it.
var reasoningTag = regexp.MustCompile(
	`(</(?:seed:)?(?:think|thinking|thought|reasoning)>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|END_THINKING\|>|<channel\|>|<\|channel\|>final<\|message\|>)|` +
		`<(?:seed:)?(?:think|thinking|thought|reasoning)>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|START_THINKING\|>|<\|channel>thought|<\|channel\|>analysis<\|message\|>`)

// tagWords has a part of each of those tags. Most replies have none, and they are far quicker to look for.
var tagWords = []string{"think>", "think▷", "thinking>", "thought", "reasoning>", "THINK", "channel"}

// answerSpan returns the part of a reply that follows the model's reasoning. It starts at 0 if no
// reasoning was closed, and ends before any that was opened and never closed.
//
// A chat template may open the reasoning itself, so a closing tag counts without an opening one.
// A tag that is only mentioned, as in code that parses such tags, does not.
func answerSpan(reply string) (start, end int) {
	end = len(reply)
	if !slices.ContainsFunc(tagWords, func(word string) bool { return strings.Contains(reply, word) }) {
		return 0, end
	}
	for _, match := range reasoningTag.FindAllStringSubmatchIndex(reply, -1) {
		closes, reasoning := match[2] >= 0, end < len(reply)
		switch before, after := reply[start:match[0]], reply[match[1]:]; {
		case closes && (reasoning || endsReasoning(before, after)):
			start, end = match[1], len(reply)
		case !closes && !reasoning && opensReasoning(before):
			end = match[0]
		}
	}
	return start, end
}

// opensReasoning reports whether an opening tag starts the reply, or a line or a sentence of its prose.
func opensReasoning(before string) bool {
	before = strings.TrimRight(before, " \t")
	return strings.TrimSpace(before) == "" || strings.ContainsAny(before[len(before)-1:], "\n.:!?>") && !inCode(before) && !quoted(before)
}

// endsReasoning reports whether a closing tag without an opening one has a line to itself, or else
// is in prose and not part of a sentence about tags.
func endsReasoning(before, after string) bool {
	line := before[strings.LastIndexByte(before, '\n')+1:]
	rest, _, _ := strings.Cut(after, "\n")
	if strings.TrimSpace(line+rest) == "" {
		return !inCode(before) || !inString(before)
	}
	return !inCode(before) && !quoted(before) && !reasoningTag.MatchString(line) && !tagNoun.MatchString(rest)
}

// tagNoun matches what follows a tag that is being talked about.
var tagNoun = regexp.MustCompile(`^ (?:tag|token|block|marker|delimiter)s?\b`)

// inCode reports whether what follows a text is part of a program or of a fenced block.
func inCode(before string) bool {
	blocks := fence.Blocks(before)
	return len(blocks) > 0 && !blocks[len(blocks)-1].Closed || startsAsCode.MatchString(before)
}

// quoted reports whether a text's last line ends inside quotes or backticks, or is a comment.
func quoted(before string) bool {
	line := before[strings.LastIndexByte(before, '\n')+1:]
	return strings.Count(line, "`")%2 == 1 || strings.Count(line, `"`)%2 == 1 || strings.HasSuffix(line, "'") || strings.HasPrefix(line, "# ")
}

// inString reports whether code ends inside a string of several lines.
func inString(code string) bool {
	return strings.Count(code, `"""`)%2+strings.Count(code, "'''")%2 > 0
}

// WithoutReasoning returns what a reply gives as its answer.
func WithoutReasoning(reply string) string {
	start, end := answerSpan(reply)
	return reply[start:end]
}

// DropUnfinished returns a reply without any reasoning that it never left.
func DropUnfinished(reply string) string {
	_, end := answerSpan(reply)
	return reply[:end]
}
