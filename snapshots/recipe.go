package snapshots

import (
	"context"

	"github.com/reprise/reprise/snapshots/internal/dockerfile"
)

// Recipe identifies what Build would make an image from: its bases, its instructions and the files
// that they copy. It leaves out the image's Process, and returns that too. It pulls the bases, but runs no step.
func (s *Store) Recipe(ctx context.Context, source Dockerfile, base *Image) (string, Process, error) {
	b, last, err := s.plan(ctx, source, base)
	if err != nil {
		return "", Process{}, err
	}
	return digestPrefix + b.recipe(last, map[*dockerfile.Stage]string{}), last.Settings.Process, nil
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
			if r.Offline {
				recipe = sum(recipe, "offline")
			}
		} else if op.Download != nil {
			recipe = sum(recipe, *op.Download)
		}
		for _, c := range copies(op) {
			recipe = sum(recipe, b.recipe(c.From, known), c.Recipe())
		}
	}
	set := stage.Settings
	known[stage] = sum(recipe, struct { // Stored runs have digests of this shape.
		Env           []string
		User, Workdir string
		Shell         []string
	}{set.Env, set.User, set.Workdir, set.Shell})
	return known[stage]
}
