package spool

import "hash/maphash"

// Names numbers distinct names from 0, in the order in which they are first added. It takes 10 to 15 bytes of
// memory for each, however long. It is safe for concurrent use as a List is.
type Names struct {
	list List
	// slots is a hash table with linear probing.
	slots []slot
}

// slot is empty if its number is 0. Otherwise that is one more than the number of a name with the hash.
type slot struct{ hash, number uint32 }

var seed = maphash.MakeSeed()

// NewNames returns an empty set. dir is as in List.
func NewNames(dir string) *Names { return &Names{list: List{Dir: dir}, slots: make([]slot, 16)} }

// Len returns the number of names.
func (n *Names) Len() int { return n.list.Len() }

// Name returns the name that has a number.
func (n *Names) Name(number int) (string, error) {
	fields, err := n.list.Get(number)
	if err != nil {
		return "", err
	}
	return string(fields[0]), nil
}

// Find returns a name's number, or -1.
func (n *Names) Find(name string) (int, error) {
	found, _, err := n.search(name)
	return int(found.number) - 1, err
}

// Add returns a name's number, and gives it the next if it is new.
func (n *Names) Add(name string) (number int, isNew bool, err error) {
	if 5*n.Len() >= 4*len(n.slots) {
		n.grow()
	}
	found, hash, err := n.search(name)
	if err != nil || found.number > 0 {
		return int(found.number) - 1, false, err
	}
	if err := n.list.Append([]byte(name)); err != nil {
		return -1, false, err
	}
	*found = slot{hash, uint32(n.Len())}
	return n.Len() - 1, true, nil
}

// search returns the slot that has a name, or else the empty one for it, and the name's hash.
func (n *Names) search(name string) (_ *slot, hash uint32, _ error) {
	hash = uint32(maphash.String(seed, name))
	for at := n.home(hash); ; at = (at + 1) % len(n.slots) {
		s := &n.slots[at]
		if s.number == 0 {
			return s, hash, nil
		}
		if s.hash != hash {
			continue
		}
		if stored, err := n.Name(int(s.number) - 1); err != nil || stored == name {
			return s, hash, err
		}
	}
}

// home returns the first slot that a hash may have.
func (n *Names) home(hash uint32) int { return int(uint64(hash) * uint64(len(n.slots)) >> 32) }

func (n *Names) grow() {
	old := n.slots
	n.slots = make([]slot, len(old)*3/2)
	for _, s := range old {
		if s.number == 0 {
			continue
		}
		at := n.home(s.hash)
		for n.slots[at].number != 0 {
			at = (at + 1) % len(n.slots)
		}
		n.slots[at] = s
	}
}
