package guest

import (
	"io"

	"github.com/reprise/reprise/runner/internal/diff"
	"github.com/reprise/reprise/runner/internal/wire"
)

// sentLayer is what the guest remembers of the last layer that had a Name.
type sentLayer struct {
	name  string
	index diff.Index
}

// sendLayer answers a request for a Layer. It reads every file that the sandbox has written, even to send only edits:
// a write through mmap to a file on tmpfs changes none of its times.
func (g *guest) sendLayer(w io.Writer, request *wire.Layer) error {
	if request.Name == "" {
		return g.packLayer(w, request)
	}
	var old diff.Index
	if last := g.sentLayer.Load(); last != nil && last.name == request.Since {
		old = last.index
	}
	var differ *diff.Differ
	if request.Since == "" {
		differ = diff.New(old, diff.Records, nil)
		w = io.MultiWriter(w, differ)
	} else {
		differ = diff.New(old, diff.Records, diff.Stream{W: w})
		w = differ
	}
	if err := g.packLayer(w, request); err != nil {
		return err
	}
	index, err := differ.Finish()
	if err == nil {
		g.sentLayer.Store(&sentLayer{request.Name, index})
	}
	return err
}
