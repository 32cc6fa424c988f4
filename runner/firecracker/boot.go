package firecracker

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path"
	"runtime"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/internal/kernel"
	"github.com/reprise/reprise/runner/internal/wire"
	"github.com/reprise/reprise/snapshots"
)

// commandLine makes a panic end the monitor at once, and skips probes for what a microVM lacks.
// Huge pages are off because the first touch of one dirties 2 MiB of a clone. The last three lines spare a
// clone pages: those of security modules that have no policy, of statistics that nothing reads, of slabs
// that are filled long before their use, of the ACPI interpreter, which each restore's event would run,
// and of the timers that look for memory to compact and sum up its statistics.
const commandLine = "console=ttyS0 quiet reboot=k panic=-1 oops=panic " +
	"i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd swiotlb=noforce cryptomgr.notests " +
	"transparent_hugepage=never rcupdate.rcu_expedited=1 nowatchdog audit=0 " +
	"lsm=landlock,yama psi=0 noautogroup slub_max_order=0 " +
	"initcall_blacklist=ged_driver_init tsc=nowatchdog randomize_kstack_offset=off " +
	"sysctl.vm.compaction_proactiveness=0 sysctl.vm.stat_interval=60"

const (
	// maxCPUs is Firecracker's limit.
	maxCPUs = 32
	// guestID is the guest's vsock address. Each machine has a vsock to itself, so all have the same.
	guestID = 3
)

// guestMiB adds room for the kernel, its tables of pages, the guest and the warm interpreter.
// The task's processes are held to limit by a cgroup in the guest.
func guestMiB(limit int64) int64 { return 128 + (limit+limit/32)>>20 }

// vCPUs is no more than this process's cpuset has, since vCPUs that share a core spin on each other's locks.
func vCPUs(limits runner.Limits) int { return min(limits.CPUs, runtime.NumCPU(), maxCPUs) }

// drive is a disk: its file in the monitor's folder, the store's file behind one that is read-only, and where the guest mounts it.
type drive struct {
	file, source string
	wire.Disk
}

// readOnlyDisks are those that all machines of a Spec share. agent is empty if it has none.
type readOnlyDisks struct {
	snapshots.Disks
	agent string
}

func (b *Backend) readOnlyDisks(ctx context.Context, spec runner.Spec) (readOnlyDisks, error) {
	image, agent, err := spec.Disks(ctx, b.store)
	return readOnlyDisks{image, agent.Top}, err
}

// drives are in the order in which the guest names them.
func drives(disks readOnlyDisks) []drive {
	all := []drive{{file: diskFile, Disk: wire.Disk{Device: "/dev/vda", Path: "/scratch"}}}
	for _, d := range [][2]string{{imageFile, disks.Top}, {hostFile, disks.Host}, {agentFile, disks.agent}} {
		if file, source := d[0], d[1]; source != "" {
			all = append(all, drive{file, source, wire.Disk{Device: "/dev/vd" + string(rune('a'+len(all))), Path: "/" + file, ReadOnly: true}})
		}
	}
	return all
}

func (v *vmm) shareImage(disks readOnlyDisks) (err error) {
	for _, d := range drives(disks)[1:] {
		err = errors.Join(err, v.share(d.source, d.file))
	}
	return err
}

func (b *Backend) initrd(spec runner.Spec, disks readOnlyDisks, modules []kernel.File) []byte {
	boot := wire.Boot{
		Link: wire.LinkVsock, Kernel: wire.KernelOwn, Modules: kernel.Paths(modules),
		Root: wire.Root{Top: "/image", Under: map[string][]string{}}, Stage: "/stage", Scratch: "/scratch",
		Memory: spec.Limits.Memory, Disk: spec.Limits.Disk, Processes: spec.Limits.Processes, CPUs: spec.Limits.CPUs,
		Warm: spec.Warm, Env: spec.Image.Env,
	}
	for _, d := range drives(disks) {
		boot.Disks = append(boot.Disks, d.Disk)
	}
	for _, name := range disks.Under {
		boot.Root.Under[name] = []string{"/host/" + path.Base(name)}
	}
	if disks.agent != "" {
		boot.Root.Agent = "/" + agentFile
	}
	config, _ := json.Marshal(boot) // Plain structs always marshal.
	return kernel.Initrd(b.guest, append([]kernel.File{{Path: wire.BootFile, Data: config}}, modules...))
}

// boot gives a new monitor its files and devices, and starts the guest.
func (b *Backend) boot(ctx context.Context, v *vmm, spec runner.Spec, disks readOnlyDisks) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := b.makeDisk(ctx, v.path(diskFile), spec.Limits.Disk); err != nil {
		return err
	}
	modules, err := b.modules, error(nil)
	if spec.Bridges {
		if modules, err = b.kernel.BridgingModules(); err != nil {
			return err
		}
	}
	err = errors.Join(
		v.give(diskFile), v.holdDisk(), v.shareImage(disks), v.share(b.vmlinux, kernelFile),
		os.WriteFile(v.path(initrdFile), b.initrd(spec, disks, modules), 0o400), v.give(initrdFile),
	)
	if err != nil {
		return err
	}
	if err := v.api.configure(ctx, spec.Limits, drives(disks)); err != nil {
		return err
	}
	start := &models.InstanceActionInfo{ActionType: new(models.InstanceActionInfoActionTypeInstanceStart)}
	if _, err := v.api.CreateSyncAction(operations.NewCreateSyncActionParamsWithContext(ctx).WithInfo(start)); err != nil {
		return err
	}
	return os.Remove(v.path(initrdFile))
}

func (a *api) configure(ctx context.Context, limits runner.Limits, drives []drive) error {
	size := &models.MachineConfiguration{
		VcpuCount: new(int64(vCPUs(limits))), MemSizeMib: new(guestMiB(limits.Memory)), TrackDirtyPages: true,
	}
	if _, err := a.PutMachineConfiguration(operations.NewPutMachineConfigurationParamsWithContext(ctx).WithBody(size)); err != nil {
		return err
	}
	source := &models.BootSource{KernelImagePath: new(kernelFile), InitrdPath: initrdFile, BootArgs: commandLine}
	if _, err := a.PutGuestBootSource(operations.NewPutGuestBootSourceParamsWithContext(ctx).WithBody(source)); err != nil {
		return err
	}
	for _, d := range drives {
		body := &models.Drive{
			DriveID: &d.file, PathOnHost: &d.file, IsReadOnly: &d.ReadOnly, IsRootDevice: new(false), IoEngine: new(models.DriveIoEngineSync),
		}
		if _, err := a.PutGuestDriveByID(operations.NewPutGuestDriveByIDParamsWithContext(ctx).WithDriveID(d.file).WithBody(body)); err != nil {
			return err
		}
	}
	vsock := &models.Vsock{GuestCid: new(int64(guestID)), UdsPath: new(vsockSocket)}
	_, err := a.PutGuestVsock(operations.NewPutGuestVsockParamsWithContext(ctx).WithBody(vsock))
	return err
}
