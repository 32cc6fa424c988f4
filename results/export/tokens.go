package export

import (
	"slices"

	"github.com/reprise/reprise/episodes"
)

// Sequence is tokens that a model saw and wrote in one unbroken context. Its first three lists have
// the same length.
type Sequence struct {
	TokenIDs []int32 `json:"token_ids"`
	// LossMask is 1 for a token that the model wrote, and 0 for one that it was given.
	LossMask []int8 `json:"loss_mask"`
	// Logprobs is 0 wherever LossMask is. It is nil if the server left out any of them.
	Logprobs []float64 `json:"logprobs"`
	// Turns lists the turns that were joined, and PolicyVersions the version that took each.
	Turns          []int    `json:"turns"`
	PolicyVersions []string `json:"policy_versions"`
}

// Sequences returns the tokens of an episode's steps, as its model's server gave them. A turn is
// joined to an earlier one of its thread only if its prompt starts with that turn's prompt and completion, since
// chat templates may rewrite the past. A turn without token ids is in no sequence as the model's.
func Sequences(steps []episodes.Step) []Sequence {
	var all []Sequence
	byThread := map[string][]int{} // The latest comes first. A sub-agent that is forked from its parent may share its thread.
	for i := range steps {
		step := &steps[i]
		if len(step.PromptTokenIDs) == 0 || len(step.CompletionTokenIDs) == 0 {
			continue
		}
		open := byThread[step.Thread]
		if step.Agent == "" {
			open = open[:min(len(open), 1)]
		}
		at := slices.IndexFunc(open, func(n int) bool { return all[n].leadsTo(step.PromptTokenIDs) })
		if at < 0 {
			at, open, all = 0, slices.Insert(open, 0, len(all)), append(all, Sequence{Logprobs: []float64{}})
		}
		all[open[at]].add(step)
		byThread[step.Thread] = open
	}
	return all
}

func (s *Sequence) leadsTo(prompt []int32) bool {
	return len(prompt) >= len(s.TokenIDs) && slices.Equal(prompt[:len(s.TokenIDs)], s.TokenIDs)
}

func (s *Sequence) add(step *episodes.Step) {
	given, written := step.PromptTokenIDs[len(s.TokenIDs):], step.CompletionTokenIDs
	s.TokenIDs = append(append(s.TokenIDs, given...), written...)
	s.LossMask = append(append(s.LossMask, make([]int8, len(given))...), slices.Repeat([]int8{1}, len(written))...)
	if s.Logprobs != nil && len(step.Logprobs) == len(written) {
		s.Logprobs = append(append(s.Logprobs, make([]float64, len(given))...), step.Logprobs...)
	} else {
		s.Logprobs = nil
	}
	s.Turns, s.PolicyVersions = append(s.Turns, step.Turn), append(s.PolicyVersions, step.PolicyVersion)
}

// tokenLine is a line of the tokens format.
type tokenLine struct {
	labels
	Sequences []Sequence `json:"sequences"`
}

func (x *exporter) tokens(record *episodes.Record) error {
	own := slices.DeleteFunc(slices.Clone(record.Steps), func(s episodes.Step) bool { return record.Episode.Inherited(&s) })
	sequences := Sequences(own)
	if len(sequences) == 0 {
		return x.skip("had no token ids, which only a model server such as vLLM or SGLang returns")
	}
	return x.write(record, tokenLine{labelsOf(&record.Episode), sequences})
}
