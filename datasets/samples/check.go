package samples

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/reprise/reprise/datasets"
)

// Check reports the first row whose task is in none of the datasets, takes the other kind of sample,
// answers another question, or holds the dataset's own solution in place of a reply. It stops early if
// ctx ends.
func (f *File) Check(ctx context.Context, sets ...*datasets.Dataset) error {
	var first firstFault
	var names []string
	known := map[string]bool{}
	for _, set := range sets {
		name := set.Name
		if set.Path != "" {
			name = filepath.Base(set.Path)
		}
		names = append(names, name)
		for i := range set.Tasks {
			task := &set.Tasks[i]
			known[task.ID] = true
			for _, e := range f.tasks[task.ID] {
				if cause := mismatch(task, e); cause != "" {
					first.note(e.line, task.ID, cause)
				}
			}
		}
		// A task that its dataset had to leave out is no fault of the samples.
		for _, skipped := range set.Skipped {
			known[skipped.ID] = true
		}
	}
	for i, set := range sets {
		f.checkCopies(ctx, set, &first)
		for _, other := range sets[:i] {
			f.checkSharedIDs(other, set, &first)
		}
	}
	for id, entries := range f.tasks {
		if !known[id] {
			first.note(entries[0].line, id, "is not in "+strings.Join(names, " or "))
		}
	}
	if first.line == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%s:%d: task %q %s", f.path, first.line, first.id, first.cause)
}

// checkCopies looks for rows whose reply is the dataset's. A short completion may equal the dataset's
// by being right, so that counts only if every one does.
func (f *File) checkCopies(ctx context.Context, set *datasets.Dataset, first *firstFault) {
	var all firstFault
	for i := range set.Tasks {
		task := &set.Tasks[i]
		if len(f.tasks[task.ID]) == 0 {
			continue
		}
		own := ownFieldsOf(task)
		for _, e := range f.tasks[task.ID] {
			if ctx.Err() != nil {
				return
			}
			var reply Reply
			var name string
			var copied bool
			if !e.actions && (e.field == "" || own.Completion != nil || own.Response != nil || own.Solution != nil) {
				reply = f.reply(e)
				name, copied = reply.choose(own)
				if err := reply.check(own, name, copied); err != nil {
					first.note(e.line, task.ID, err.Error())
				}
			}
			if !copied || len(reply.Texts) > 1 || !reply.Others {
				all.line = -1
			} else if all.line >= 0 {
				all.note(e.line, task.ID, errCopied(name).Error())
			}
		}
	}
	if all.line > 0 {
		first.note(all.line, all.id, all.cause)
	}
}

// checkSharedIDs looks for rows that would be graded in two datasets which have nothing in common
// but their ids, as when both count their rows from 0.
func (f *File) checkSharedIDs(a, b *datasets.Dataset, first *firstFault) {
	questions := map[string]string{}
	for i := range a.Tasks {
		questions[a.Tasks[i].ID], _ = datasets.SplitDigest(a.Tasks[i].Digest)
	}
	var clash firstFault
	for i := range b.Tasks {
		id := b.Tasks[i].ID
		if question, shared := questions[id]; shared && len(f.tasks[id]) > 0 {
			if strings.HasPrefix(b.Tasks[i].Digest, question) {
				return
			}
			clash.note(f.tasks[id][0].line, id, fmt.Sprintf("is one question in %s and another in %s; run them apart", a.Name, b.Name))
		}
	}
	if clash.line > 0 {
		first.note(clash.line, clash.id, clash.cause)
	}
}

func mismatch(task *datasets.Task, e entry) string {
	switch {
	case e.actions && task.Interactive == nil:
		return `is answered with a "completion", not with "actions"`
	case !e.actions && task.Interactive != nil && task.Interactive.Rubric == "":
		return `is an agent task, which takes "actions", not a "completion"`
	}
	return ""
}

// firstFault keeps the earliest of the faults that it is told of.
type firstFault struct {
	line      int
	id, cause string
}

func (f *firstFault) note(line int, id, cause string) {
	if f.line == 0 || line < f.line || line == f.line && id < f.id {
		*f = firstFault{line, id, cause}
	}
}
