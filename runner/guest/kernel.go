package guest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// startKernel makes a kernel that is the sandbox's own ready for the guest. The kernel's init does
// the early work, and then runs itself again as PID 1 of a new namespace, in which the sandbox sees
// none of the kernel's threads. Only that second one returns without an error.
func startKernel(boot wire.Boot) error {
	// A clone's first touches of its pages are slow enough to be preempted, by a signal that touches many more.
	// So does shrinking a stack, which a collection before the snapshot can leave for later.
	selfEnv = append(selfEnv, "GODEBUG=asyncpreemptoff=1,gcshrinkstackoff=1")
	if _, err := os.Stat(boot.Stage); err == nil {
		if err := mountNew(mount, "proc", "/proc", unix.MS_NOSUID, ""); err != nil {
			return err
		}
		return setUpNetwork(boot)
	}
	if err := prepareKernel(boot); err != nil {
		return err
	}
	child, err := os.StartProcess("/init", []string{"reprise-guest"}, &os.ProcAttr{
		Env: selfEnv, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID},
	})
	if err != nil {
		return err
	}
	state, err := child.Wait()
	return errors.Join(fmt.Errorf("the guest ended: %v", state), err)
}

func prepareKernel(boot wire.Boot) error {
	if err := errors.Join(mountNew(mount, "devtmpfs", "/dev", unix.MS_NOSUID, ""), os.Mkdir(boot.Stage, 0o755)); err != nil {
		return err
	}
	// The kernel gives its first process only 4,096.
	_ = syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: wire.MaxOpenFiles, Max: wire.MaxOpenFiles})
	// Since Linux 6.0 this option spares each process that joins a cgroup a wait for every CPU.
	// Without cgroups at all, the watchdog holds the limits.
	if mountNew(mount, "cgroup2", ownCgroups, unix.MS_NOSUID, "favordynmods") != nil {
		_ = mountNew(mount, "cgroup2", ownCgroups, unix.MS_NOSUID, "")
	}
	for _, path := range boot.Modules {
		if err := loadModule(path); err != nil {
			return fmt.Errorf("loading %s: %w", path, err)
		}
	}
	stopThrottlingWrites()
	for _, disk := range boot.Disks {
		if err := mountDisk(disk); err != nil {
			return err
		}
	}
	return unix.Sethostname([]byte(hostname))
}

// stopThrottlingWrites turns off what measures each disk's latency, whose timers would run in every clone.
// The host's page cache takes the writes, so there is no queue to keep short.
func stopThrottlingWrites() {
	const sys = "/sysfs"
	if mountNew(mount, "sysfs", sys, unix.MS_NOSUID, "") != nil {
		return
	}
	defer func() { _ = unix.Unmount(sys, 0) }()
	settings, _ := filepath.Glob(sys + "/block/*/queue/wbt_lat_usec") // Some kernels have none.
	for _, path := range settings {
		_ = os.WriteFile(path, []byte("0"), 0)
	}
}

func loadModule(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if err := unix.FinitModule(int(file.Fd()), "", 0); err != nil && err != unix.EEXIST {
		return err
	}
	return os.Remove(path) // The initrd is memory, and memory goes into every snapshot.
}

func mountDisk(disk wire.Disk) error {
	if err := os.MkdirAll(disk.Path, 0o755); err != nil {
		return err
	}
	// These options leave the kernel no work to do in the background, which it would do in every clone.
	const lazy, lazier = "noinit_itable", "noinit_itable,no_prefetch_block_bitmaps"
	flags, options := uintptr(unix.MS_NOATIME), lazier
	if disk.ReadOnly {
		flags, options = flags|unix.MS_RDONLY, ""
	}
	for tries := 0; ; tries++ {
		err := mount(disk.Device, disk.Path, "ext4", flags, options)
		if errors.Is(err, unix.EINVAL) && options == lazier { // Linux before 5.13 neither has that option nor needs it.
			options = lazy
			continue
		}
		if !errors.Is(err, unix.ENOENT) || tries >= 500 {
			return err
		}
		time.Sleep(10 * time.Millisecond) // The device is still being probed.
	}
}

// entropyPool is opened once, before any task could replace the device.
var entropyPool = sync.OnceValues(func() (int, error) { return unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0) })

// refreshKernel makes a clone's clock right, and its random numbers its own.
func refreshKernel(hello *wire.Hello) error {
	now := unix.NsecToTimespec(hello.UnixNano)
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return fmt.Errorf("setting the clock: %w", err)
	}
	fd, err := entropyPool()
	if err != nil {
		return fmt.Errorf("reseeding: %w", err)
	}
	// struct rand_pool_info: bits of entropy, size in bytes, and the bytes.
	pool := binary.NativeEndian.AppendUint32(nil, uint32(8*len(hello.Entropy)))
	pool = binary.NativeEndian.AppendUint32(pool, uint32(len(hello.Entropy)))
	pool = append(pool, hello.Entropy...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool[0]))); errno != 0 {
		return fmt.Errorf("adding entropy: %w", errno)
	}
	if err := unix.IoctlSetInt(fd, unix.RNDRESEEDCRNG, 0); err != nil {
		return fmt.Errorf("reseeding: %w", err)
	}
	return nil
}
