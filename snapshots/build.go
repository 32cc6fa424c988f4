package snapshots

import (
	"context"
	"fmt"
	"io"

	"github.com/reprise/reprise/snapshots/internal/dockerfile"
)

// givenBase is the name of Build's base, which no Dockerfile can spell.
const givenBase = "\x00base"

// Build makes the image of contextDir/Dockerfile, calling run for each RUN that the store does not
// have. If base is not nil, it replaces the image that the last stage descends from.
// Errors name the file and line, and what is not supported is refused before any step runs.
func (s *Store) Build(ctx context.Context, contextDir string, base *Image, run RunFunc) (*Image, error) {
	b, last, err := s.plan(ctx, contextDir, base)
	if err != nil {
		return nil, err
	}
	b.run = run
	img, err := b.stage(ctx, last)
	if err != nil {
		return nil, err
	}
	img.name = contextDir
	return img, nil
}

func (s *Store) plan(ctx context.Context, contextDir string, base *Image) (*builder, *dockerfile.Stage, error) {
	b := &builder{Store: s, built: map[*dockerfile.Stage]*Image{}}
	b.named = map[string]*Image{"scratch": (&Image{Recipe: digestPrefix + sum("scratch"), name: "scratch"}).seal()}
	options := dockerfile.Options{Image: func(name string) (dockerfile.Settings, error) { return b.lookUp(ctx, name) }}
	if base != nil {
		options.Base, b.named[givenBase] = givenBase, base
	}
	last, err := dockerfile.Plan(ctx, contextDir, options)
	return b, last, err
}

// builder is the state of one Build.
type builder struct {
	*Store
	run   RunFunc
	named map[string]*Image
	built map[*dockerfile.Stage]*Image
}

// lookUp never takes a name for a path: a Dockerfile has no claim on the host's files.
func (b *builder) lookUp(ctx context.Context, name string) (dockerfile.Settings, error) {
	img := b.named[name]
	if img == nil {
		var err error
		if img, err = b.Named(ctx, name); err != nil {
			return dockerfile.Settings{}, err
		}
		b.named[name] = img
	}
	if len(img.triggers) > 0 {
		return dockerfile.Settings{}, fmt.Errorf("image %s has ONBUILD instructions, which are not supported", img.name)
	}
	return dockerfile.Settings{Env: img.Env, User: img.User, Workdir: img.Workdir, Shell: img.shell}, nil
}

func (b *builder) stage(ctx context.Context, stage *dockerfile.Stage) (*Image, error) {
	if stage.Parent == nil {
		return b.named[stage.Name], nil
	} else if img := b.built[stage]; img != nil {
		return img, nil
	}
	img, err := b.stage(ctx, stage.Parent)
	if err != nil {
		return nil, err
	}
	for _, op := range stage.Ops {
		var from *Image
		if op.Copy != nil && op.Copy.From != nil {
			if from, err = b.stage(ctx, op.Copy.From); err != nil {
				return nil, err
			}
		}
		if r := op.Run; r != nil {
			img, err = b.Extend(ctx, Step{Image: img, Argv: r.Argv, Env: r.Env, Workdir: r.Workdir, User: r.User}, b.run)
		} else {
			img, err = b.copy(ctx, op, from, img)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", op.Where, err)
		}
	}
	set := stage.Settings
	img = img.next(set.Env, set.User, set.Workdir)
	img.Env, img.User, img.Workdir, img.shell = set.Env, set.User, set.Workdir, set.Shell
	b.built[stage] = img.seal()
	return img, nil
}

// copy adds the layer of a Copy to onto. from is nil for the Dockerfile's folder.
func (b *builder) copy(ctx context.Context, op dockerfile.Op, from, onto *Image) (*Image, error) {
	if from == nil {
		from = b.named["scratch"]
	}
	o := object{key: sum(onto.Digest, from.Digest, op.Copy.Key()), label: op.Where, shared: true}
	digest, err := b.layer(ctx, o, func(w io.Writer) error {
		scratch, err := b.cache.Draft()
		if err != nil {
			return err
		}
		defer scratch.Close()
		places := dockerfile.Places{Scratch: scratch.Dir}
		if places.From, err = b.index(from); err != nil {
			return err
		}
		if places.Onto, err = b.index(onto); err != nil {
			return err
		}
		return op.Copy.Write(ctx, w, places)
	})
	if err != nil {
		return nil, err
	}
	img := onto.next("COPY", from.Recipe, op.Copy.Recipe())
	img.layers = append(img.layers, digest)
	return img.seal(), nil
}
