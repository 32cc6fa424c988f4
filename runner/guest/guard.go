package guest

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// runGuard runs the guest, and exits with wire.GuestEnded when that does.
func runGuard(boot wire.Boot) error {
	_, exited, err := new(reaper).start(self, roleArgs(roleInit, boot), &syscall.ProcAttr{
		Env: selfEnv, Files: descriptors(0, 1, 2), Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS, Setsid: true},
	})
	if err != nil {
		return err
	}
	<-exited
	os.Exit(wire.GuestEnded)
	return nil
}
