package samples

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise/reprise/datasets"
)

// Lists counts the rows of a file that is a list of lists, and is 0 for any other. Each answers the dataset's row at its position.
func (f *File) Lists() int { return f.lists }

// For returns the samples of a dataset's tasks, by their ids. It refuses a name that may stand for two tasks.
func (f *File) For(set *datasets.Dataset) (*File, error) {
	view := *f
	view.tasks, view.ids = map[string][]entry{}, map[string]string{}
	var first firstFault
	tasks := identities(set)
	if key := f.rivalKey(tasks); key != "" {
		return nil, fmt.Errorf("%s: each id may be a position in %s or its %q, which are other tasks; name the tasks in a field %[3]q", f.path, datasetName(set), key)
	}
	for name, ids := range f.candidates(tasks) {
		entries := f.tasks[name]
		if len(ids) > 1 {
			first.note(entries[0].line, name, fmt.Sprintf("may be %q or %q of %s; name each task by its id alone", ids[0], ids[1], datasetName(set)))
		}
		if earlier := view.tasks[ids[0]]; earlier != nil { // The rows call it by two names.
			entries = slices.Concat(earlier, entries)
			slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(a.text.compare(b.text), a.line-b.line) })
		}
		view.tasks[ids[0]], view.ids[name] = entries, ids[0]
	}
	if first.line > 0 {
		return nil, fmt.Errorf("%s: task %q %s", f.where(first.line), first.id, first.cause)
	}
	return &view, nil
}

// rivalKey returns a field that the rows' ids fit as well as they do the positions of a dataset without ids, or "".
func (f *File) rivalKey(tasks []datasets.Identity) string {
	if f.key != "" || f.lists > 0 || len(f.tasks) >= len(tasks) {
		return ""
	}
	for _, key := range datasets.KeyNames {
		named, differs := map[string]bool{}, false
		for position, task := range tasks {
			if task.ID != strconv.Itoa(position) {
				return ""
			} else if name := task.Keys[key]; f.tasks[name] != nil {
				named[name], differs = true, differs || name != task.ID
			}
		}
		if differs && len(named) == len(f.tasks) {
			return key
		}
	}
	return ""
}

// identities returns those of a dataset, which lacks them if it was not read from files.
func identities(set *datasets.Dataset) []datasets.Identity {
	all := set.Positions
	if all == nil {
		for _, task := range set.Tasks {
			all = append(all, datasets.Identity{ID: task.ID, Aliases: task.Aliases})
		}
		for _, skipped := range set.Skipped {
			all = append(all, datasets.Identity{ID: skipped.ID})
		}
	}
	return all
}

// candidates returns the ids that each of the rows' names may stand for. Aliases count only in a file
// that needs them, so that one which names every task by its id is never in doubt.
func (f *File) candidates(tasks []datasets.Identity) map[string][]string {
	found, byAlias := map[string][]string{}, map[string][]string{}
	note := func(in map[string][]string, name, id string) {
		if f.tasks[name] != nil && !slices.Contains(in[name], id) && len(in[name]) < 2 {
			in[name] = append(in[name], id)
		}
	}
	for position, task := range tasks {
		switch key, hasKey := task.Keys[f.key]; {
		case f.lists > 0:
			note(found, strconv.Itoa(position), task.ID)
		case hasKey:
			note(found, key, task.ID)
		default:
			note(found, task.ID, task.ID)
			for _, alias := range task.Aliases {
				note(byAlias, alias, task.ID)
			}
		}
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(byAlias)), func(name string) bool { return found[name] == nil }) {
		for name, ids := range byAlias {
			for _, id := range ids {
				note(found, name, id)
			}
		}
	}
	return found
}

// checkOrder looks for lists that are at the wrong positions. A completion in one mostly starts with
// its prompt, so they are if more of them quote another task than their own.
func (f *File) checkOrder(set *datasets.Dataset, first *firstFault) {
	const probes, shortest = 50, 20
	if f.lists == 0 {
		return
	}
	marks, uses := make([]string, len(set.Tasks)), map[string]int{}
	for i, task := range set.Tasks {
		marks[i], _, _ = strings.Cut(strings.TrimSpace(task.Prompt), "\nYour code should pass")
		uses[marks[i]]++
	}
	var wrong firstFault
	right, probed := 0, 0
	for i, task := range set.Tasks {
		entries := f.tasks[task.ID]
		if len(entries) == 0 || probed == probes {
			continue
		}
		probed++
		text := string(f.texts.get(entries[0].text))
		quoted := func(mark string) bool { return len(mark) >= shortest && strings.Contains(text, mark) }
		if quoted(marks[i]) {
			right++
		} else if other := slices.IndexFunc(marks, quoted); other >= 0 && uses[marks[other]] == 1 {
			if right--; wrong.line == 0 {
				wrong.note(entries[0].line, task.ID, fmt.Sprintf("gets, by position, completions that start with the prompt of %q: "+
					"name the file or the split that has just the rows that were answered", set.Tasks[other].ID))
			}
		}
	}
	if right < 0 {
		first.note(wrong.line, wrong.id, wrong.cause)
	}
}
