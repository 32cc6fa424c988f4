package snapshots

import (
	"context"
	"errors"
	"io"
)

// Recording describes the recorded downloads from which a build is served. Its zero value stands for none.
type Recording struct {
	// Set identifies them. A step is reused only under the same one: any other has not added its downloads
	// to the set, and may have been given other bytes.
	Set string
	// Reach differs once the build could be given more, and Misses counts the requests that it has made in vain.
	// A step that succeeds despite one is reused only under the same Reach.
	Reach  string
	Misses func() int64
}

type recordingKey struct{}

// WithRecording returns a context for the builds that a Recording serves.
func WithRecording(ctx context.Context, recording Recording) context.Context {
	return context.WithValue(ctx, recordingKey{}, recording)
}

var (
	errMissed   = errors.New("the step succeeds without some of its downloads")
	errNotBuilt = errors.New("the layer is not in the store")
)

// onlineLayer is layer for a step that may download.
func (s *Store) onlineLayer(ctx context.Context, o object, write func(io.Writer) error) (string, error) {
	recording, _ := ctx.Value(recordingKey{}).(Recording)
	if recording.Set == "" {
		return s.layer(ctx, o, write)
	}
	whole, partial := o, o
	whole.key, partial.key = sum(o.key, recording.Set), sum(o.key, recording.Set, recording.Reach)
	digest, err := s.layer(ctx, whole, func(w io.Writer) error {
		if _, err := s.layer(ctx, partial, func(io.Writer) error { return errNotBuilt }); err == nil {
			return errMissed
		}
		before := recording.Misses()
		if err := write(w); err != nil || recording.Misses() == before {
			return err
		}
		return errMissed
	})
	// A caller shares the outcome of another that asks at the same time, which may only have been looking.
	for first := true; first && errors.Is(err, errMissed) || errors.Is(err, errNotBuilt); first = false {
		digest, err = s.layer(ctx, partial, write)
	}
	return digest, err
}
