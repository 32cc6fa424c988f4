package snapshots

import (
	"context"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

// Graft returns an image in which other images show whole, each at a folder that is named relative
// to the root. So one sandbox can hold several root file systems. No step can be run on the result.
func (s *Store) Graft(ctx context.Context, onto *Image, grafts map[string]*Image) (*Image, error) {
	var folders []string // An overlay needs a folder of its name in the image.
	for _, at := range slices.Sorted(maps.Keys(grafts)) {
		folders = append(folders, at)
		if host := grafts[at].host; host != nil {
			for _, name := range host.folders {
				folders = append(folders, path.Join(at, name))
			}
		}
	}
	digest, err := s.layer(ctx, object{key: sum("graft", folders), label: "folders for services"}, func(w io.Writer) error {
		out := rootfs.NewWriter(w)
		for _, name := range folders {
			if err := out.Add(name, rootfs.New().Root()); err != nil {
				return err
			}
		}
		return out.Close()
	})
	if err != nil {
		return nil, err
	}
	img := onto.next("graft", folders)
	img.layers, img.grafts = append(img.layers, digest), grafts
	return img.seal(), nil
}

// Parts returns the image itself, and those that are grafted onto it.
func (img *Image) Parts() []*Image { return slices.AppendSeq([]*Image{img}, maps.Values(img.grafts)) }

// trunk returns the image without what is grafted onto it.
func (img *Image) trunk() *Image {
	trunk := *img
	trunk.grafts = nil
	return &trunk
}

// graftedFiles is files for an image with grafts.
func (img *Image) graftedFiles(n int) string {
	id := img.trunk().files(n)
	for _, at := range slices.Sorted(maps.Keys(img.grafts)) {
		id = sum(id, at, img.grafts[at].files(len(img.grafts[at].layers)))
	}
	return id
}

func (l *local) indexGrafts(files *rootfs.FS, img *Image) error {
	for at, graft := range img.grafts {
		other, err := l.index(graft)
		if err == nil {
			err = files.Graft(at, other)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// graftedTree copies nothing: each graft's own tree shows through its folder.
func (s *Store) graftedTree(ctx context.Context, img *Image) (Tree, error) {
	tree, err := s.Tree(ctx, img.trunk())
	if err != nil {
		return Tree{}, err
	}
	under := map[string][]string{}
	maps.Copy(under, tree.Under)
	for at, graft := range img.grafts {
		own, err := s.Tree(ctx, graft)
		if err != nil {
			return Tree{}, err
		}
		under[at], tree.Witness = []string{own.Top}, tree.Witness+own.Witness
		for name, folders := range own.Under {
			under[path.Join(at, name)] = append([]string{path.Join(own.Top, name)}, folders...)
		}
	}
	tree.Under = under
	return tree, nil
}

// graftedDisks packs all the parts into one disk. The host's folder that shows through one of Under
// is the one with the same last element.
func (s *Store) graftedDisks(ctx context.Context, img *Image) (Disks, error) {
	id := img.files(len(img.layers))
	return s.disks.Get(ctx, id, func(d Disks) bool { return d.Witness.Intact() }, func() (disks Disks, err error) {
		disks.Top, err = s.disk(ctx, id, img.name, func() (*rootfs.FS, error) { return s.index(img) }, func() error { return nil })
		if err != nil {
			return Disks{}, err
		}
		disks.Witness = NewWitness(path.Dir(disks.Top))
		parts := maps.Clone(img.grafts)
		parts["."] = img.trunk()
		for _, at := range slices.Sorted(maps.Keys(parts)) {
			part := parts[at]
			if part.host == nil {
				continue
			}
			host, err := s.Disks(ctx, &Image{name: "host", host: part.host, layers: part.layers[:1]})
			if err != nil {
				return Disks{}, err
			}
			shown, err := s.shown(part)
			if err != nil {
				return Disks{}, err
			}
			disks.Host, disks.Witness = host.Host, disks.Witness+host.Witness
			for _, name := range shown {
				disks.Under = append(disks.Under, path.Join(at, name))
			}
		}
		return disks, nil
	})
}
