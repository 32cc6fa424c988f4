package datasets

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise/reprise/internal/textfile"
)

var (
	keyLetter = regexp.MustCompile(`^\(?([A-Za-z])[.)]?$`)
	ownLabel  = regexp.MustCompile(`^\(?([A-Z])(?:\) ?|[.:] )`)
)

// optionList is the options of a multiple-choice question, as its row has them.
type optionList struct {
	texts []string
	// labels is set if the row names each option itself.
	labels []string
	// numeric says that an option is a JSON number.
	numeric bool
}

func (l *optionList) add(f *Row, label string, option json.RawMessage) {
	text, err := textfile.Fields{"option": option}.Scalar("option")
	if f.fail(err); option == nil || string(option) == "null" {
		f.fail(fmt.Errorf("option %d is missing", len(l.texts)+1))
		return
	}
	l.texts, l.numeric = append(l.texts, strings.TrimSpace(text)), l.numeric || option[0] != '"'
	if label != "" {
		l.labels = append(l.labels, label)
	}
}

// options reads a list, ARC's texts and labels, an object by letter, or a column for each letter.
func (f *Row) options() (l optionList) {
	name := f.First(optionNames...)
	raw := f.Unwrapped(name)
	var plain []json.RawMessage
	var byLetter map[string]json.RawMessage
	var parallel struct {
		Text  []json.RawMessage
		Label []string
	}
	switch {
	case raw == nil || string(raw) == "[]":
		for i := 0; i < len(letters) && f.Unwrapped(f.optionColumn(letters[i])) != nil; i++ {
			l.add(f, letters[i:i+1], f.Fields[f.optionColumn(letters[i])])
		}
		if next := len(l.texts) + 1; next < len(letters) && f.Unwrapped(f.optionColumn(letters[next])) != nil {
			f.fail(fmt.Errorf("option %c is empty", letters[next-1]))
		}
	case json.Unmarshal(raw, &plain) == nil:
		for _, option := range plain {
			if labelled, err := textfile.ParseFields(option); err == nil {
				label, _ := labelled.Scalar("label")
				l.add(f, label, labelled["text"])
			} else {
				l.add(f, "", option)
			}
		}
		l.dropOwnLabels()
	case json.Unmarshal(raw, &parallel) == nil && parallel.Text != nil && len(parallel.Text) == len(parallel.Label):
		for i, option := range parallel.Text {
			l.add(f, parallel.Label[i], option)
		}
	case json.Unmarshal(raw, &byLetter) == nil && byLetter["A"] != nil:
		textfile.Fields(byLetter).DropNulls()
		for _, letter := range slices.Sorted(maps.Keys(byLetter)) {
			l.add(f, letter, byLetter[letter])
		}
	default:
		f.fail(fmt.Errorf(`%q must be a JSON list of options, an object of them by letter, or the lists "text" and "label", not %.40s`, name, raw))
	}
	for f.has("answer_index") && len(l.texts) > 2 && l.texts[len(l.texts)-1] == "N/A" { // MMLU-Pro's padding.
		l.texts = l.texts[:len(l.texts)-1]
	}
	return l
}

// dropOwnLabels takes "A) " and so on from options that all start with their letter.
func (l *optionList) dropOwnLabels() {
	var bare optionList
	for i, text := range l.texts {
		label := ownLabel.FindStringSubmatch(text)
		if label == nil || label[1][0] != byte('A'+i) {
			return
		}
		bare.texts, bare.labels = append(bare.texts, text[len(label[0]):]), append(bare.labels, label[1])
	}
	*l = bare
}

// rightOption returns the index that a row's key names: by a label, a letter, an index from 0, or the option's text.
// It refuses a key that names different options in two of these ways.
func (f *Row) rightOption(l optionList) int {
	name := f.First(keyNames...)
	key, err := f.Scalar(name)
	f.fail(err)
	key = strings.TrimSpace(key)
	letter := keyLetter.FindStringSubmatch(key)
	// Beside an index, an "answer" that is no capital letter is only the option's text.
	if index := f.First(indexNames...); index != "" && name != index && (letter == nil || key != strings.ToUpper(key)) {
		name = index
		key, err = f.Scalar(name)
		f.fail(err)
		letter = keyLetter.FindStringSubmatch(key)
	}
	if i := slices.Index(l.labels, key); i >= 0 && len(l.labels) == len(l.texts) {
		return i
	}
	index, notNumber := strconv.Atoi(key)
	if letter != nil {
		index = int(strings.ToUpper(letter[1])[0] - 'A')
	}
	inRange := (letter != nil || notNumber == nil) && index >= 0 && index < len(l.texts)
	certain := f.First(indexNames...) != "" || notNumber == nil && f.Fields[name][0] != '"' && !l.numeric
	switch text := slices.Index(l.texts, key); {
	case inRange && (certain || text < 0 || l.texts[index] == key):
		return index
	case inRange:
		f.fail(fmt.Errorf(`%q is %.40q, which may be option %c or the text of option %c: add an "answer_index", counted from 0`, name, key, letters[index], letters[text]))
	case text >= 0 && !certain:
		return text
	case notNumber == nil:
		f.fail(fmt.Errorf("%q is %s, but the %d options are counted from 0: write the right one's letter", name, key, len(l.texts)))
	default:
		f.fail(fmt.Errorf("%q is %.40q, which is not the letter, the index or the text of any of the %d options", name, key, len(l.texts)))
	}
	return 0
}
