package datasets

import "cmp"

// EnvironmentFormat names the format of the rows of a user's own environment. No row is recognised as one: a run chooses it.
const EnvironmentFormat = "environment"

// environmentFormat is promptFormat for rows whose "answer", of whatever type, is only for the user's grader.
var environmentFormat = Format{
	Name: EnvironmentFormat, Fields: promptFormat.Fields,
	Read: func(f *Row, task *Task) {
		promptFormat.Read(f, task)
		answer, _ := f.Scalar("answer") // Any other is no reply.
		task.Reference = cmp.Or(task.Reference, answer)
	},
}

// IsPlain reports whether the task is only a question, with at most an answer, and so may as well be a row of an environment.
func (t *Task) IsPlain() bool {
	return t.Format == promptFormat.Name || t.Format == answerFormat.Name || t.Format == mathFormat.Name
}
