package diff

import (
	"bytes"
	"errors"
	"io"
	"testing"
)

func TestReplayRefusesEditsThatDoNotFit(t *testing.T) {
	const oldSize, limit = 4 * RecordSize, 6 * RecordSize
	for name, test := range map[string]struct {
		edits [][2]int64
		want  error
	}{
		"sound":            {[][2]int64{{RecordSize, 3 * RecordSize}, {0, RecordSize}}, nil},
		"past the end":     {[][2]int64{{RecordSize, oldSize}}, ErrMalformed},
		"before the start": {[][2]int64{{-RecordSize, RecordSize}}, ErrMalformed},
		"part of a record": {[][2]int64{{0, 1}}, ErrMalformed},
		"of no length":     {[][2]int64{{0, 0}}, ErrMalformed},
		"cut short":        {[][2]int64{{newBytes, RecordSize}}, ErrMalformed},
		"over the limit":   {[][2]int64{{0, oldSize}, {0, oldSize}}, ErrTooLarge},
	} {
		var sent bytes.Buffer
		for _, edit := range test.edits {
			if err := (Stream{&sent}).Copy(edit[0], edit[1]); err != nil {
				t.Fatal(err)
			}
		}
		if size, err := Replay(&sent, Stream{io.Discard}, oldSize, limit); !errors.Is(err, test.want) || err == nil && size != oldSize {
			t.Errorf("%s: %d bytes, and the error %v", name, size, err)
		}
	}
}
