package samples

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
)

// Check reports the first row whose task is in none of the datasets, takes the other kind of sample,
// answers another question, or holds the dataset's own solution in place of a reply. It stops early if
// ctx ends.
func (f *File) Check(ctx context.Context, sets ...*datasets.Index) error {
	if f.lists > 0 && len(sets) > 1 {
		return fmt.Errorf("%s goes by position, and so can answer only one dataset; run them apart", f.path)
	}
	var first firstFault
	var matches []*match
	for _, set := range sets {
		m, err := f.match(ctx, set)
		if err != nil {
			return err
		}
		if err := m.checkTasks(ctx, &first); err != nil {
			return err
		}
		if err := m.checkOrder(ctx, &first); err != nil {
			return err
		}
		for _, other := range matches {
			if err := m.checkSharedIDs(ctx, other, &first); err != nil {
				return err
			}
		}
		matches = append(matches, m)
	}
	if err := f.checkKnown(matches, &first); err != nil || first.line == 0 {
		return err
	}
	return f.fault(first)
}

func (f *File) fault(first firstFault) error {
	return fmt.Errorf("%s: task %q %s", f.where(first.line), first.id, first.cause)
}

func datasetName(set *datasets.Index) string {
	if set.Path == "" {
		return set.Name
	}
	return filepath.Base(set.Path)
}

// checkKnown looks for a name that is in no dataset. A task that its dataset had to leave out is no fault of the samples.
func (f *File) checkKnown(matches []*match, first *firstFault) error {
	var sets []string
	for _, m := range matches {
		sets = append(sets, datasetName(m.set))
	}
	for name := range f.names.Len() { // They are in the order of their first rows.
		if !slices.ContainsFunc(matches, func(m *match) bool { return m.positions[name] != none }) {
			return f.blame(first, name, "is not in "+strings.Join(sets, " or "))
		}
	}
	return nil
}

// blame notes a fault of the first row that has the name with a number.
func (f *File) blame(first *firstFault, name int, cause string) error {
	text, nameErr := f.names.Name(name)
	e, err := f.entry(f.attempts.of(name)[0])
	first.note(e.line, text, cause)
	return cmp.Or(nameErr, err)
}

// checkTasks holds each row against its task. A short completion may equal the dataset's by being
// right, so that counts only if every one does.
func (m *match) checkTasks(ctx context.Context, first *firstFault) error {
	var copies firstFault
	allCopied := true
	err := m.eachTask(ctx, func(task *datasets.Task, numbers []int32) error {
		own := ownFieldsOf(task)
		for _, number := range numbers {
			e, err := m.file.entry(number)
			if err != nil || ctx.Err() != nil {
				return cmp.Or(err, ctx.Err())
			}
			copied, replyFault := e.checkReply(own)
			if cause := cmp.Or(mismatch(task, e, m.file.Conversing[m.set]), e.stageMismatch(task), replyFault); cause != "" {
				first.note(e.line, task.ID, cause)
			}
			allCopied = allCopied && copied != ""
			if allCopied {
				copies.note(e.line, task.ID, errCopied(copied).Error())
			}
		}
		return nil
	})
	if allCopied && copies.line > 0 {
		first.note(copies.line, copies.id, copies.cause)
	}
	return err
}

// checkReply says what is wrong with an entry's reply, if anything. copied names its field if it is
// the row's only reply, is the dataset's own, and stands beside other text.
func (e entry) checkReply(own ownFields) (copied, fault string) {
	if e.actions || e.field != "" && own.Completion == nil && own.Response == nil && own.Solution == nil {
		return "", ""
	}
	reply := e.wholeReply()
	name, isCopy := reply.choose(own)
	if err := reply.check(own, name, isCopy); err != nil {
		fault = err.Error()
	}
	if isCopy && len(reply.Texts) <= 1 && reply.Others {
		copied = name
	}
	return copied, fault
}

// checkSharedIDs looks for rows that would be graded in two datasets which have nothing in common
// but their ids, as when both count their rows from 0.
func (m *match) checkSharedIDs(ctx context.Context, other *match, first *firstFault) error {
	clash := none
	for name := range m.positions {
		if !m.isGraded(name) || !other.isGraded(name) {
			continue
		}
		ours, ourErr := m.question(name)
		theirs, err := other.question(name)
		if err := cmp.Or(ourErr, err, ctx.Err()); err != nil || ours == theirs {
			return err
		}
		if clash == none {
			clash = name
		}
	}
	if clash == none {
		return nil
	}
	return m.file.blame(first, clash, fmt.Sprintf("is one question in %s and another in %s; run them apart", other.set.Name, m.set.Name))
}

// question returns the digest of what is asked by the task of a name that isGraded.
func (m *match) question(name int) (string, error) {
	task, err := m.set.Task(int(m.positions[name]))
	if err != nil {
		return "", err
	}
	question, _ := datasets.SplitDigest(task.Digest)
	return question, nil
}

func mismatch(task *datasets.Task, e entry, converses bool) string {
	switch {
	case e.actions && task.Interactive == nil && !converses:
		return `is answered with a "completion", not with "actions"`
	case e.reply != "" && task.Patch != nil:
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
