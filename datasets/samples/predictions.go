package samples

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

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

func (f *File) addPredictions(byID textfile.Fields, line int) error {
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		var fields textfile.Fields
		_ = json.Unmarshal(byID[id], &fields) // It is an object.
		if err := f.addPrediction(fields, id, line); err != nil {
			return fmt.Errorf("under %.100q: %w", id, err)
		}
	}
	return nil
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
