package samples

import (
	"cmp"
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
	known, views := map[string]bool{}, make([]*File, len(sets))
	if f.lists > 0 && len(sets) > 1 {
		return fmt.Errorf("%s goes by position, and so can answer only one dataset; run them apart", f.path)
	}
	for i, set := range sets {
		view, err := f.For(set)
		if err != nil {
			return err
		}
		names, views[i] = append(names, datasetName(set)), view
		for name := range view.ids { // A task that its dataset had to leave out is no fault of the samples.
			known[name] = true
		}
		for t := range set.Tasks {
			task := &set.Tasks[t]
			for _, e := range view.tasks[task.ID] {
				if cause := cmp.Or(mismatch(task, e, f.Conversing[set]), f.stageMismatch(task, e)); cause != "" {
					first.note(e.line, task.ID, cause)
				}
			}
		}
		view.checkCopies(ctx, set, &first)
		view.checkOrder(set, &first)
		for j, other := range sets[:i] {
			view.checkSharedIDs(set, views[j], other, &first)
		}
	}
	for name, entries := range f.tasks {
		if !known[name] {
			first.note(entries[0].line, name, "is not in "+strings.Join(names, " or "))
		}
	}
	if first.line == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%s: task %q %s", f.where(first.line), first.id, first.cause)
}

func datasetName(set *datasets.Dataset) string {
	if set.Path == "" {
		return set.Name
	}
	return filepath.Base(set.Path)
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
func (f *File) checkSharedIDs(set *datasets.Dataset, other *File, otherSet *datasets.Dataset, first *firstFault) {
	questions := func(set *datasets.Dataset) map[string]string {
		byID := map[string]string{}
		for i := range set.Tasks {
			byID[set.Tasks[i].ID], _ = datasets.SplitDigest(set.Tasks[i].Digest)
		}
		return byID
	}
	ours, theirs := questions(set), questions(otherSet)
	var clash firstFault
	for name, id := range f.ids {
		a, inOurs := ours[id]
		if b, inTheirs := theirs[other.ids[name]]; inOurs && inTheirs {
			if a == b {
				return
			}
			clash.note(f.tasks[id][0].line, name, fmt.Sprintf("is one question in %s and another in %s; run them apart", otherSet.Name, set.Name))
		}
	}
	if clash.line > 0 {
		first.note(clash.line, clash.id, clash.cause)
	}
}

func mismatch(task *datasets.Task, e entry, converses bool) string {
	switch {
	case e.actions && task.Interactive == nil && !converses:
		return `is answered with a "completion", not with "actions"`
	case e.reply != nil && task.Patch != nil:
		return `takes a patch or "actions", and the row has both; keep one`
	case e.field == patchField && task.Patch == nil:
		return `is not answered with a "model_patch"`
	case !e.actions && task.Interactive != nil && task.Patch == nil && task.Interactive.Rubric == "":
		return `is an agent task, which takes "actions", not a "completion" alone; add "actions": [] if its tests grade the reply`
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
