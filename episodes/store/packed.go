package store

import (
	"context"
	"slices"

	"github.com/reprise/reprise/episodes"
)

// tokenBytes is about what a token id takes in memory on its way into a part.
const tokenBytes = 8

// createBatch stores a batch, in which each episode of several steps has its prompts packed.
func (s *Store) createBatch(ctx context.Context, key string, b batch) error {
	b.Records, b.Prompts = slices.Clone(b.Records), map[int][]episodes.PackedPrompt{}
	for i := range b.Records {
		if len(b.Records[i].Steps) < 2 {
			continue
		}
		if steps, prompts := new(episodes.PromptCoder).Pack(b.Records[i].Steps); prompts != nil {
			b.Records[i].Steps, b.Prompts[i] = steps, prompts
		}
	}
	return s.createJSON(ctx, key, b)
}

// unpack puts the prompts of a batch that has been read back into its steps, and returns how many bytes they make.
func (b *batch) unpack() (size int, _ error) {
	for i, prompts := range b.Prompts {
		if i < 0 || i >= len(b.Records) {
			return 0, corrupt("it has prompts for no episode")
		}
		steps := b.Records[i].Steps
		if err := new(episodes.PromptCoder).Unpack(steps, prompts); err != nil {
			return 0, corrupt("%v", err)
		}
		for j := range steps {
			size += len(steps[j].Prompt) + tokenBytes*len(steps[j].PromptTokenIDs)
		}
	}
	b.Prompts = nil
	return size, nil
}
