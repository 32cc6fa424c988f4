package datasets

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/textfile"
)

// formats lists every format that Load reads. A row or a folder is of the first that recognises
// it, so a format stands before any looser one. Each is defined in a file of its own.
var formats = []Format{
	sweBenchFormat,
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
	environmentFormat,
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
	ReadFolder       func(dir string, dataset *Folders) (Task, error)
}

// legacyFormats are those by which the runs that have no format on record were read.
var legacyFormats = []string{"humaneval", "mbpp", "apps", "answer", "prompt"}

// FormatNames lists the formats that a row can be read by.
func FormatNames() (names []string) {
	for _, format := range formats {
		if format.Read != nil {
			names = append(names, format.Name)
		}
	}
	return names
}

// CheckFormat refuses a name that is not empty and no format's.
func CheckFormat(name string) error {
	if name == "" || slices.ContainsFunc(formats, func(f Format) bool { return f.Name == name }) {
		return nil
	}
	return fmt.Errorf("there is no dataset format %q; the formats are %s", name, strings.Join(FormatNames(), ", "))
}

// rowFormat returns the format of a row, or an error that says what each format needs.
func (o Options) rowFormat(row *Row) (*Format, error) {
	for i := range formats {
		switch format := &formats[i]; {
		case format.Read == nil, o.Legacy && !slices.Contains(legacyFormats, format.Name):
		case format.Name == o.Format, o.Format == "" && format.Recognizes != nil && format.Recognizes(row):
			return format, nil
		}
	}
	if o.Format != "" {
		return nil, fmt.Errorf("%q is not a format of rows; those are %s", o.Format, strings.Join(FormatNames(), ", "))
	}
	var unread string
	if name := row.unreadTests(&promptFormat); name != "" {
		unread = fmt.Sprintf(", so the tests in %q cannot be run", name)
	}
	return nil, fmt.Errorf(`the row is of no known format%s: it needs a "prompt", a "question" with an "answer", or the fields of a `+
		"benchmark, but has %.20q. The formats are %s", unread, slices.Sorted(maps.Keys(row.Fields)), strings.Join(FormatNames(), ", "))
}

// rowReader knows a table's header by the fields that all formats share, or by those of any one.
var rowReader = textfile.Reader{Columns: slices.Concat([]string{"answer"}, questionNames, textfile.IDNames, labelNames), Hints: formatFields()}

func formatFields() []string {
	names := []string{"messages"}
	for _, format := range formats {
		names = append(names, format.Fields...)
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(names, systemNames))))
}

// respell returns a table's row with the columns that its format reads under that format's names, such as
// "entry_point" for "Entry Point". The others keep their spelling, by which a user's grader reads them.
func (o Options) respell(row []byte) []byte {
	given, _ := textfile.ParseFields(row) // A table's row is always an object.
	renamed := func(names []string) textfile.Fields {
		fields := maps.Clone(given)
		for name, value := range given {
			if known := textfile.ColumnName(name, names); !slices.Contains(names, name) && fields[known] == nil {
				fields[known] = value
				delete(fields, name)
			}
		}
		return fields
	}
	names := rowReader.Hints
	if format, err := o.rowFormat(&Row{Fields: renamed(names)}); err == nil {
		if o.Legacy || format.Name == promptFormat.Name || format.Name == EnvironmentFormat {
			return row
		}
		names = format.Fields
	}
	row, _ = json.Marshal(renamed(names)) // Each value has been parsed.
	return row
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
