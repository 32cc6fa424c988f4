package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// digest stands for an episode id or a journal key in a fixed, small space.
type digest [16]byte

func digestOf(name string) digest {
	sum := sha256.Sum256([]byte(name))
	return digest(sum[:16])
}

// digestMap maps digests to numbers in about 17 bytes each, which is half of what a Go map takes. It is
// the only part of a process that grows with its run. Ten bits of a digest pick a sorted bucket, which
// keeps 96 more. The zero value is empty.
type digestMap struct {
	buckets [][]digestEntry
}

const digestBuckets = 1 << 10

type digestEntry struct {
	rest   [12]byte
	number int32
}

func (m *digestMap) search(d digest) (bucket *[]digestEntry, place int, found bool) {
	bucket = &m.buckets[binary.BigEndian.Uint16(d[:])%digestBuckets]
	place, found = slices.BinarySearchFunc(*bucket, d, func(e digestEntry, d digest) int { return bytes.Compare(e.rest[:], d[4:]) })
	return bucket, place, found
}

// get returns 0 for a digest that has not been put.
func (m *digestMap) get(d digest) int {
	if m.buckets == nil {
		return 0
	}
	if bucket, place, found := m.search(d); found {
		return int((*bucket)[place].number)
	}
	return 0
}

func (m *digestMap) put(d digest, number int) {
	if m.buckets == nil {
		m.buckets = make([][]digestEntry, digestBuckets)
	}
	bucket, place, found := m.search(d)
	if !found {
		if n := len(*bucket); n == cap(*bucket) { // Append would double it.
			*bucket = append(make([]digestEntry, 0, n+n/8+1), *bucket...)
		}
		*bucket = slices.Insert(*bucket, place, digestEntry{rest: [12]byte(d[4:])})
	}
	(*bucket)[place].number = int32(number)
}
