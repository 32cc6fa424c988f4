package episodes

import (
	"math"
	"testing"

	"github.com/reprise/reprise/episodes/policy"
)

func TestAPriceGivesTheCostOfAllThatWasPaidFor(t *testing.T) {
	t.Parallel()
	turns := []policy.Turn{{InputTokens: 1000, CachedTokens: 600, CacheWriteTokens: 200, OutputTokens: 10}, {Lost: policy.Usage{Input: 50, Output: 10}}}
	for text, want := range map[string]float64{"2,10,0.5": 1500e-6, "2, 10": 2400e-6, "0,0": 0, "": -1} {
		var settings Settings
		err := settings.Price.UnmarshalText([]byte(text))
		written, _ := settings.Price.MarshalText()
		var row Row
		if err == nil {
			err = settings.Price.UnmarshalText(written)
		}
		row.addUsage(turns, &settings)
		if err != nil || row.InputTokens != 1050 || (row.Cost == nil) != (text == "") || row.Cost != nil && math.Abs(*row.Cost-want) > 1e-12 {
			t.Errorf("%q: got %+v, %v", text, row, err)
		}
	}
	for _, text := range []string{"1", "1,2,3,4", "1,-2", "NaN,1", "Inf,1", "$1,2", "1,"} {
		if new(Price).UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was taken", text)
		}
	}
}
