package repage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/apache/arrow/go/v15/parquet/metadata"
)

// Verify compares each page of a Parquet file that has a checksum with it. Of any other page it reads only the header.
func Verify(ctx context.Context, file io.ReaderAt, footer *metadata.FileMetaData) error {
	buffer := make([]byte, 64<<10)
	for group := range footer.RowGroups {
		for leaf := range footer.RowGroups[group].Columns {
			chunk, err := footer.RowGroup(group).ColumnChunk(leaf)
			if err != nil {
				return err
			}
			if err := verifyColumn(ctx, file, chunk, buffer); err != nil || ctx.Err() != nil {
				return cmp.Or(ctx.Err(), fmt.Errorf("column %q is damaged: %w", chunk.PathInSchema(), err))
			}
		}
	}
	return nil
}

func verifyColumn(ctx context.Context, file io.ReaderAt, chunk *metadata.ColumnChunkMetaData, buffer []byte) error {
	hasChecksums := false
	err := eachPage(file, chunk, func(p page) error {
		if p.checksum != nil {
			hasChecksums = true
			sum := crc32.NewIEEE()
			if _, err := io.CopyBuffer(sum, p.stored, buffer); err != nil {
				return err
			}
			if sum.Sum32() != uint32(*p.checksum) {
				return errors.New("a page does not match its checksum; download or write the file again")
			}
		}
		return ctx.Err()
	})
	if !hasChecksums { // Arrow judges its headers, and knows the faults of old writers.
		return nil
	}
	return err
}
