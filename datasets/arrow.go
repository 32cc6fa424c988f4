package datasets

import (
	"os"

	"github.com/reprise/reprise/datasets/internal/arrowfile"
	"github.com/reprise/reprise/internal/textfile"
)

// arrowRows calls each for every row of an Arrow IPC file. A row's Line is its number, from 1.
func arrowRows(path string, spill spill, each func(textfile.Row) error) error {
	f, err := os.Open(path)
	if err != nil {
		return pathError(path, err)
	}
	defer func() { _ = f.Close() }()
	rows := rowWriter{each: each}
	err = arrowfile.Read(f, arrowfile.Options{Limit: maxBatch, InMemory: spill.above, SpoolDir: spill.dir}, func(batch arrowfile.Batch) error {
		rows.evict = batch.Evict
		return rows.write(batch.Schema().Fields(), batch.Columns(), batch.NumRows())
	})
	if err == nil && rows.number == 0 {
		err = textfile.ErrEmpty
	}
	if err != nil {
		return pathError(path, err)
	}
	return nil
}
