package gvisor

import (
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/internal/wire"
)

// guestCapabilities hold only inside gVisor's kernel.
var guestCapabilities = []string{
	"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SETGID", "CAP_SETUID",
	"CAP_SETPCAP", "CAP_NET_BIND_SERVICE", "CAP_SYS_CHROOT", "CAP_SYS_ADMIN", "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE",
	"CAP_NET_ADMIN", "CAP_NET_RAW", "CAP_SETFCAP", "CAP_MKNOD", "CAP_AUDIT_WRITE",
}

type object = map[string]any

// rlimits are the two that runsc would otherwise take from this process, and freeze into the snapshot.
var rlimits = []object{
	{"type": "RLIMIT_NOFILE", "soft": wire.MaxOpenFiles, "hard": wire.MaxOpenFiles},
	{"type": "RLIMIT_FSIZE", "soft": uint64(unix.RLIM_INFINITY), "hard": uint64(unix.RLIM_INFINITY)},
}

// writeBundle writes the OCI runtime configuration: the guest, with the image's folders read-only.
// The guest makes the overlay itself, in gVisor's memory, so a checkpoint holds the disk too.
func writeBundle(dir, root string, spec runner.Spec, tree wire.Root) error {
	var mounts []object
	var err error
	bring := func(source string) string {
		inside := "/" + strconv.Itoa(len(mounts))
		mounts = append(mounts, object{"destination": inside, "source": source, "type": "bind", "options": []string{"bind", "ro"}})
		if mkdir := os.MkdirAll(root+inside, 0o755); mkdir != nil {
			err = mkdir
		}
		return inside
	}
	boot := wire.Boot{
		Link: wire.LinkStdio, Kernel: wire.KernelGVisor, Stage: "/stage", Root: wire.Root{Top: bring(tree.Top), Under: map[string][]string{}, FIFOs: tree.FIFOs},
		Memory: spec.Limits.Memory, Disk: spec.Limits.Disk, Processes: spec.Limits.Processes, CPUs: spec.Limits.CPUs, Warm: spec.Warm, Env: spec.Image.Env,
	}
	for _, name := range slices.Sorted(maps.Keys(tree.Under)) {
		for _, source := range tree.Under[name] {
			boot.Root.Under[name] = append(boot.Root.Under[name], bring(source))
		}
	}
	if tree.Agent != "" {
		boot.Root.Agent = bring(tree.Agent)
	}
	if err != nil {
		return err
	}
	argument, err := json.Marshal(boot)
	if err != nil {
		return err
	}
	config, err := json.Marshal(object{
		"ociVersion": "1.0.2", "hostname": "sandbox", "mounts": mounts,
		"root": object{"path": root, "readonly": true},
		"process": object{
			"args": append([]string{"/reprise-guest", "guard"}, wire.Arguments(string(argument))...), "env": []string{"GOMAXPROCS=1"}, "cwd": "/",
			"user":         object{"uid": 0, "gid": 0},
			"rlimits":      rlimits,
			"capabilities": object{"bounding": guestCapabilities, "effective": guestCapabilities, "permitted": guestCapabilities},
		},
		"linux": object{"namespaces": []object{{"type": "pid"}, {"type": "mount"}, {"type": "network"}, {"type": "ipc"}, {"type": "uts"}}},
	})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600)
}

// maxFIFOs bounds what the guest's command line has to hold.
const maxFIFOs = 256

// findFIFOs returns the paths of a folder's FIFOs, relative to it.
func findFIFOs(dir string) (names []string) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() == fs.ModeNamedPipe && len(names) < maxFIFOs {
			names = append(names, name)
		}
		return nil
	})
	return names
}
