package trace

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/xattr"
	"github.com/reprise/reprise/runner/internal/seccomp"
)

// gVisor refuses to give a file a capability. Under wire.Trace's Setcap, a Tracer does nothing but have
// a build's step keep it under another name, which is changed back in the step's layer.

// CapabilityStandIn is that name.
const CapabilityStandIn = "user.reprise.capability"

// needlessCapabilities are those that a file may be given. gVisor ignores a file's capabilities, but any
// of its users can ping and listen on any port. For another, the step fails as it should.
const needlessCapabilities = 1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_NET_RAW

var (
	settingCalls = []uint32{unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR}
	gettingCalls = []uint32{unix.SYS_GETXATTR, unix.SYS_LGETXATTR, unix.SYS_FGETXATTR}
)

// SetcapFilter is Filter for a command under Setcap.
func SetcapFilter() []unix.SockFilter {
	return seccomp.Program(func(abi seccomp.ABI) seccomp.Code {
		return abi.On(seccomp.Trace, slices.Concat(settingCalls, gettingCalls)...)
	})
}

// renameCapability is for a call that has an attribute's name as its second argument.
func (th *thread) renameCapability() {
	if name, _ := th.text(th.argument(2)); name != xattr.Capability {
		return
	}
	if slices.Contains(settingCalls, th.registers.number()) {
		const permittedAt, permittedHighAt, size = 4, 12, 20 // In struct vfs_cap_data.
		value := th.read(th.argument(3), size)
		if value == nil || binary.LittleEndian.Uint32(value[permittedAt:])&^needlessCapabilities != 0 || binary.LittleEndian.Uint32(value[permittedHighAt:]) != 0 {
			return
		}
	}
	th.replace(2, th.scratch().putText(CapabilityStandIn))
}
