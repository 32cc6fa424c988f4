package report

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/reprise/reprise/plan"
)

// checkQuestions refuses pairs whose sides were asked different questions, or may have been. Where
// the rows do not tell all, it reads the runs' copies of their tasks.
func checkQuestions(ctx context.Context, a, b *arm, pairs []pair) error {
	var differing []string
	for _, p := range pairs {
		inputA, inputB := a.input(p.nameA), b.input(p.nameB)
		undigested, sameInput := p.a.undigested || p.b.undigested, inputA.Digest == inputB.Digest
		if undigested && sameInput {
			p.a.tests, p.b.tests = nil, nil // The same file has the same tasks.
			continue
		}
		if err := cmp.Or(a.digest(ctx, p.nameA), b.digest(ctx, p.nameB)); err != nil {
			return err
		}
		same := slices.Equal(p.a.questions, p.b.questions)
		templates := promptTemplates(p)
		if same && !sameInput && (len(templates) > 0 || inputA.File == "") {
			if x, y := a.task(ctx, p.nameA), b.task(ctx, p.nameB); x != nil && y != nil {
				p.a.limits, p.b.limits = set{x.Limits}, set{y.Limits}
				same = !slices.ContainsFunc(templates, func(t string) bool { return x.TemplateFields(t) != y.TemplateFields(t) })
			}
		}
		if !same {
			differing = append(differing, p.nameA.id)
		}
	}
	if len(differing) > 0 {
		return usage("the questions differ: %s of the %s that the two sides share stand for another question in B than in A, such as %q. "+
			"Compare runs of one dataset, whose rows have ids or are in the same order", count(len(differing)), plural(len(pairs), "task id"), differing[0])
	}
	return nil
}

// promptTemplates returns the templates that both sides used. They may ask more than a task's prompt.
func promptTemplates(p pair) (both []string) {
	for _, column := range p.a.settings {
		template := plan.PromptTemplate(column)
		if template != "" && slices.ContainsFunc(p.b.settings, func(other string) bool { return plan.PromptTemplate(other) == template }) {
			both = append(both, template)
		}
	}
	return both
}

// input identifies the file or the folders that a task came from. If the run does not say, that is the run itself.
func (a *arm) input(name taskName) plan.Input {
	for _, d := range a.run.manifest.Datasets {
		if d.Name == name.dataset {
			return d.Input
		}
	}
	return plan.Input{Digest: a.Run}
}

// copies are the tasks that a run has stored, once they have been read.
type copies struct {
	tasks map[[2]string]*plan.Question
	err   error
}

// task returns the run's copy of a task, or nil.
func (a *arm) task(ctx context.Context, name taskName) *plan.Question {
	if c := &a.copies; c.tasks == nil && c.err == nil {
		c.tasks, c.err = a.run.manifest.Questions(ctx, a.run.blobs, a.cache)
	}
	return a.copies.tasks[[2]string{name.dataset, name.id}]
}

// digest gives a task's rows of format 1 the digest of the run's copy of the task.
func (a *arm) digest(ctx context.Context, name taskName) error {
	if !a.tasks[name].undigested {
		return nil
	}
	task := a.task(ctx, name)
	if task == nil {
		return usage("the questions may differ: the two sides ran different inputs, and %s has no copy of task %q to compare (%v)",
			a.Run, name.id, cmp.Or(a.copies.err, errors.New("it is in none of its datasets")))
	}
	a.tasks[name].addDigest(task.Digest)
	return nil
}
