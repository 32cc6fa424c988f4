package delta

import (
	"slices"
	"testing"
)

func TestListsThatExtendEachOtherShareMemoryAndStayApart(t *testing.T) {
	var p Prefixes[[]int, int]
	var given, shared [][]int
	arrays, held := map[*int]int{}, 0
	for turn := range 400 {
		list := slices.Repeat([]int{turn % 2}, 10*(turn+1)) // Two threads take turns.
		if turn%50 == 49 {
			list[len(list)/2] = -1
		}
		got := p.Share(slices.Clone(list))
		given, shared, arrays[&got[0]] = append(given, list), append(shared, got), max(arrays[&got[0]], len(got))
		_ = append(shared[turn/2], -2)
	}
	for _, size := range arrays {
		held += size
	}
	if total := len(slices.Concat(given...)); !slices.EqualFunc(given, shared, slices.Equal) || held > total/10 {
		t.Errorf("the lists have changed, or their %d items take the room of %d", total, held)
	}
}
