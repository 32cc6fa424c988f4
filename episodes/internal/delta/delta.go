// Package delta stores a series of lists, such as the prompts of an episode, so that what they repeat of each other is there once.
package delta

import (
	"errors"
	"hash/maphash"
	"slices"
	"unicode/utf8"
)

// ErrBroken is the error of a Delta that does not follow the lists that its Series has.
var ErrBroken = errors.New("a prompt refers to an earlier one that is not there")

// Delta is one list of a series, as parts that are joined in order.
type Delta[L any] struct {
	// Number is the list's place in its series, from 0.
	Number int       `json:"number"`
	Parts  []Part[L] `json:"parts"`
}

// Part is Count items of the earlier list From, beginning At an offset, and then the New ones.
type Part[L any] struct {
	From  int `json:"from,omitempty"`
	At    int `json:"at,omitempty"`
	Count int `json:"count,omitempty"`
	New   L   `json:"new,omitempty"`
}

// Series holds the lists so far, whether they came by Encode or by Decode, so that a reader can go on as a writer.
// It keeps the lists that it is given and returns, and nobody may change them. It is not safe for concurrent use.
type Series[L ~[]E, E comparable] struct {
	// width is the length of a block, which is the least that counts as repeated. hash takes one.
	width int
	hash  func(block L) uint64
	// mayStart reports whether a part can begin with an item.
	mayStart func(E) bool

	lists  []L
	shared Prefixes[L, E]
	// blocks finds a block by its hash, in the latest of the first indexed lists that has it at a multiple of width.
	blocks  map[uint64]place
	indexed int
}

type place struct{ list, at int32 }

var seed = maphash.MakeSeed()

// NewTokens returns an empty series of lists of token ids.
func NewTokens() *Series[[]int32, int32] {
	const width = 16
	return &Series[[]int32, int32]{
		width: width, hash: func(block []int32) uint64 { return maphash.Comparable(seed, [width]int32(block)) },
		mayStart: func(int32) bool { return true },
	}
}

// Text is valid UTF-8. In JSON it is a string.
type Text []byte

// MarshalText returns the text as it is.
func (t Text) MarshalText() ([]byte, error) { return t, nil }

// UnmarshalText keeps a copy of the text.
func (t *Text) UnmarshalText(text []byte) error {
	*t = slices.Clone(text)
	return nil
}

// NewTexts returns an empty series of texts.
func NewTexts() *Series[Text, byte] {
	return &Series[Text, byte]{width: 64, hash: func(block Text) uint64 { return maphash.Bytes(seed, block) }, mayStart: utf8.RuneStart}
}

// Encode adds a list to the series, and returns it in terms of those before it.
func (s *Series[L, E]) Encode(list L) *Delta[L] {
	s.index()
	d := &Delta[L]{Number: len(s.lists)}
	var part Part[L]
	done := 0
	for at := 0; at+s.width <= len(list) && len(s.blocks) > 0; at++ {
		next, start := s.match(list, done, at)
		if next.Count == 0 {
			continue
		}
		if part.New = list[done:start]; start > 0 {
			d.Parts = append(d.Parts, part)
		}
		part, done = next, start+next.Count
		at = max(at, done-1)
	}
	part.New = list[done:]
	d.Parts = append(d.Parts, part)
	s.lists = append(s.lists, s.shared.Share(list))
	return d
}

// match finds the block at an offset of a list in an earlier one, and widens it as far as the two agree, but
// not back past done. It returns that stretch and where it starts in the list, or the zero Part.
func (s *Series[L, E]) match(list L, done, at int) (_ Part[L], start int) {
	found, ok := s.blocks[s.hash(list[at:at+s.width])]
	if !ok {
		return Part[L]{}, 0
	}
	earlier, shift := s.lists[found.list], int(found.at)-at
	start, end := at, at
	for start > done && start+shift > 0 && list[start-1] == earlier[start-1+shift] {
		start--
	}
	for end < len(list) && end+shift < len(earlier) && list[end] == earlier[end+shift] {
		end++
	}
	for start < end && !s.mayStart(list[start]) {
		start++
	}
	for end > start && end < len(list) && !s.mayStart(list[end]) {
		end--
	}
	return Part[L]{From: int(found.list), At: start + shift, Count: end - start}, start
}

// index brings blocks up to date. Of equal blocks in one list it keeps the first, which the most can follow.
func (s *Series[L, E]) index() {
	if s.blocks == nil {
		s.blocks = map[uint64]place{}
	}
	for ; s.indexed < len(s.lists); s.indexed++ {
		list := s.lists[s.indexed]
		for at := (len(list)/s.width - 1) * s.width; at >= 0; at -= s.width {
			s.blocks[s.hash(list[at:at+s.width])] = place{int32(s.indexed), int32(at)}
		}
	}
}

// Decode returns the list that a Delta stands for, and adds it to the series.
func (s *Series[L, E]) Decode(d *Delta[L]) (L, error) {
	if d.Number != len(s.lists) {
		return nil, ErrBroken
	}
	var pieces []L
	for _, part := range d.Parts {
		if part.Count != 0 {
			if min(part.From, part.At, part.Count) < 0 || part.From >= len(s.lists) || part.Count > len(s.lists[part.From])-part.At {
				return nil, ErrBroken
			}
			pieces = append(pieces, s.lists[part.From][part.At:][:part.Count])
		}
		pieces = append(pieces, part.New)
	}
	list := s.shared.Share(slices.Concat(pieces...))
	s.lists = append(s.lists, list)
	return list, nil
}
