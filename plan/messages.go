package plan

import (
	"fmt"
	"strconv"
	"strings"
)

// namedTasks is how many tasks a warning names.
const namedTasks = 3

// taskMessages gathers what is said of tasks, so that the same thing is said once. The zero value is empty.
type taskMessages struct {
	// texts are in the order in which they were first added. Each follows the words `task "ID"`, unless it has no tasks.
	texts []string
	tasks map[string][]string
	seen  map[[2]string]bool
}

// add notes a text of a task, or of none if id is empty.
func (m *taskMessages) add(text, id string) {
	if m.seen == nil {
		m.tasks, m.seen = map[string][]string{}, map[[2]string]bool{}
	}
	if _, known := m.tasks[text]; !known {
		m.texts, m.tasks[text] = append(m.texts, text), nil
	}
	if id != "" && !m.seen[[2]string{text, id}] {
		m.seen[[2]string{text, id}], m.tasks[text] = true, append(m.tasks[text], strconv.Quote(id))
	}
}

// addSentence is add for a whole message that came of looking at a task, and that may begin with its name.
func (m *taskMessages) addSentence(sentence, id string) {
	text, named := strings.CutPrefix(sentence, fmt.Sprintf("task %q ", id))
	if !named {
		id = ""
	}
	m.add(text, id)
}

// lines returns each text once, with the count of its tasks and up to most of their names.
func (m *taskMessages) lines(most int) (lines []string) {
	for _, text := range m.texts {
		switch ids := m.tasks[text]; {
		case len(ids) == 1:
			text = fmt.Sprintf("task %s %s", ids[0], text)
		case len(ids) > most:
			text = fmt.Sprintf("each of %d tasks (%s and %d more) %s", len(ids), strings.Join(ids[:most], ", "), len(ids)-most, text)
		case len(ids) > 1:
			text = fmt.Sprintf("each of %d tasks (%s) %s", len(ids), strings.Join(ids, ", "), text)
		}
		lines = append(lines, text)
	}
	return lines
}

func countTasks(n int) string {
	if n == 1 {
		return "1 task"
	}
	return fmt.Sprintf("%d tasks", n)
}
