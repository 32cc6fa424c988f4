package delta

import "slices"

// maxChains is how many conversations may take turns, and each still share its memory.
const maxChains = 16

// Prefixes lets lists that extend each other lie in one array. The zero value is ready to use.
type Prefixes[L ~[]E, E comparable] struct {
	// chains holds the longest list of each array, the latest first. Only Share appends to one.
	chains []L
}

// Share returns a list equal to the one given. Neither may be changed afterwards, but it is safe to append to them.
func (p *Prefixes[L, E]) Share(list L) L {
	if len(list) == 0 {
		return list
	}
	chain := slices.Clip(list)
	for i, known := range p.chains {
		if n := min(len(known), len(list)); slices.Equal(known[:n], list[:n]) {
			chain, p.chains = append(known, list[n:]...), slices.Delete(p.chains, i, i+1)
			break
		}
	}
	p.chains = slices.Insert(p.chains[:min(len(p.chains), maxChains-1)], 0, chain)
	return slices.Clip(chain[:len(list)])
}
