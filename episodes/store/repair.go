package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"
)

// damagedDir holds a copy of each file that Repair has replaced or removed. Nothing is ever deleted from it.
const damagedDir = "damaged/"

// Repair mends damaged parts, manifests and batches, and returns a sentence for each fault that it
// has mended. A damaged part is written again from what the journal still has of it. Its other
// episodes are then no longer recorded, so a resume runs them again. A sound run is not written to.
//
// Nothing else may be writing to the run, and other Stores of it must be opened again afterwards.
// If Repair is killed, the fault that it was mending is still found, and the next call finishes the work.
func (s *Store) Repair(ctx context.Context) ([]string, error) {
	s.flushed = index{} // It may cover parts that have been damaged since.
	r := &repair{Store: s}
	var last int
	for _, format := range append(partKeys(partFormat), manifestFormat) {
		number, err := s.highest(ctx, format)
		if err != nil {
			return nil, err
		}
		last = max(last, number)
	}
	err := errors.Join(r.batches(ctx, journalDir), r.batches(ctx, asideDir))
	for number := 1; err == nil && number <= last; number++ {
		err = r.part(ctx, number)
	}
	if err == nil {
		err = r.errorFiles(ctx)
	}
	return r.mended, err
}

// repair has a method for each kind of object that Repair mends.
type repair struct {
	*Store
	mended []string
}

// mend calls fix if fault is damage, and otherwise returns fault, which may be nil. It first copies
// the objects that fix will change to damagedDir, where one that is missing leaves an empty file.
func (r *repair) mend(ctx context.Context, fault error, keys []string, remedy string, fix func() error) error {
	if !errors.Is(fault, ErrCorrupt) {
		return fault
	}
	for _, key := range keys {
		data, err := r.blobs.ReadFile(ctx, key)
		if ignore(fs.ErrNotExist, err) != nil {
			return err
		}
		if err := r.blobs.Put(ctx, fmt.Sprintf("%s%s.%d", damagedDir, key, time.Now().UnixNano()), data); err != nil {
			return err
		}
	}
	if err := fix(); err != nil {
		return err
	}
	r.mended = append(r.mended, fmt.Sprintf("%v; %s", errors.Unwrap(fault), remedy)) // Unwrap drops the advice to repair.
	return nil
}

// batches removes the damaged batches under dir.
func (r *repair) batches(ctx context.Context, dir string) error {
	listed, err := r.listBatches(ctx, dir)
	for _, key := range keysOf(listed) {
		var b batch
		_, fault := r.readJSON(ctx, key, &b)
		if fault == nil {
			_, fault = b.unpack()
			fault = r.named(key, fault)
		}
		err = errors.Join(err, r.mend(ctx, fault, []string{key}, "moved to "+damagedDir, func() error { return r.blobs.Delete(ctx, key) }))
	}
	return err
}

// part mends a part and its manifest. The parts before it must be sound.
func (r *repair) part(ctx context.Context, number int) error {
	var m manifest
	key := manifestKey(number)
	_, fault := r.readJSON(ctx, key, &m)
	if errors.Is(fault, fs.ErrNotExist) {
		fault = r.named(key, errMissing)
	}
	// The batches that it named are flushed again if they are still there, and no episode is kept twice.
	if err := r.mend(ctx, fault, []string{key}, "replaced", func() error { return r.blobs.Put(ctx, key, seal([]byte("{}"))) }); err != nil {
		return err
	}
	batches, err := r.readManifested(ctx, m)
	if err != nil {
		return err
	}
	remedy := "the part's episodes are taken out of the tables, and what was left of its files is in " + damagedDir
	if len(batches) > 0 && len(batches) == len(m.Journal) {
		remedy = "rebuilt from the journal"
	}
	keys := partKeys(partName(number))
	_, fault = r.openPart(ctx, partName(number), tableNames, "episode_id")
	return r.mend(ctx, fault, keys, remedy, func() error {
		// An empty file of episodes keeps the part damaged until all three files have been replaced.
		if err := r.blobs.Put(ctx, keys[0], nil); err != nil {
			return err
		}
		// The index takes in the earlier parts, which is all that writePart needs, and stops at that file.
		if err := r.readFlushed(ctx); ignore(ErrCorrupt, err) != nil {
			return err
		}
		return r.writePart(ctx, r.newDraft(number, batches, nil), r.blobs.Put)
	})
}

// errorFiles writes errors.parquet again, from the errors that are set aside.
func (r *repair) errorFiles(ctx context.Context) error {
	_, unpublished, fault := r.openErrors(ctx)
	if len(unpublished) > 0 {
		fault = r.named(episodesTable.key(errorsName), corrupt("it is missing, or lacks some errors"))
	}
	return r.mend(ctx, fault, partKeys(errorsName), "written again", func() error { return r.publishErrors(ctx) })
}

// Repairs returns a number that grows before Repair changes a part. When it does, a reader that
// keeps what it has read must start again.
func (s *Store) Repairs(ctx context.Context) (int, error) {
	entries, err := s.blobs.List(ctx, damagedDir)
	return len(entries), err
}

// Lost returns the ids of the episodes that Repair has set aside and that have not been recorded
// since. It cannot name those of a part whose three files were all unreadable.
func (s *Store) Lost(ctx context.Context) (ids []string, err error) {
	recorded, _, err := s.Recorded(ctx)
	if err != nil {
		return nil, err
	}
	entries, err := s.blobs.List(ctx, damagedDir)
	for _, entry := range entries {
		data, readErr := s.blobs.ReadFile(ctx, entry.Key)
		err = errors.Join(err, readErr)
		file, fault := openParquet(data)
		if fault != nil || strings.Contains(entry.Key, errorsName) {
			continue
		}
		// Every table has the column episode_id, so any intact file can be read as one of episodes.
		rows, readErr := episodesTable.decode(ctx, file, []string{"episode_id"})
		err = errors.Join(err, readErr)
		for i := range rows {
			ids = append(ids, rows[i].EpisodeID)
		}
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), recorded), err
}
