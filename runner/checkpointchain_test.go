package runner

import (
	"testing"

	"github.com/reprise/reprise/snapshots"
)

func TestChainsEndSoThatSpaceAndRestoresStayInProportion(t *testing.T) {
	const steps = 10_000
	for name, sizeAt := range map[string]func(step int64) int64{
		"grows":     func(step int64) int64 { return step + 1 },
		"stays put": func(int64) int64 { return 8 },
	} {
		var chain []*snapshots.Snapshot
		var space, read int64
		for step := range int64(steps) {
			link := &snapshots.Snapshot{Size: 1}
			if len(chain) == 0 || isTooLong(chain) {
				chain, read, link.Size = nil, 0, sizeAt(step)
			}
			chain, space, read = append(chain, link), space+link.Size, read+link.Size
			if read > max(longChain+chain[0].Size, 3*sizeAt(step)) {
				t.Fatalf("of a state that %s, a restore at step %d reads %d steps' worth", name, step, read)
			}
		}
		if space > 5*steps/2 {
			t.Errorf("a state that %s takes %d steps' worth of space", name, space)
		}
	}
}
