// Package seccomp assembles seccomp filters that treat a machine's 64-bit and 32-bit programs alike.
// Callers name a system call by its 64-bit number.
package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

// Code is part of a filter. It tests one value, which is the call's number until Argument loads another.
type Code = []unix.SockFilter

// Offsets in struct seccomp_data, on a little-endian machine.
const offsetNumber, offsetArch, offsetArguments = 0, 4, 16

// These end a filter. Nothing may change them.
var (
	Allow  = end(unix.SECCOMP_RET_ALLOW)
	Trace  = end(unix.SECCOMP_RET_TRACE)
	Notify = end(unix.SECCOMP_RET_USER_NOTIF)
)

func end(action uint32) Code { return Code{{Code: unix.BPF_RET | unix.BPF_K, K: action}} }

// Fail ends a filter, and has the call return an error without being made.
func Fail(errno unix.Errno) Code { return end(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

func load(offset uint32) Code {
	return Code{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}

// Argument loads the lower half of an argument, counting from 1.
func Argument(n int) Code { return load(offsetArguments + 8*uint32(n-1)) }

// UpperHalf loads the other half.
func UpperHalf(n int) Code { return load(offsetArguments + 8*uint32(n-1) + 4) }

// And clears the value's other bits.
func And(mask uint32) Code { return Code{{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: mask}} }

// If runs then for one value. What follows runs too, unless then ends the filter.
func If(value uint32, then Code) Code { return when(unix.BPF_JEQ, value, then) }

// IfAbove is If for all greater values.
func IfAbove(value uint32, then Code) Code { return when(unix.BPF_JGT, value, then) }

// IfAny is If for the values that have any of the bits.
func IfAny(bits uint32, then Code) Code { return when(unix.BPF_JSET, bits, then) }

// ifAmong is If for any of several values, with a then that ends the filter. It finds them by halving:
// Linux runs a filter for every call's number as it installs it, which each cell waits for.
func ifAmong(values []uint32, then Code) (code Code) {
	const reach, most = 255, 64 // A jump's longest, and how many values are sure to be within it.
	if len(then) > reach/2 {
		for _, value := range values {
			code = append(code, If(value, then)...)
		}
		return code
	}
	for some := range slices.Chunk(slices.Sorted(slices.Values(values)), most) {
		code = slices.Concat(code, search(some, 0, len(then)), then)
	}
	return code
}

// search jumps over the next toFound instructions for one of the sorted values, and over skipped more for any other.
func search(values []uint32, toFound, skipped int) (code Code) {
	if half := len(values) / 2; half > 1 {
		upper := search(values[half:], toFound, skipped)
		lower := search(values[:half], len(upper)+toFound, skipped)
		return slices.Concat(Code{{Code: unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K, K: values[half], Jt: uint8(len(lower))}}, lower, upper)
	}
	for i, value := range values {
		code = append(code, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: uint8(len(values) - 1 - i + toFound)})
	}
	code[len(code)-1].Jf = uint8(toFound + skipped)
	return code
}

func when(test uint16, value uint32, then Code) Code {
	jump := unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value}
	if len(then) <= 255 {
		jump.Jf = uint8(len(then))
		return append(Code{jump}, then...)
	}
	jump.Jt = 1 // Only an unconditional jump reaches further.
	return append(Code{jump, {Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(len(then))}}, then...)
}

// Program returns a whole filter from the rules for each ABI. It allows the calls that they leave
// undecided, and refuses all of an unknown ABI.
func Program(rules func(ABI) Code) Code {
	code := load(offsetArch)
	for _, abi := range abis {
		code = append(code, If(abi.Arch, slices.Concat(load(offsetNumber), rules(abi), Allow))...)
	}
	return append(code, Fail(unix.ENOSYS)...)
}
