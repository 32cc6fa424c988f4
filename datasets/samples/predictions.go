package samples

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/spool"
	"github.com/reprise/reprise/internal/textfile"
)

// The fields of one of SWE-bench's predictions.
const (
	instanceField = "instance_id"
	patchField    = "model_patch"
)

// holdsPredictions reports whether a row is an object of predictions by their ids.
func holdsPredictions(fields textfile.Fields) bool {
	for _, value := range fields {
		if value[0] != '{' {
			return false
		}
	}
	return len(fields) > 0
}

// noteRepeat sets Repeated if a key is not empty.
func (f *File) noteRepeat(key string, line int) {
	if key != "" && f.Repeated == nil {
		f.Repeated = fmt.Errorf("%s: an object has the key %.100q twice: keep one or, for two attempts, write each prediction on a line of its own", f.where(line), key)
	}
}

// repeatedKey returns a key that a valid JSON object has more than once, or "".
func repeatedKey(object []byte) string {
	decoder, seen := json.NewDecoder(bytes.NewReader(object)), map[string]bool{}
	var value json.RawMessage
	for _, err := decoder.Token(); err == nil && decoder.More(); err = decoder.Decode(&value) {
		token, _ := decoder.Token()
		key, _ := token.(string)
		if seen[key] && key != "" {
			return key
		}
		seen[key] = true
	}
	return ""
}

func (f *File) addPredictions(byID textfile.Fields, line int) error {
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		if err := f.addUnder(id, byID[id], line); err != nil {
			return err
		}
	}
	return nil
}

// addUnder adds the prediction that an object has under an id.
func (f *File) addUnder(id string, prediction []byte, line int) error {
	var fields textfile.Fields
	_ = json.Unmarshal(prediction, &fields) // It is an object.
	f.noteRepeat(repeatedKey(prediction), line)
	if err := f.addPrediction(fields, id, line); err != nil {
		return fmt.Errorf("under %.100q: %w", id, err)
	}
	return nil
}

// members holds the values of a file's first row, if that may be an object of all predictions, which can be of any size.
type members struct {
	values spool.List
	// numbers gives the place in values for each name. Of two with one name the later counts, and repeated is that name.
	numbers  map[string]int
	repeated string
	// isSample says that the row has turned out to be an ordinary one.
	isSample bool
}

func (m *members) add(name string, value []byte) error {
	if _, seen := m.numbers[name]; seen {
		m.repeated = cmp.Or(m.repeated, name)
	}
	m.numbers[name], m.isSample = m.values.Len(), m.isSample || value[0] != '{' || name == patchField
	return m.values.Append(value)
}

// addMembers is add for a row that has been taken apart.
func (f *File) addMembers(ctx context.Context, m *members, line int) error {
	if f.lists > 0 {
		return errMixedLists
	}
	if _, isPrediction := m.numbers[patchField]; isPrediction || !m.isSample {
		f.noteRepeat(m.repeated, line)
	}
	row := textfile.Fields{}
	for _, name := range slices.Sorted(maps.Keys(m.numbers)) {
		value, err := m.values.Get(m.numbers[name])
		switch {
		case err != nil:
		case m.isSample:
			row[name] = value[0]
		default:
			err = f.addUnder(name, value[0], line)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	if !m.isSample {
		return nil
	}
	return f.addFields(row, line)
}

// addPrediction adds a patch as a reply. A null one is empty. The id in the fields counts before the given one.
func (f *File) addPrediction(fields textfile.Fields, id string, line int) error {
	if fields[patchField] == nil {
		return fmt.Errorf("the prediction has no %q", patchField)
	}
	fields.DropNulls()
	patch, patchErr := fields.Text(patchField)
	own, idErr := fields.Scalar(fields.First(append([]string{instanceField}, textfile.IDNames...)...))
	id = strings.TrimSpace(cmp.Or(own, id))
	switch {
	case patchErr != nil, idErr != nil:
		return cmp.Or(idErr, patchErr)
	case id == "":
		return fmt.Errorf("the prediction has no %q", instanceField)
	case f.key != "":
		return fmt.Errorf("the row names its task by an id, and those before it by %q", f.key)
	case fields["actions"] != nil:
		return errors.New(`the row has both "model_patch" and "actions"; keep one`)
	}
	return f.keep(id, entry{text: []byte(patch), line: line, field: patchField})
}
