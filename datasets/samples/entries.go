package samples

import (
	"encoding/json"
	"fmt"

	"github.com/reprise/reprise/internal/spool"
)

// none stands in place of a name's number or a position.
const none = -1

// entry is a sample as its File keeps it.
type entry struct {
	// text is its actions as JSON, a reply that is all its row says, or else its whole Reply as JSON.
	text    []byte
	line    int
	actions bool
	// reply is the completion that follows the actions, if there is one.
	reply string
	// field names the only reply, and others is as in Reply.
	field  string
	others bool
}

// keep adds the next attempt at the task that the rows call by a name.
func (f *File) keep(name string, e entry) error {
	number, _, err := f.names.Add(name)
	if err != nil {
		return err
	}
	f.nameOf = append(f.nameOf, int32(number))
	return f.entries.Append(e.text, spool.Int(e.line), flag(e.actions), []byte(e.reply), []byte(e.field), flag(e.others))
}

// flag returns a field that is empty unless it is set.
func flag(set bool) []byte {
	if set {
		return []byte{1}
	}
	return nil
}

func (f *File) entry(number int32) (entry, error) {
	fields, err := f.entries.Get(int(number))
	if err != nil {
		return entry{}, fmt.Errorf("%s: %w", f.path, err)
	}
	return entry{fields[0], spool.ParseInt(fields[1]), len(fields[2]) > 0, string(fields[3]), string(fields[4]), len(fields[5]) > 0}, nil
}

// entriesOf returns the numbers of the entries that have a name, in file order.
func (f *File) entriesOf(name string) ([]int32, error) {
	number, err := f.names.Find(name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.path, err)
	}
	return f.attempts.of(number), nil
}

// wholeReply is for an entry without actions.
func (e entry) wholeReply() (r Reply) {
	if e.field != "" {
		return Reply{Texts: map[string]*string{e.field: new(string(e.text))}, Others: e.others}
	}
	_ = json.Unmarshal(e.text, &r) // add has encoded it.
	return r
}

// groups sorts the numbers of entries by task. Those of task i are members[starts[i]:starts[i+1]].
type groups struct{ starts, members []int32 }

// group takes the number of tasks, that of each entry's name, and a function that gives a name's task or none.
func group(tasks int, nameOf []int32, taskOf func(name int32) int32) groups {
	g := groups{starts: make([]int32, tasks+1)}
	for _, name := range nameOf {
		if task := taskOf(name); task != none {
			g.starts[task]++
		}
	}
	for task := range tasks {
		g.starts[task+1] += g.starts[task]
	}
	// Each start is now its group's end, and moves back as the group is filled from there.
	g.members = make([]int32, g.starts[tasks])
	for number := len(nameOf) - 1; number >= 0; number-- {
		if task := taskOf(nameOf[number]); task != none {
			g.starts[task]--
			g.members[g.starts[task]] = int32(number)
		}
	}
	return g
}

func (g groups) of(task int) []int32 {
	if task == none {
		return nil
	}
	return g.members[g.starts[task]:g.starts[task+1]]
}
