package hostfs

import "testing"

// BenchmarkScan is what each process pays once for the host image, with this machine's /usr.
func BenchmarkScan(b *testing.B) {
	memo := b.TempDir() + "/digests"
	scan := func() {
		s := NewScanner("/", memo)
		if _, err := s.Scan(b.Context(), []string{"usr"}, NewView()); err != nil {
			b.Fatal(err)
		}
		if err := s.Close(); err != nil {
			b.Fatal(err)
		}
	}
	scan()
	for b.Loop() {
		scan()
	}
}
