package repage

import (
	"bufio"
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"

	"github.com/reprise/reprise/internal/spool"
)

func decode(t *testing.T, block []byte, size int) ([]byte, error) {
	out, err := spool.Create(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	const earlier = "an earlier page"
	_, _ = out.Write([]byte(earlier))
	if err := unsnappy(out, bufio.NewReader(bytes.NewReader(block)), int64(size)); err != nil {
		return nil, err
	}
	all, err := out.Map()
	return slices.Clone(all[len(earlier):]), err
}

// mixture returns noise, runs of one byte, and repeats of itself from near and far.
func mixture(r *rand.Rand, size int) []byte {
	text := []byte{0}
	for len(text) < size {
		switch length := 1 + r.IntN(1+size>>(2+r.IntN(16))); r.IntN(3) {
		case 0:
			for range length {
				text = append(text, byte(r.Uint32()))
			}
		default:
			for distance := 1 + r.IntN(len(text))>>r.IntN(20); length > 0; length-- {
				text = append(text, text[len(text)-distance])
			}
		}
	}
	return text
}

func TestSnappyBlocksAreDecodedAsTheLibraryDoes(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{1, 300, 70_000, 3 << 20, 3 << 20} {
		want := mixture(r, size)
		block := s2.EncodeSnappyBetter(nil, want) // It looks back beyond the window.
		if got, err := decode(t, block, len(want)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%d bytes came back as %d others: %v", len(want), len(got), err)
		}
	}
}

func TestADamagedSnappyBlockIsRefusedOrReadAsTheLibraryDoes(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	text := mixture(r, 2000)
	whole := s2.EncodeSnappy(nil, text)
	for _, block := range [][]byte{whole[:len(whole)-1], append(slices.Clone(whole), 0), nil} {
		if _, err := decode(t, block, len(text)); err == nil {
			t.Errorf("%d bytes of %d were taken for the block", len(block), len(whole))
		}
	}
	for range 500 {
		block := slices.Clone(whole)
		block[r.IntN(len(block))] = byte(r.Uint32())
		if got, err := decode(t, block, len(text)); err == nil {
			if want, err := s2.Decode(nil, block); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("the library gives other bytes, or %v", err)
			}
		}
	}
}
