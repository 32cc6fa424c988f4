package store

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestADigestMapAgreesWithAGoMap(t *testing.T) {
	t.Parallel()
	const names = 20_000
	random, want := rand.New(rand.NewPCG(1, 1)), map[digest]int{}
	var got digestMap
	for number := 1; number <= names; number++ {
		d := digestOf(fmt.Sprint(random.IntN(names)))
		equal(t, "before a put", got.get(d), want[d])
		got.put(d, number)
		want[d] = number
	}
	for name := range names {
		d := digestOf(fmt.Sprint(name))
		equal(t, "at the end", got.get(d), want[d])
	}
}
