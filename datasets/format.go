package datasets

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// formats lists every format that Load reads. A row or a folder is of the first that recognises
// it, so a format stands before any looser one. Each is defined in a file of its own.
var formats = []Format{
	verlFormat,
	evalPlusFormat,
	bigCodeBenchFormat,
	bigCodeBenchInstructFormat,
	leetCodeFormat,
	humanEvalPackFormat,
	multiPLEFormat,
	humanEvalFormat,
	mbppFormat,
	liveCodeBenchFormat,
	codeContestsFormat,
	tacoFormat,
	appsFormat,
	choiceFormat,
	mathFormat,
	answerFormat,
	promptFormat,
	harborFormat,
}

// Format is one way in which datasets publish their tasks: as rows, or as a folder for each task.
// It sets Recognizes and Read, or else RecognizesFolder and ReadFolder.
type Format struct {
	Name string
	// Fields lists the fields of a row that Read uses, beside the id and the labels that all formats have.
	Fields []string
	// Ignores lists the fields that look like tests, and that the benchmark's own evaluator does not run either.
	Ignores []string

	Recognizes func(row *Row) bool
	// Read fills in the task's Prompt, and whatever the row has of Reference, Timeout, Function, Cases
	// and Answer. It reports a fault with the row's fail method.
	Read func(row *Row, task *Task)

	RecognizesFolder func(dir string) bool
	// ReadFolder is told if a run has stored the task already, so that it has to open.
	ReadFolder func(dir string, stored bool) (Task, error)
}

// rowFormat returns the format of a row, or an error that says what each format needs.
func rowFormat(row *Row) (*Format, error) {
	var known []string
	for i := range formats {
		if format := &formats[i]; format.Recognizes != nil {
			if format.Recognizes(row) {
				return format, nil
			}
			known = append(known, format.Name+" ("+strings.Join(format.Fields, ", ")+")")
		}
	}
	return nil, fmt.Errorf(`the row is of no known format: it needs a "prompt", a "question" with an "answer", or the fields of a `+
		"benchmark, but has %.20q. The formats are %s", slices.Sorted(maps.Keys(row.Fields)), strings.Join(known, ", "))
}

// folderFormat returns the format of a task's folder, or nil if the folder is not a task.
func folderFormat(dir string) *Format {
	for i := range formats {
		if format := &formats[i]; format.RecognizesFolder != nil && format.RecognizesFolder(dir) {
			return format
		}
	}
	return nil
}
