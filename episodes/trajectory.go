package episodes

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/textfile"
	"github.com/reprise/reprise/scoring"
)

// trajectory returns the present stage as a task's verifier is shown it. That leaves out the row, the events and the token
// ids. Secrets are redacted, but not the run's patterns, which must not change a grade.
func (ep *Episode) trajectory(reply string) (scoring.Trajectory, error) {
	record := ep.recordSoFar()
	firstStep, _ := ep.stageStart()
	record.Steps = slices.Clone(record.Steps[firstStep:])
	for i := range record.Steps {
		step := &record.Steps[i]
		step.PromptTokenIDs, step.CompletionTokenIDs, step.Logprobs = nil, nil, nil
		if _, err := step.PromptMessages(); err != nil { // An installed agent's requests are up to the policy, and must not end in an error.
			step.Prompt = ""
		}
		record.Episode.PolicyVersion = cmp.Or(step.PolicyVersion, record.Episode.PolicyVersion)
	}
	nameMainThreads(record.Steps)
	record.Episode.addUsage(ep.stageTurns(), &ep.job.Settings)
	document, err := record.ATIF(
		func(string) ([]ChatMessage, error) {
			return TaskMessages(ep.stageTask()), nil
		},
		func([]ChatMessage) json.RawMessage { return ChatTools(ep.OfferedTools()) },
	)
	if err != nil {
		return scoring.Trajectory{}, err
	}
	document.Extra = nil
	text, err := textfile.Marshal(document)
	solved := len(record.Steps) == 1 && record.Steps[0].Tool == policy.Solve && record.Steps[0].Agent == "" && record.Steps[0].ran()
	if solved {
		reply = record.Steps[0].Output
	}
	secrets := ep.job.Redactor.SecretsOnly()
	return scoring.Trajectory{ATIF: secrets.JSON(bytes.ToValidUTF8(text, []byte("\uFFFD"))), Reply: secrets.String(reply), OfSolution: solved}, err
}

// ChatTools returns tools as a list in the form of the chat completions API, or nil for none.
func ChatTools(tools []policy.Tool) json.RawMessage {
	if len(tools) == 0 {
		return nil
	}
	var all []any
	for _, tool := range policy.Definitions(tools) {
		all = append(all, map[string]any{"type": "function", "function": tool})
	}
	list, _ := json.Marshal(all) // The schemas have been parsed.
	return list
}
