package snapshots

import (
	"context"
	"fmt"
	"io"

	"github.com/reprise/reprise/snapshots/internal/dockerfile"
)

// givenBase is the name of Build's base, which no Dockerfile can spell.
const givenBase = "\x00base"

// Dockerfile names what Build builds, Process is what an image runs, and Healthcheck is how that is tested.
type (
	Dockerfile  = dockerfile.Source
	Process     = dockerfile.Process
	Healthcheck = dockerfile.Healthcheck
)

// Build makes a Dockerfile's image, calling run for each RUN and download that the store does not
// have. If base is not nil, it replaces the image that the target stage descends from.
// Errors name the file and line, and what is not supported is refused before any step runs.
func (s *Store) Build(ctx context.Context, source Dockerfile, base *Image, run RunFunc) (*Image, error) {
	b, last, err := s.plan(ctx, source, base)
	if err != nil {
		return nil, err
	}
	b.run = run
	img, err := b.stage(ctx, last)
	if err != nil {
		return nil, err
	}
	img.name = source.Context
	return img, nil
}

func (s *Store) plan(ctx context.Context, source Dockerfile, base *Image) (*builder, *dockerfile.Stage, error) {
	b := &builder{Store: s, built: map[*dockerfile.Stage]*Image{}, named: map[string]*Image{"scratch": Scratch()}}
	options := dockerfile.Options{Image: func(name string) (dockerfile.Settings, error) { return b.lookUp(ctx, name) }}
	if base != nil {
		options.Base, b.named[givenBase] = givenBase, base
	}
	last, err := dockerfile.Plan(ctx, source, options)
	return b, last, err
}

// Scratch returns the image that holds nothing.
func Scratch() *Image { return (&Image{Recipe: digestPrefix + sum("scratch"), name: "scratch"}).seal() }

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
	return dockerfile.Settings{Env: img.Env, User: img.User, Workdir: img.Workdir, Shell: img.shell, Process: img.Process}, nil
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
		if img, err = b.apply(ctx, op, img); err != nil {
			return nil, err
		}
	}
	set := stage.Settings
	img = img.next(set.Env, set.User, set.Workdir)
	img.Env, img.User, img.Workdir, img.shell = set.Env, set.User, set.Workdir, set.Shell
	img.Process = set.Process
	b.built[stage] = img.seal()
	return img, nil
}

// apply returns the image with one instruction's changes.
func (b *builder) apply(ctx context.Context, op dockerfile.Op, img *Image) (_ *Image, err error) {
	copied := img
	for _, c := range copies(op) {
		from := Scratch()
		if c.From != nil {
			if from, err = b.stage(ctx, c.From); err != nil {
				return nil, err
			}
		}
		if copied, err = b.copy(ctx, op.Where, c, from, copied); err != nil {
			return nil, fmt.Errorf("%s: %w", op.Where, err)
		}
	}
	switch {
	case op.Download != nil:
		copied, err = b.download(ctx, op.Download, img)
	case op.Run != nil:
		copied, err = b.runMounted(ctx, op.Run, copied, img)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", op.Where, err)
	}
	return copied, nil
}

// copies returns an instruction's Copy, or its mounts.
func copies(op dockerfile.Op) []*dockerfile.Copy {
	if op.Copy != nil {
		return []*dockerfile.Copy{op.Copy}
	} else if op.Run != nil {
		return op.Run.Mounts
	}
	return nil
}

// copy adds the layer of a Copy to onto. from is Scratch for a folder of the host.
func (s *Store) copy(ctx context.Context, label string, c *dockerfile.Copy, from, onto *Image) (*Image, error) {
	o := object{key: sum(onto.Digest, from.Digest, c.Key()), label: label, shared: true}
	digest, err := s.layer(ctx, o, func(w io.Writer) error {
		scratch, err := s.cache.Draft()
		if err != nil {
			return err
		}
		defer scratch.Close()
		places := dockerfile.Places{Scratch: scratch.Dir}
		if places.From, err = s.index(from); err != nil {
			return err
		}
		if places.Onto, err = s.index(onto); err != nil {
			return err
		}
		return c.Write(ctx, w, places)
	})
	if err != nil {
		return nil, err
	}
	img := onto.next("COPY", from.Recipe, c.Recipe())
	img.layers = append(img.layers, digest)
	return img.seal(), nil
}
