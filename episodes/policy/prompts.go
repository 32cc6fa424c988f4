package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/internal/models"
)

const (
	alonePrompt = "You work on a task in a Linux sandbox, alone: nobody will answer a question. "
	shellPrompt = "The shell keeps its directory and variables between commands, and commands get no input. "

	callPrompt = "Act by calling the tools. A reply without a tool call ends your work, so send one only when the task is done."

	commandBlockPrompt = "To run a command, put it in one fenced block, like this:\n\n```bash\nls -l\n```\n\n" +
		"Then stop, and you will be shown its output. "
	lastBlockPrompt = "A reply without such a block ends your work, so send one only when the task is done."
)

// systemPrompt returns the system message that takes the place of the task's own, or "". given is the run's.
// Ours is only for a shell task that has none: any other task says itself what its tools are for.
func systemPrompt(brief *Brief, given string, fenced bool) string {
	var own []string
	for _, m := range brief.Task.Messages {
		if m.Role == "system" {
			own = append(own, m.Content)
		}
	}
	ours := hasShell(brief.Tools) && !brief.HasUser && own == nil
	switch {
	case !fenced && ours:
		return cmp.Or(given, alonePrompt+shellPrompt+callPrompt)
	case !fenced:
		return given
	case given == "" && ours:
		given = alonePrompt + shellPrompt + commandBlockPrompt + lastBlockPrompt
	case given == "" && hasShell(brief.Tools):
		given = strings.Join(append(own, shellPrompt+commandBlockPrompt), "\n\n")
	case given == "":
		given = strings.Join(own, "\n\n")
	}
	return strings.TrimSpace(given + describeToolBlocks(brief.Tools))
}

func hasShell(tools []Tool) bool {
	return slices.ContainsFunc(tools, func(tool Tool) bool { return tool.Name == Bash && tool.Schema == nil })
}

// textParameters returns the JSON schema of arguments that are all required strings.
func textParameters(names []string) json.RawMessage {
	properties := make([]string, len(names))
	for i, name := range names {
		properties[i] = fmt.Sprintf(`%q:{"type":"string"}`, name)
	}
	// Models write arguments in the order of the schema, which a map would not keep.
	return fmt.Appendf(nil, `{"type":"object","properties":{%s},"required":%s}`, strings.Join(properties, ","), encode(names))
}

// opening returns a task's messages and its prompt. A system message, if one is given, replaces the task's own.
func opening(system string, before []datasets.Message, prompt string) (messages []models.Message) {
	if system != "" {
		messages = append(messages, models.Message{Role: "system", Content: system})
	}
	for _, m := range before {
		if m.Role != "system" || system == "" {
			messages = append(messages, models.Message{Role: m.Role, Content: m.Content})
		}
	}
	return append(messages, models.Message{Role: "user", Content: prompt})
}

var placeholder = regexp.MustCompile(`\{\{ *[A-Za-z_][A-Za-z0-9_]* *\}\}`)

// userPrompt fills in the template. What is put in is not searched for placeholders again.
func userPrompt(task *datasets.Task, template string) (string, error) {
	var row map[string]json.RawMessage
	_ = json.Unmarshal(task.Row, &row) // A task folder has no row, and so no fields.
	var err error
	prompt := placeholder.ReplaceAllStringFunc(template, func(match string) string {
		name := strings.Trim(match, "{} ")
		value, found := row[name]
		var text string
		switch {
		case name == "prompt":
			return task.Prompt
		case name == "task_id":
			return task.ID
		case !found:
			err = fmt.Errorf("the prompt template has %s, but task %q has no such field", match, task.ID)
		case json.Unmarshal(value, &text) != nil:
			return string(value)
		}
		return text
	})
	return prompt, err
}

// TemplateFields returns the values, other than its prompt and id, that a prompt template takes from a task.
func TemplateFields(task *datasets.Task, template string) string {
	fields, _ := userPrompt(&datasets.Task{Row: task.Row}, strings.Join(placeholder.FindAllString(template, -1), "\x00")+"\x00")
	return strings.Trim(fields, "\x00")
}
