package trace

import (
	"io"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/seccomp"
	"github.com/reprise/reprise/runner/internal/wire"
)

// disinherit takes from a process that is about to run the policy's code the open tests and rewards that
// it was not meant to have. In "while read a want; do ./solve $a; done </tests/cases" it would find the
// answers on its standard input. A file that nobody has read from yet is its input, and stays.
//
// It reports whether the present call is put off until then. A process that only imports the policy's
// code keeps the reward, as the tests' own code may be about to print it.
func (t *Tracer) disinherit(th *thread, executes bool) bool {
	for _, entry := range entries(th.proc("fd")) {
		fd, _ := strconv.Atoi(entry)
		name := th.openPath(fd)
		finding := wire.Finding{Rule: wire.HiddenTests, Path: name, Routine: true, Detail: "was open in the verifier, and was closed for the policy's program"}
		switch {
		case executes && !t.config.TestsWrite && isRewardFile(name):
			finding.Rule = wire.OwnFiles
		case t.config.ReadTests || !within(name, wire.TestsDir) || fd == 0 && th.hasInput:
			continue
		}
		flags := th.openFlags(fd)
		if flags&unix.O_CLOEXEC != 0 || finding.Rule == wire.HiddenTests && flags&unix.O_ACCMODE == unix.O_WRONLY {
			continue
		}
		take := func() {
			t.find(finding)
			th.errands = append(th.errands, func() { th.call(unix.SYS_CLOSE, uint64(fd)) })
			if fd <= 2 {
				th.errands = append(th.errands, func() { th.call(unix.SYS_OPENAT, 0, th.scratch().putText("/dev/null"), unix.O_RDWR) })
			}
		}
		if fd != 0 || finding.Rule != wire.HiddenTests {
			take()
			continue
		}
		th.errands = append(th.errands, func() { // Only Linux shows the offset in /proc.
			th.call(unix.SYS_LSEEK, 0, 0, io.SeekCurrent)
			th.onExit(func(offset int64) {
				if th.hasInput = offset <= 0; !th.hasInput {
					take()
				}
			})
		})
	}
	return th.runErrand()
}

// openFlags returns those of one of the thread's descriptors.
func (th *thread) openFlags(fd int) uint64 {
	_, rest, _ := strings.Cut(readText(th.proc("fdinfo/"+strconv.Itoa(fd)), 256), "flags:")
	octal, _, _ := strings.Cut(rest, "\n")
	flags, _ := strconv.ParseUint(strings.TrimSpace(octal), 8, 64)
	return flags
}

// runErrand has the thread make the next of its errands, and then begin the present call again. It reports whether there was one.
func (th *thread) runErrand() bool {
	if len(th.errands) == 0 {
		return false
	}
	errand, own := th.errands[0], th.registers
	th.errands = th.errands[1:]
	th.onExit(func(int64) {
		th.registers = own
		th.registers.rewind()
		th.storeRegisters()
	})
	errand()
	return true
}

// call puts another call in the place of the present one.
func (th *thread) call(number uint32, arguments ...uint64) {
	if th.registers.isCompat {
		number = seccomp.Compat().Numbers(number)[0]
	}
	for i, value := range arguments {
		*th.registers.argument(i + 1) = value
	}
	th.registers.setNumber(th.id, int32(number))
	th.storeRegisters()
}
