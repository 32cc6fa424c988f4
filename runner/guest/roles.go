// Package guest is the program that serves the host's requests inside a sandbox.
//
// The guest is PID 1 and keeps its privileges. It runs nothing of a task's itself: commands go to
// cells, which are confined copies of the guest, and Python goes to forks of a warm interpreter.
// One binary plays every role, chosen by its first argument.
package guest

import (
	"encoding/json"
	"errors"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/reprise/reprise/runner/internal/wire"
)

const (
	roleInit     = "init"
	roleGuard    = "guard"
	roleTemplate = "template"
	roleWarm     = "warm"
	roleCell     = "cell"

	self = "/proc/self/exe"
)

// selfEnv keeps the Go runtime of each role small.
var selfEnv = []string{"GOMAXPROCS=1"}

// A series needs the main thread, as that is the one whose namespaces and root /proc shows.
// Only during initialisation is the main goroutine sure to be on it.
func init() {
	if len(os.Args) > 1 && os.Args[1] == roleInit {
		runtime.LockOSThread()
	}
}

// Main plays the role that args name. With none, it is the /init of a virtual machine.
func Main(args []string) error {
	if len(args) < 2 {
		config, err := os.ReadFile(wire.BootFile)
		if os.Getpid() != 1 || err != nil {
			return errors.New("this program runs inside Reprise's sandboxes; you want reprise")
		}
		args = []string{roleInit, string(config)}
	}
	config := strings.Join(args[1:], "")
	switch args[0] {
	case roleInit:
		return withConfig(runGuest, config)
	case roleGuard:
		return withConfig(runGuard, config)
	case roleTemplate:
		return withConfig(runTemplate, config)
	case roleCell:
		kind, _ := strconv.Atoi(config) // It is this program's own. Decoding JSON would slow each cell's start.
		return runCell(cellKind(kind))
	case roleWarm:
		runtime.LockOSThread() // Confinement is by thread, and this one goes on to exec.
		return withConfig(execInterpreter, config)
	}
	return errors.New("unknown role " + args[0] + "; are reprise and reprise-guest of the same release?")
}

// withConfig calls a role with its argument, decoded from JSON.
func withConfig[T any](role func(T) error, argument string) error {
	var config T
	if err := json.Unmarshal([]byte(argument), &config); err != nil {
		return err
	}
	return role(config)
}

// roleArgs is the command line on which Main takes a role.
func roleArgs(role string, config any) []string {
	return append([]string{"reprise-guest", role}, wire.Arguments(encode(config))...)
}

func encode(config any) string {
	text, _ := json.Marshal(config) // Plain structs always marshal.
	return string(text)
}
