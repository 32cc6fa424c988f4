package emulator

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Init does nothing unless this process is the emulated host's /init, and then it never returns.
func Init() {
	text, err := os.ReadFile(planFile)
	if os.Getpid() != 1 || err != nil {
		return
	}
	var p plan
	if err = json.Unmarshal(text, &p); err == nil {
		err = p.start()
	}
	if err == nil {
		go sendHeartbeats()
		err = os.WriteFile(statusPort, fmt.Appendln(nil, p.run()), 0)
	}
	if err != nil {
		fmt.Println("emulated host:", err)
	}
	_ = unix.IoctlSetInt(1, unix.TCSBRK, 1) // Let the console drain.
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
	os.Exit(1)
}

// start loads the modules, and leaves the initrd for the disk: the jailer cannot work in an initrd.
func (p plan) start() error {
	if settings, err := unix.IoctlGetTermios(1, unix.TCGETS); err == nil {
		settings.Oflag &^= unix.OPOST // Lines end as they were written.
		_ = unix.IoctlSetTermios(1, unix.TCSETS, settings)
	}
	for _, path := range p.Modules {
		module, err := os.ReadFile(path)
		if err == nil {
			err = unix.InitModule(module, "")
		}
		if err != nil {
			return fmt.Errorf("loading %s: %w", path, err)
		}
	}
	if err := mountAll([][4]string{{"devtmpfs", "/dev", "devtmpfs"}, {"/dev/vda", "/disk", "ext4", "noinit_itable"}}); err != nil {
		return err
	}
	if err := errors.Join(os.Chdir("/disk"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/")); err != nil {
		return fmt.Errorf("switching root: %w", err)
	}
	return errors.Join(
		mountAll([][4]string{
			{"devtmpfs", "/dev", "devtmpfs"}, {"proc", "/proc", "proc"}, {"sysfs", "/sys", "sysfs"},
			{"cgroup2", "/sys/fs/cgroup", "cgroup2"}, {"devpts", "/dev/pts", "devpts"}, {"tmpfs", "/dev/shm", "tmpfs"},
		}),
		os.Chmod("/dev/kvm", 0o666), os.Symlink("/proc/self/fd", "/dev/fd"), unix.Sethostname([]byte("emulated")), loopbackUp(),
	)
}

// mountAll takes the source, target, kind and options of each mount.
func mountAll(mounts [][4]string) error {
	for _, m := range mounts {
		if err := errors.Join(os.MkdirAll(m[1], 0o755), unix.Mount(m[0], m[1], m[2], 0, m[3])); err != nil {
			return fmt.Errorf("mounting %s: %w", m[1], err)
		}
	}
	return nil
}

func loopbackUp() error {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	lo, _ := unix.NewIfreq("lo") // Only a long name fails.
	lo.SetUint16(unix.IFF_UP)
	return errors.Join(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, lo), unix.Close(socket))
}

func (p plan) run() (status int) {
	for _, job := range p.Jobs {
		fmt.Println("$", job)
		began := time.Now()
		code, err := job.run(p.Env)
		if err != nil {
			fmt.Println(err)
		}
		fmt.Printf("exit status %d after %s\n", code, time.Since(began).Round(time.Second))
		status = cmp.Or(status, code)
	}
	return status
}

// run collects orphans while it waits, as an init must.
func (j Job) run(env []string) (int, error) {
	const cannotRun = 127
	home := fmt.Sprint("/home/", j.User)
	if err := errors.Join(os.MkdirAll(home, 0o700), os.Chown(home, j.User, j.User)); err != nil {
		return cannotRun, err
	}
	cmd := exec.Command(j.Argv[0], j.Argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = home, append([]string{"HOME=" + home}, env...), os.Stdout, os.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(j.User), Gid: uint32(j.User)}}
	if err := cmd.Start(); err != nil {
		return cannotRun, err
	}
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
		case err != nil && err != syscall.EINTR:
			return cannotRun, err
		case pid == cmd.Process.Pid && status.Signaled():
			return 128 + int(status.Signal()), nil
		case pid == cmd.Process.Pid:
			return status.ExitStatus(), nil
		}
	}
}
