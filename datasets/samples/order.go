package samples

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/reprise/reprise/datasets"
)

// probes is how many lists of completions checkOrder looks at.
const probes = 50

// stray is the first completion of a list, which does not quote its task.
type stray struct {
	task, text string
	line       int
	// quoted is the first task that it does quote, mark is that one's, and uses counts the tasks that have the mark.
	quoted, mark string
	uses         int
}

// markOf returns the part of a task's prompt that a completion may start with.
func markOf(task *datasets.Task) string {
	mark, _, _ := strings.Cut(strings.TrimSpace(task.Prompt), "\nYour code should pass")
	return mark
}

func quotes(text, mark string) bool {
	const shortest = 20
	return len(mark) >= shortest && strings.Contains(text, mark)
}

// checkOrder looks for lists that are at the wrong positions. A completion in one mostly starts with
// its prompt, so they are if more of them quote another task than their own.
func (m *match) checkOrder(ctx context.Context, first *firstFault) error {
	if m.file.lists == 0 {
		return nil
	}
	right, strays, err := m.probe(ctx)
	if err != nil || len(strays) <= right {
		return err
	}
	err = m.set.EachTask(ctx, func(task *datasets.Task) error {
		mark := markOf(task)
		for _, s := range strays {
			if s.uses == 0 && quotes(s.text, mark) {
				s.quoted, s.mark, s.uses = task.ID, mark, 1
			} else if s.uses > 0 && s.mark == mark {
				s.uses++
			}
		}
		return nil
	})
	var wrong []*stray
	for _, s := range strays {
		if s.uses == 1 {
			wrong = append(wrong, s)
		}
	}
	if len(wrong) > right {
		first.note(wrong[0].line, wrong[0].task, fmt.Sprintf("gets, by position, completions that start with the prompt of %q: "+
			"name the file or the split that has just the rows that were answered", wrong[0].quoted))
	}
	return err
}

// probe counts those of the first lists that quote their own task, and returns the others.
func (m *match) probe(ctx context.Context) (right int, strays []*stray, err error) {
	enough := errors.New("enough lists have been seen")
	err = m.eachTask(ctx, func(task *datasets.Task, numbers []int32) error {
		e, err := m.file.entry(numbers[0])
		if quotes(string(e.text), markOf(task)) {
			right++
		} else {
			strays = append(strays, &stray{task: task.ID, text: string(e.text), line: e.line})
		}
		if err == nil && right+len(strays) == probes {
			return enough
		}
		return err
	})
	if errors.Is(err, enough) {
		err = nil
	}
	return right, strays, err
}
