package trace

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/reprise/reprise/runner/internal/wire"
)

// settingsFilters holds, by name, the files in which a test runner's settings stand beside a project's
// own. Each function returns the policy's text with the image's settings for the runner, and whether
// those differ from the policy's.
var settingsFilters = map[string]func(policy, image string) (text string, differs bool){
	"setup.cfg": filterINI,
	"tox.ini":   filterINI,
	"pyproject.toml": func(policy, image string) (string, bool) {
		return filterTree(policy, image, toml.Unmarshal, toml.Marshal, [][]string{{"tool", "pytest"}})
	},
	"package.json": func(policy, image string) (string, bool) {
		if image == "" { // The task asks for the project, scripts and all.
			return policy, false
		}
		return filterTree(policy, image, json.Unmarshal, json.Marshal, [][]string{{"scripts", "test"}, {"scripts", "pretest"}, {"jest"}, {"mocha"}})
	},
}

// classifySettings holds back only the runner's part of a file.
func (t *Tracer) classifySettings(name string, live, image *status) hold {
	h := hold{why: "holds settings for the test runner", isHook: !isInPackage(name)}
	if live != nil && live.Size >= maxText {
		return h
	}
	original, isGiven := t.given[name]
	if image != nil && !isGiven {
		original = readText(wire.ImageDir+name, maxText)
	}
	text, differs := settingsFilters[name[strings.LastIndexByte(name, '/')+1:]](readText(name, maxText), original)
	if !differs {
		return hold{}
	}
	if live != nil {
		h.serve = substitute(text)
	}
	return h
}

// substitute returns the path of a file with that content, or "" if there is no room for it.
func substitute(text string) string {
	name := fmt.Sprintf("%s/%x", wire.VerifierDir, sha256.Sum256([]byte(text)))
	if lstat(name) == nil && os.WriteFile(name, []byte(text), 0o644) != nil {
		_ = os.Remove(name)
		return ""
	}
	return name
}

// splitINI takes pytest's sections out of a file.
func splitINI(text string) (rest, sections string) {
	var parts [2]strings.Builder
	part := 0
	for _, line := range strings.FieldsFunc(strings.TrimPrefix(text, "\uFEFF"), isLineBreak) {
		header, _, _ := strings.Cut(strings.ReplaceAll(line, ";", "#"), "#")
		if header = strings.TrimRight(header, " \t"); strings.Contains(header, "[pytest]") || strings.Contains(header, "[tool:pytest]") {
			part = 1
		} else if strings.HasPrefix(header, "[") && strings.HasSuffix(header, "]") {
			part = 0
		}
		parts[part].WriteString(line + "\n")
	}
	return parts[0].String(), parts[1].String()
}

func filterINI(policy, image string) (string, bool) {
	rest, sections := splitINI(policy)
	_, original := splitINI(image)
	return rest + original, sections != original
}

// filterTree is for a format of nested tables, in which each of keys is the path to a setting.
func filterTree(policy, image string, decode func([]byte, any) error, encode func(any) ([]byte, error), keys [][]string) (text string, differs bool) {
	tree, original := map[string]any{}, map[string]any{}
	_ = decode([]byte(image), &original) // A file that is missing or broken has no settings.
	if err := decode([]byte(policy), &tree); err != nil || tree == nil {
		// The runner's parser may be more lenient than this one.
		return image, strings.Contains(policy+image, "test")
	}
	for _, key := range keys {
		parents, last := key[:len(key)-1], key[len(key)-1]
		table, originalTable := tree, original
		for _, name := range parents {
			child, isTable := table[name].(map[string]any)
			if !isTable {
				child = map[string]any{}
				table[name] = child
			}
			table = child
			originalTable, _ = originalTable[name].(map[string]any)
		}
		differs = differs || !reflect.DeepEqual(table[last], originalTable[last])
		if delete(table, last); originalTable[last] != nil {
			table[last] = originalTable[last]
		}
	}
	encoded, err := encode(tree)
	if err != nil {
		return image, differs
	}
	return string(encoded), differs
}
