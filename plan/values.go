package plan

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Setting describes one choice that a flag or a sweep can make.
type Setting struct {
	// Name is the flag's name. Stored keys have underscores in place of its hyphens.
	Name, Usage string
	// List settings take several words, and Toggle settings are flags without a value.
	List, Toggle bool

	// mayChange allows another value when a run is resumed.
	mayChange bool
	// isFile says that the value is a file's text, and hasFiles that it is one or more usercode.Files.
	isFile, hasFiles bool
	fallback         string
	parse            func(words []string) (any, error)
	// field points at the setting's place in the Settings whose table it is from.
	field any
}

func define[T any](field *T, name string, parse func([]string) (T, error), usage string) Setting {
	return Setting{Name: name, Usage: usage, field: field, parse: func(words []string) (any, error) { return parse(words) }}
}

func (s Setting) list() Setting                   { s.List = true; return s }
func (s Setting) toggle() Setting                 { s.Toggle = true; return s }
func (s Setting) mayChangeOnResume() Setting      { s.mayChange = true; return s }
func (s Setting) file() Setting                   { s.isFile = true; return s }
func (s Setting) mayBeFile() Setting              { s.hasFiles = true; return s }
func (s Setting) withDefault(word string) Setting { s.fallback = word; return s }

// Files returns those of a user's words for the setting that name a file, whose text is then its value.
func (s Setting) Files(words []string) []string {
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool { return !s.isFile && (!s.hasFiles || !isPython(word)) })
}

func (s Setting) key() string { return strings.ReplaceAll(s.Name, "-", "_") }

// lookup finds a setting in a table by its flag's name or by its key.
func lookup(table []Setting, name string) (Setting, bool) {
	for _, s := range table {
		if name == s.Name || name == s.key() {
			return s, true
		}
	}
	return Setting{}, false
}

// Values holds the settings that were chosen, as canonical JSON under their keys.
type Values map[string]json.RawMessage

// Set parses what a user wrote for a setting: one word, unless the setting is a list.
func (v Values) Set(s Setting, words ...string) error {
	if !s.List && len(words) != 1 {
		return fmt.Errorf("takes one value, not %d", len(words))
	}
	value, err := s.parse(words)
	if err != nil {
		return err
	}
	v[s.key()], err = json.Marshal(value)
	return err
}

// UnmarshalJSON undoes indentation, so that equal values are equal bytes.
func (v *Values) UnmarshalJSON(data []byte) error {
	var compact bytes.Buffer
	if err := json.Compact(&compact, data); err != nil {
		return err
	}
	return json.Unmarshal(compact.Bytes(), (*map[string]json.RawMessage)(v))
}

// Defaults returns the values of the settings that have one where none is chosen.
func Defaults() Values { return merge() }

// merge lays each set of values over the defaults and the sets before it.
func merge(layers ...Values) Values {
	merged := Values{}
	for _, s := range Known {
		if s.fallback != "" {
			merged[s.key()], _ = json.Marshal(s.fallback)
		}
	}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}

// Settings turns the values, and the defaults of those not chosen, into typed settings.
func (v Values) Settings() (Settings, error) {
	var settings Settings
	table := settings.table()
	for key, raw := range merge(v) {
		s, ok := lookup(table, key)
		if !ok {
			return settings, fmt.Errorf("the setting %q is unknown to this version of reprise; upgrade it", key)
		}
		if err := json.Unmarshal(raw, s.field); err != nil {
			return settings, fmt.Errorf("the setting %s: %w", key, err)
		}
	}
	settings.JudgeModel.RetryTime, settings.JudgeModel.RequestTimeout = settings.Model.RetryTime, settings.Model.RequestTimeout
	return settings, settings.newUserModel()
}

// column is the settings column: the values that shape an episode, with a digest for each file.
func (v Values) column() string {
	shown := Values{}
	for key, raw := range v {
		switch s, _ := lookup(Known, key); {
		case s.mayChange:
		case s.isFile:
			shown[key] = fmt.Appendf(nil, "%q", fingerprint(raw))
		case s.hasFiles:
			shown[key] = showFiles(raw)
		default:
			shown[key] = raw
		}
	}
	text, _ := json.Marshal(shown)
	return string(text)
}

func fingerprint(raw []byte) string { return fmt.Sprintf("sha256:%.6x", sha256.Sum256(raw)) }

// brief shows a value in a message or a variant's name, or its digest if it is long.
func brief(raw json.RawMessage) string {
	switch {
	case raw == nil:
		return "unset"
	case len(raw) > 80:
		return fingerprint(raw)
	}
	return strings.Trim(string(raw), `"`)
}
