package datasets

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// namesOutcome matches the keys under which a dataset's author may have noted how a task is solved or graded.
var namesOutcome = regexp.MustCompile(`(?i)answer|solution|reference|truth|expected|gold|correct|oracle|rubric|verif|explanation|rationale|hint|patch|` +
	`(^|[^a-z])(tests?|targets?|labels?|outputs?|results?|gt|flag|secret)($|[^a-z])`)

// PolicyMetadata returns the Metadata that a policy may be told, which is never nil. A row's "metadata" and a task.toml's
// can hold anything, so it leaves out each entry that is named like an answer, a solution or a test, or that is the task's answer.
func (t *Task) PolicyMetadata() map[string]string {
	told := map[string]string{}
	maps.Copy(told, t.Metadata)
	maps.DeleteFunc(told, func(key, value string) bool {
		isAnswer := value == strings.TrimSpace(t.Reference) || t.Answer != nil && value == t.Answer.Value
		// To leave out a level of 5 only where the answer is 5 would tell the answer.
		return namesOutcome.MatchString(key) || isAnswer && !slices.Contains(labelNames, key)
	})
	return told
}
