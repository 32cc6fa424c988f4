// Package spool keeps what is read from large files where it takes no memory, and can be read again in any order.
//
// Small amounts stay in memory. The rest goes to temporary files that have no name, so that nothing else can change
// them, and they are gone when their List is garbage collected or the process ends, however it does.
package spool

import (
	"encoding/binary"
	"errors"
	"math"
)

// List is a series of records, numbered from 0, each of which is some fields of bytes. The zero value is
// empty. Once the last has been appended it is safe for concurrent use. After an error of Append it is of no use.
type List struct {
	// Dir is the folder for its files, as for Create.
	Dir string

	// records has each field after its length, and ends the offset at which each record ends.
	records, ends tape
}

const endSize = 8

// Len returns the number of records.
func (l *List) Len() int { return int(l.ends.size() / endSize) }

// Append adds a record.
func (l *List) Append(fields ...[]byte) error {
	if l.Len() == math.MaxInt32 {
		return errors.New("there are too many rows")
	}
	var number [binary.MaxVarintLen64]byte
	for _, field := range fields {
		length := binary.AppendUvarint(number[:0], uint64(len(field)))
		if err := l.records.write(l.Dir, length); err != nil {
			return err
		}
		if err := l.records.write(l.Dir, field); err != nil {
			return err
		}
	}
	return l.ends.write(l.Dir, binary.LittleEndian.AppendUint64(number[:0], uint64(l.records.size())))
}

// Get returns the fields of a record, which are the caller's own.
func (l *List) Get(number int) (fields [][]byte, err error) {
	var bounds [2 * endSize]byte
	if number == 0 {
		err = l.ends.read(bounds[endSize:], 0)
	} else {
		err = l.ends.read(bounds[:], int64(number-1)*endSize)
	}
	if err != nil {
		return nil, err
	}
	start, end := binary.LittleEndian.Uint64(bounds[:]), binary.LittleEndian.Uint64(bounds[endSize:])
	record := make([]byte, end-start)
	if err := l.records.read(record, int64(start)); err != nil {
		return nil, err
	}
	for fields = make([][]byte, 0, 4); len(record) > 0; {
		length, n := binary.Uvarint(record)
		fields, record = append(fields, record[n:][:length:length]), record[n:][length:]
	}
	return fields, nil
}

// Int returns a number as a field.
func Int(number int) []byte { return binary.AppendVarint(nil, int64(number)) }

// ParseInt undoes Int.
func ParseInt(field []byte) int {
	number, _ := binary.Varint(field)
	return int(number)
}
