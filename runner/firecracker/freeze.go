package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"golang.org/x/sync/errgroup"

	"github.com/reprise/reprise/internal/holes"
)

// A monitor writes a snapshot under these names, since those of the one that it came from are taken.
// The store gets copies, so that no monitor has ever had its files open for writing.
const newState, newMemory = "new-" + stateFile, "new-" + memoryFile

// Freeze implements runner.Freezer.
func (m *machine) Freeze(ctx context.Context, dir string) error {
	// What a guest has not written since its boot is zero.
	onlyDirty := m.frozen == stateID{}
	if onlyDirty {
		m.awaitRest(ctx)
	}
	err := m.snapshot(ctx, onlyDirty, func() error {
		return errors.Join(m.markDisk(), create(filepath.Join(dir, diskFile), func(target *os.File) error { return cloneFile(target, m.disk) }))
	})
	if err == nil {
		err = clone(m.path(newMemory), filepath.Join(dir, memoryFile))
	}
	return m.finishFreeze(dir, err)
}

// FreezeChanges implements runner.ChangeFreezer. It writes the state, and a patch each for memory and disk.
func (m *machine) FreezeChanges(ctx context.Context, chain []string, dir string) error {
	return m.finishFreeze(dir, m.freezeChanges(ctx, chain, dir))
}

func (m *machine) freezeChanges(ctx context.Context, chain []string, dir string) error {
	parent, err := lastStateID(chain)
	if err != nil {
		return err
	}
	// Dirty pages and the disk's mark count from the last freeze. For any other parent, or on a file system
	// whose holes and times cannot be relied on, all is compared in the pause.
	onlyDirty := parent == m.frozen && m.holesAreExact()
	diskPatch := filepath.Join(dir, diskFile+patchSuffix)
	// Otherwise the disk is compared while the guest runs, and in the pause only if it was written to again.
	if onlyDirty && m.diskWritten() {
		err = m.compareDisk(ctx, chain, diskPatch)
	} else {
		err = create(diskPatch, func(target *os.File) error { return writePatch(ctx, target, parent, nil, nil, nil) })
	}
	if err != nil {
		return err
	}
	err = m.snapshot(ctx, onlyDirty, func() error {
		if onlyDirty && !m.diskWritten() {
			return nil
		}
		return errors.Join(os.Remove(diskPatch), m.compareDisk(ctx, chain, diskPatch))
	})
	if err != nil {
		return err
	}
	memory, err := openUntrusted(m.path(newMemory))
	if err != nil {
		return err
	}
	defer func() { _ = memory.Close() }()
	memoryPatch := filepath.Join(dir, memoryFile+patchSuffix)
	if !onlyDirty {
		return compare(ctx, chain, memoryFile, memory, memoryPatch)
	}
	dirty, _, err := holes.Data(memory, blockSize)
	if err != nil {
		return err
	}
	return create(memoryPatch, func(target *os.File) error { return writePatch(ctx, target, parent, memory, dirty, nil) })
}

func (m *machine) compareDisk(ctx context.Context, chain []string, patch string) error {
	if err := m.markDisk(); err != nil {
		return err
	}
	return compare(ctx, chain, diskFile, m.disk, patch)
}

// compare makes the patch that leads from the named file of a chain to now.
func compare(ctx context.Context, chain []string, name string, now *os.File, patch string) error {
	before, err := openPatched(chain, name)
	if err != nil {
		return err
	}
	defer before.close()
	return create(patch, func(target *os.File) error { return before.writeDifference(ctx, target, now) })
}

// snapshot pauses the guest, has the monitor write newState and newMemory, and calls saveDisk before it resumes.
// What the guest has yet to write to the disk is in memory. With onlyDirty, the pages that neither the guest
// nor a device has written since the last snapshot are holes.
func (m *machine) snapshot(ctx context.Context, onlyDirty bool, saveDisk func() error) error {
	if err := m.api.setState(ctx, models.VMStatePaused); err != nil {
		return err
	}
	files := &models.SnapshotCreateParams{SnapshotType: models.SnapshotCreateParamsSnapshotTypeFull, SnapshotPath: new(newState), MemFilePath: new(newMemory)}
	if onlyDirty {
		files.SnapshotType = models.SnapshotCreateParamsSnapshotTypeDiff
	}
	if _, err := m.api.CreateSnapshot(operations.NewCreateSnapshotParamsWithContext(ctx).WithBody(files)); err != nil {
		return err
	}
	if err := saveDisk(); err != nil {
		return err
	}
	return m.api.setState(ctx, models.VMStateResumed)
}

// finishFreeze adds the state to a snapshot, unless err says that it failed. It then stops the machine,
// which may have been left paused, or have forgotten which pages are dirty.
func (m *machine) finishFreeze(dir string, err error) error {
	if err == nil {
		err = errors.Join(clone(m.path(newState), filepath.Join(dir, stateFile)), os.Remove(m.path(newState)), os.Remove(m.path(newMemory)))
	}
	if err == nil {
		m.frozen, err = readStateID(dir)
	}
	if err != nil {
		return m.blame(fmt.Errorf("freezing a microVM: %w", err))
	}
	return nil
}

// Merge implements runner.Merger.
func (b *Backend) Merge(ctx context.Context, chain []string, dir string) error {
	merges, ctx := errgroup.WithContext(ctx)
	for _, name := range []string{memoryFile, diskFile} {
		merges.Go(func() error {
			file, err := openPatched(chain, name)
			if err != nil {
				return err
			}
			defer file.close()
			return create(filepath.Join(dir, name), func(target *os.File) error { return file.writeWhole(ctx, target) })
		})
	}
	if err := merges.Wait(); err != nil {
		return err
	}
	return clone(filepath.Join(chain[len(chain)-1], stateFile), filepath.Join(dir, stateFile))
}
