package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"reflect"
	"strconv"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/memory"
	"github.com/apache/arrow/go/v15/arrow/util"
	"github.com/apache/arrow/go/v15/parquet"
	"github.com/apache/arrow/go/v15/parquet/compress"
	"github.com/apache/arrow/go/v15/parquet/pqarrow"

	"github.com/reprise/reprise/episodes"
)

// The keys of a Parquet file's metadata. The checksum covers the whole file, since Parquet's own
// leave out headers and the footer. It is computed with its own digits set to zero. The origin is
// the key that the file was written under and its fileSet's label, by which a misplaced file shows.
const (
	versionKey    = "reprise.format_version"
	originKey     = "reprise.origin"
	checksumKey   = "reprise.checksum"
	checksumLabel = "crc32c:"
	blankChecksum = "00000000"
)

// fileSet builds, in memory, one Parquet file for each table.
type fileSet struct {
	episodes, steps, events parquetFile
	count                   int // Of episodes.
	// label tells the files from those of the same name in another run.
	label string
}

// add appends the records as a row group of each file.
func (f *fileSet) add(records []episodes.Record) error {
	var rows []*episodes.Row
	var steps []*episodes.Step
	var events []*episodes.Event
	for i := range records {
		record := &records[i]
		rows = append(rows, &record.Episode)
		for j := range record.Steps {
			record.Steps[j].EpisodeID = record.Episode.EpisodeID
			steps = append(steps, &record.Steps[j])
		}
		for j := range record.Events {
			record.Events[j].EpisodeID = record.Episode.EpisodeID
			events = append(events, &record.Events[j])
		}
	}
	f.count += len(records)
	return errors.Join(episodesTable.write(&f.episodes, rows), stepsTable.write(&f.steps, steps), eventsTable.write(&f.events, events))
}

// save writes the finished files, that of episodes last, so that no episode is seen without its steps.
// If write finds a file there already, that one is kept.
func (f *fileSet) save(ctx context.Context, name string, write func(ctx context.Context, key string, data []byte) error) error {
	keys := []string{stepsTable.key(name), eventsTable.key(name), episodesTable.key(name)}
	for i, file := range []*parquetFile{&f.steps, &f.events, &f.episodes} {
		data, err := file.finish(keys[i] + " " + f.label)
		if err != nil {
			return fmt.Errorf("encode %s: %w", keys[i], err)
		}
		if err := write(ctx, keys[i], data); ignore(fs.ErrExist, err) != nil {
			return err
		}
	}
	return nil
}

type parquetFile struct {
	data   bytes.Buffer
	writer *pqarrow.FileWriter
}

func (t table[T]) write(file *parquetFile, rows []*T) (err error) {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, t.schema)
	defer builder.Release()
	builder.Reserve(len(rows))
	for i, field := range t.schema.Fields() {
		column := builder.Field(i)
		if list, ok := column.(*array.ListBuilder); ok { // Token ids come to megabytes, which would be copied each time that they double.
			items := 0
			for _, row := range rows {
				items += reflect.ValueOf(row).Elem().Field(i).Len()
			}
			list.ValueBuilder().Reserve(items)
		}
		for _, row := range rows {
			if v := reflect.ValueOf(row).Elem().Field(i); field.Nullable && v.IsZero() && v.Kind() != reflect.Map {
				column.AppendNull()
			} else {
				appendValue(column, v)
			}
		}
	}
	record := builder.NewRecord()
	defer record.Release()
	if file.writer == nil {
		file.writer, err = pqarrow.NewFileWriter(t.schema, &file.data, writerProperties(record), pqarrow.DefaultWriterProps())
	}
	if err != nil || len(rows) == 0 {
		return err
	}
	return file.writer.Write(record)
}

// promptColumns are those in which a step may repeat all of the one before, with the column beneath each that has its values.
var promptColumns = map[string]string{"prompt": "prompt", "prompt_token_ids": "prompt_token_ids.list.element"}

// Each page is compressed by itself, and so has the conversation up to its first step once more. The prompts of an
// episode therefore get pages that hold them all, and the lowest level of zstd that finds a whole prompt again.
const promptPageSize, promptLevel = 64 << 20, 3

// zstdThreshold is the size in bytes from which a column is compressed with zstd.
const zstdThreshold = 256 << 10

// writerProperties chooses a codec for each column of a file, given its first row group. Arrow v15
// builds a new zstd encoder for every page, with tables for every core, which for all the columns of
// a part comes to gigabytes of garbage on a large host. So only the large columns, which make up
// most of a file, get zstd, at the level with the smallest tables. The rest get Snappy, which needs
// no set-up. Dictionaries are off, as they save little once a page is compressed.
func writerProperties(first arrow.Record) *parquet.WriterProperties {
	options := []parquet.WriterProperty{
		parquet.WithCompression(compress.Codecs.Snappy), parquet.WithCompressionLevel(1),
		parquet.WithDictionaryDefault(false), parquet.WithStats(false),
		parquet.WithRootRepetition(parquet.Repetitions.Required), // As the specification has it. Arrow's own is REPEATED.
	}
	for i, column := range first.Columns() {
		if util.TotalArraySize(column) < zstdThreshold {
			continue
		}
		if leaf, ok := promptColumns[first.ColumnName(i)]; ok {
			options = append(options, parquet.WithDataPageSize(promptPageSize), parquet.WithCompressionLevelFor(leaf, promptLevel))
		}
		// Parquet keeps the values of a list or a map in a column beneath it.
		for _, leaf := range []string{"", ".list.element", ".key_value.value"} {
			options = append(options, parquet.WithCompressionFor(first.ColumnName(i)+leaf, compress.Codecs.Zstd))
		}
	}
	return parquet.NewWriterProperties(options...)
}

func (f *parquetFile) finish(origin string) ([]byte, error) {
	err := errors.Join(
		f.writer.AppendKeyValueMetadata(versionKey, strconv.Itoa(tableVersion)),
		f.writer.AppendKeyValueMetadata(originKey, origin),
		f.writer.AppendKeyValueMetadata(checksumKey, checksumLabel+blankChecksum),
		f.writer.Close(),
	)
	if err != nil {
		return nil, err
	}
	data := f.data.Bytes()
	copy(checksumDigits(data), checksum(data))
	return data, nil
}

// checksumDigits returns the bytes of a file's footer that hold its checksum, or nil.
func checksumDigits(data []byte) []byte {
	start := bytes.LastIndex(data, []byte(checksumLabel))
	if start < 0 || start+len(checksumLabel+blankChecksum) > len(data) {
		return nil
	}
	return data[start+len(checksumLabel):][:len(blankChecksum)]
}

func checksum(data []byte) string { return fmt.Sprintf("%08x", crc32.Checksum(data, castagnoli)) }
