package composefile

import (
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// keyIndex returns the position of a key in a mapping's Content, or -1.
func keyIndex(node *yaml.Node, key string) int {
	for i := 0; node.Kind == yaml.MappingNode && i+1 < len(node.Content); i += 2 {
		if node.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// where returns the file's name, and the line of a key or else of the nearest one above it.
func (r *reader) where(keys ...string) string {
	line, node := 1, r.root
	for _, key := range keys {
		if node == nil || keyIndex(node, key) < 0 {
			break
		}
		i := keyIndex(node, key)
		line, node = node.Content[i].Line, node.Content[i+1]
	}
	return fmt.Sprintf("%s:%d", r.name, line)
}

// unsupported refuses a key.
func (r *reader) unsupported(keys ...string) error {
	return r.needs("Compose's "+strings.Join(keys, "."), keys...)
}

// needs refuses what the value of a key asks for.
func (r *reader) needs(what string, keys ...string) error {
	return Unsupported(fmt.Sprintf("%s (%s)", what, r.where(keys...)))
}

var (
	yamlLine = regexp.MustCompile(`(?s)line (\d+): (.*)`)
	// keyPath matches the ways in which the library's errors name a key.
	keyPath = regexp.MustCompile(`\b(?:services|volumes|networks|secrets|configs)(?:\.[\w-]+)+|\bservice "([^"]+)"`)
)

func (r *reader) syntaxError(err error) error {
	cause, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(err.Error(), "yaml: "), "unmarshal errors:\n"), "\n")
	if match := yamlLine.FindStringSubmatch(cause); match != nil {
		cause, _, _ = strings.Cut(match[2], " into ") // The rest is a type of Go's.
		return fmt.Errorf("%s:%s: %s", r.name, match[1], strings.Replace(cause, "cannot unmarshal", "a mapping is expected, not", 1))
	}
	return fmt.Errorf("%s:1: %s", r.name, cause)
}

// modelError adds a line to one of the library's errors.
func (r *reader) modelError(err error) error {
	cause := strings.ReplaceAll(strings.TrimPrefix(err.Error(), "validating "+r.name+": "), r.Dir+"/", "")
	var keys []string
	if match := keyPath.FindStringSubmatch(cause); match != nil && match[1] != "" {
		keys = []string{"services", match[1]}
	} else if match != nil {
		keys = strings.Split(match[0], ".")
	}
	return fmt.Errorf("%s: %.500s", r.where(keys...), strings.Join(strings.Fields(cause), " "))
}
