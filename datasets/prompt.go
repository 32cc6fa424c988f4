package datasets

import "cmp"

// promptFormat is a prompt with nothing to grade it by. It needs the user's grader or rubric, which
// may read any of the row's fields.
var promptFormat = Format{
	Name: "prompt", Fields: []string{"prompt", "reference", "canonical_solution", "solution"},
	Recognizes: func(f *Row) bool { return f.First(questionNames...) != "" },
	Read: func(f *Row, task *Task) {
		f.prompt(task, cmp.Or(f.First("prompt", "question", "problem"), "prompt"))
		// A reference that is not text is the grader's own business.
		reference, _ := f.Text(f.First("reference", "canonical_solution", "solution"))
		task.Reference = cmp.Or(reference, f.reply)
	},
}
