package seccomp

import "slices"

// ABI is one way of making system calls.
type ABI struct {
	// Arch is its AUDIT_ARCH value.
	Arch uint32
	// forms pairs the 64-bit number of a call with one of this ABI's. It is nil for the 64-bit ABI itself.
	forms [][2]uint32
	// socketCall is the number of the call that stands for all those on sockets, or 0.
	socketCall uint32
}

// sharedFrom is the number from which a call has the same one in every ABI.
const sharedFrom = 424

// The first argument of socketcall says which call it stands for. The second points to that call's arguments.
const (
	CallSocket     = 1
	CallSetsockopt = 14
	CallSendmsg    = 16
	CallSendmmsg   = 20
)

// Compat returns the ABI of 32-bit programs. Its Arch is 0 where they do not run.
func Compat() ABI { return compat }

// Numbers returns those of the ABI's calls that do what a 64-bit one does.
func (abi ABI) Numbers(call uint32) (numbers []uint32) {
	if abi.forms == nil || call >= sharedFrom {
		return []uint32{call}
	}
	for _, form := range abi.forms {
		if form[0] == call {
			numbers = append(numbers, form[1])
		}
	}
	return numbers
}

// Native returns the 64-bit number of one of the ABI's calls, and whether it is known.
func (abi ABI) Native(number uint32) (uint32, bool) {
	if abi.forms == nil || number >= sharedFrom {
		return number, true
	}
	i := slices.IndexFunc(abi.forms, func(form [2]uint32) bool { return form[1] == number })
	if i < 0 {
		return 0, false
	}
	return abi.forms[i][0], true
}

// IsSocketCall reports whether a number is that of the ABI's socketcall.
func (abi ABI) IsSocketCall(number uint32) bool { return number != 0 && number == abi.socketCall }

// On runs then, which must end the filter, for every form of the calls.
func (abi ABI) On(then Code, calls ...uint32) Code {
	var numbers []uint32
	for _, call := range calls {
		numbers = append(numbers, abi.Numbers(call)...)
	}
	return ifAmong(numbers, then)
}

// OnSocketCall is On for the calls that are made through socketcall.
func (abi ABI) OnSocketCall(then Code, calls ...uint32) Code {
	if abi.socketCall == 0 {
		return nil
	}
	code := Argument(1)
	for _, call := range calls {
		code = append(code, If(call, then)...)
	}
	return If(abi.socketCall, append(code, load(offsetNumber)...))
}
