package seccomp

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func TestIfAmongPicksExactlyItsValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.SampledFrom([]int{0, 1, 2, 3, 5, 63, 64, 65, 150}).Draw(t, "count")
		values := rapid.SliceOfN(rapid.Uint32Range(0, 500), count, count).Draw(t, "values")
		padding := slices.Repeat(load(offsetNumber), rapid.SampledFrom([]int{0, 126, 127, 300}).Draw(t, "padding"))
		var program []bpf.Instruction
		for _, i := range slices.Concat(load(offsetNumber), ifAmong(values, append(padding, Trace...)), Allow) {
			program = append(program, bpf.RawInstruction{Op: i.Code, Jt: i.Jt, Jf: i.Jf, K: i.K}.Disassemble())
		}
		machine, err := bpf.NewVM(program)
		if err != nil {
			t.Fatal(err)
		}
		for number := range uint32(502) {
			got, err := machine.Run(binary.BigEndian.AppendUint32(nil, number))
			if found := got == unix.SECCOMP_RET_TRACE; err != nil || found != slices.Contains(values, number) {
				t.Fatalf("%d gives %#x, %v", number, got, err)
			}
		}
	})
}
