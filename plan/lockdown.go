package plan

import (
	"fmt"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/approval"
	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/runner/egress"
)

func patterns(words []string) ([]string, error) {
	_, err := redact.New(nil, words)
	return words, err
}

func approvalWait(words []string) (span, error) {
	wait, err := duration(words)
	if err == nil && wait > span(approval.MaxWait) {
		err = fmt.Errorf("%q is longer than the limit of %v", words[0], approval.MaxWait)
	}
	return wait, err
}

// oneHost reports whether text names a host, and not a range of them.
func oneHost(text string) bool {
	_, err := egress.ParseRules([]string{text})
	return err == nil && !strings.ContainsAny(text, "*/")
}

// MayWait reports whether an episode of the task may wait for a person.
func (c *Combination) MayWait(task *datasets.Task) bool {
	return len(c.Recipe(task).Approve) > 0
}
