package plan

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/textfile"
	"github.com/reprise/reprise/snapshots"
)

// checkImages refuses an --image whose Dockerfile copies the rows or one of the user's files, which a policy could then read.
func (p *Plan) checkImages(ctx context.Context) error {
	checked := map[[2]string]bool{}
	for _, c := range p.Combinations {
		settings, key := &c.Settings.Episode, [2]string{c.Dataset.Name, c.column}
		if checked[key] || !snapshots.IsBuildFolder(settings.Image) {
			continue
		}
		checked[key] = true
		sources := []string{settings.Grader, settings.User.Source}
		for _, toolset := range settings.Toolsets {
			sources = append(sources, toolset.Source)
		}
		err := snapshots.CopiedFiles(ctx, snapshots.Dockerfile{Context: settings.Image}, func(where, name string, size int64, copyTo func(io.Writer) error) error {
			if p.isInput(ctx, size, copyTo) || isOneOf(sources, name, size, copyTo) {
				return fmt.Errorf("%s: this puts %s in the image, where a policy could read it; move the file out of %s, or list it in .dockerignore there",
					where, filepath.Base(name), settings.Image)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// isInput reports whether a file has the bytes of one of the plan's datasets.
func (p *Plan) isInput(ctx context.Context, size int64, write content) bool {
	for i := range p.Spec.Datasets {
		for _, in := range p.Spec.Datasets[i].inputs() {
			if in.Size != size {
				continue
			}
			if got, _ := write.copyTo(ctx, io.Discard); got.Digest == in.Digest {
				return true
			}
		}
	}
	return false
}

// isOneOf reports whether a file is one of some Python sources, which have been decoded.
func isOneOf(sources []string, name string, size int64, write content) bool {
	var text bytes.Buffer
	if size == 0 || size > 4*maxTextFile || !isPython(name) || write(&text) != nil {
		return false
	}
	return slices.Contains(sources, strings.ReplaceAll(string(textfile.Decode(text.Bytes())), "\r\n", "\n"))
}
