package snapshots

import (
	"context"

	"github.com/reprise/reprise/snapshots/internal/dockerfile"
)

// Recipe identifies what Build would make an image from: its bases, its instructions and the files
// that they copy. It pulls the bases, but runs no step.
func (s *Store) Recipe(ctx context.Context, contextDir string, base *Image) (string, error) {
	b, last, err := s.plan(ctx, contextDir, base)
	if err != nil {
		return "", err
	}
	return digestPrefix + b.recipe(last, map[*dockerfile.Stage]string{}), nil
}

func (b *builder) recipe(stage *dockerfile.Stage, known map[*dockerfile.Stage]string) string {
	if stage == nil || known[stage] != "" {
		return known[stage]
	}
	if stage.Parent == nil {
		return b.named[stage.Name].Recipe
	}
	recipe := b.recipe(stage.Parent, known)
	for _, op := range stage.Ops {
		if r := op.Run; r != nil {
			recipe = sum(recipe, r.Argv, r.Env, r.Workdir, r.User)
		} else {
			recipe = sum(recipe, b.recipe(op.Copy.From, known), op.Copy.Recipe())
		}
	}
	known[stage] = sum(recipe, stage.Settings)
	return known[stage]
}
