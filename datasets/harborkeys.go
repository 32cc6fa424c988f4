package datasets

import (
	"maps"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

const (
	additionsTable  = "metadata.reprise"
	networkKeys     = "network_mode allowed_hosts "
	environmentKeys = networkKeys + "allow_internet build_timeout_sec docker_image os cpus memory_mb memory storage_mb storage " +
		"gpus tpu mcp_servers env workdir healthcheck skills_dir"
	agentKeys       = networkKeys + "timeout_sec user"
	verifierKeys    = agentKeys + " env environment_mode environment collect"
	healthcheckKeys = "command interval_sec timeout_sec start_period_sec retries"
)

// schemaTable is a table of task.toml whose keys are fixed. Reprise acts on the keys in read. Harbor
// also defines those in unread, whose misspelling would change nothing here.
type schemaTable struct{ name, read, unread string }

// schema lists first the table in which a misplaced key most likely belongs.
var schema = []schemaTable{
	{"", "schema_version version metadata environment agent verifier solution artifacts steps multi_step_reward_strategy", "task source"},
	{"environment", environmentKeys, "gpu_types"},
	{"agent", agentKeys, ""},
	{"verifier", verifierKeys, ""},
	{"solution", "env", ""},
	{additionsTable, "setup start workspace locked trusts approve rubric", ""},
	{"environment.healthcheck", healthcheckKeys, "start_interval_sec"},
	{"verifier.environment", environmentKeys, "gpu_types"},
	{"steps", "name agent verifier min_reward healthcheck artifacts", ""},
	{"steps.agent", agentKeys, ""},
	{"steps.verifier", verifierKeys, ""},
	{"steps.healthcheck", healthcheckKeys, "start_interval_sec"},
	{"steps.verifier.environment", environmentKeys, "gpu_types"},
}

// commonWords are keys that other tools' settings have too, so that one in another table is no sign of a mistake.
var commonWords = []string{"version", "schema_version", "metadata", "environment", "agent", "solution", "steps", "name", "env", "command", "retries", "interval_sec"}

// checkKeys refuses a key that Harbor would ignore although it was probably meant as one that Reprise
// reads: the task would run without that setting, which may be what protects its tests.
func (c *config) checkKeys(root map[string]any) {
	var walk func(table string, values map[string]any)
	walk = func(table string, values map[string]any) {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			key := dotted(table, name)
			if meant := meantKey(root, table, name, values[name]); meant != "" {
				c.fail(key, "is not a key of task.toml; did you mean %s? If not, remove or rename it", describeKey(meant))
			}
			// A table, or a list of them, takes in every key that is written below its header.
			for _, item := range asList(values[name]) {
				if inner, ok := item.(map[string]any); ok {
					walk(key, inner)
				}
			}
		}
	}
	walk("", root)
}

// meantKey returns the dotted key that name, in a table, is a near miss of, or "" if it is right or unrelated.
func meantKey(root map[string]any, table, name string, value any) string {
	i := slices.IndexFunc(schema, func(t schemaTable) bool { return t.name == table })
	switch {
	case dotted(table, name) == additionsTable:
		return ""
	case i < 0 && strings.HasSuffix(table, ".env") && name != strings.ToLower(name): // An environment variable.
		return ""
	case i < 0:
		return protectingKey(name, value)
	case slices.Contains(strings.Fields(schema[i].read+" "+schema[i].unread), name):
		return ""
	}
	if known := closest(name, strings.Fields(schema[i].read)...); known != "" {
		return dotted(table, known)
	}
	if meant := protectingKey(name, value); meant != "" {
		return meant
	}
	if strings.TrimPrefix(table, "steps.") == "verifier" && value == "separate" {
		return table + ".environment_mode"
	}
	if table == "steps" && name == "timeout_sec" { // The task's own does not stand in for it.
		return "steps.agent.timeout_sec"
	}
	return misplacedKey(root, name)
}

// protectingKey recognises, in any table, the keys that guard a task's grading. As [metadata] and the
// tables of other tools are free-form, the value must fit too: locked = true is only a label.
func protectingKey(name string, value any) string {
	_, isTable := value.(map[string]any)
	list, _ := value.([]any)
	text, _ := asList(value)[0].(string)
	isTexts, isAbsolute := len(list) > 0 && text != "", strings.HasPrefix(text, "/")
	isPath := strings.ContainsAny(text, "/.") && !strings.Contains(text, " ")
	word := strings.TrimPrefix(fold(name), "reprise")
	switch {
	case closest(name, "environment_mode") != "" && slices.Contains([]string{"separate", "shared"}, strings.ToLower(text)):
		return "verifier.environment_mode"
	case isTable && closest(name, "reprise", additionsTable) != "":
		return additionsTable
	case word == "artifacts" && (isTexts && isAbsolute || len(list) > 0 && lookup(list[0], "source") != nil):
		return word
	case word == "workspace" && isAbsolute,
		isPath && (word == "locked" || word == "trusts"),
		isTexts && slices.Contains([]string{"locked", "trusts", "approve", "setup", "start"}, word):
		return dotted(additionsTable, word)
	}
	return ""
}

// misplacedKey returns the place of a key that belongs in another table, unless the task sets it there too.
func misplacedKey(root map[string]any, name string) (meant string) {
	for _, table := range slices.Backward(schema) {
		for known := range strings.FieldsSeq(table.read) {
			// Short words are too often one letter from another to be both misspelt and misplaced.
			if slices.Contains(commonWords, known) || fold(name) != fold(known) && (len(known) < 9 || closest(name, known) == "") {
				continue
			}
			if meant = dotted(table.name, known); lookup(root, meant) != nil {
				return ""
			}
		}
	}
	return meant
}

// closest returns the known key that differs from name only in case, in separators, and in one letter or
// one swap of letters; a long key may differ in two. It returns "" if there is none.
func closest(name string, known ...string) (best string) {
	least := 3
	for _, key := range known {
		a, b := fold(name), fold(key)
		if len(a) > 2*len(b) {
			continue
		}
		distance, allowed := levenshtein.Distance(a, b, nil), 1
		switch {
		case max(len(a), len(b)) < 4:
			allowed = 0
		case len(b) >= 9 || slices.Equal(slices.Sorted(slices.Values([]byte(a))), slices.Sorted(slices.Values([]byte(b)))):
			allowed = 2
		}
		if distance <= allowed && distance < least {
			best, least = key, distance
		}
	}
	return best
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "", ".", "")

// fold drops a key's case and separators.
func fold(key string) string { return separators.Replace(strings.ToLower(key)) }

func dotted(table, name string) string { return strings.TrimPrefix(table+"."+name, ".") }

// asList returns a list that has items as it is, and any other value as a list of one.
func asList(value any) []any {
	if list, _ := value.([]any); len(list) > 0 {
		return list
	}
	return []any{value}
}

// lookup returns the value of a dotted key, or nil.
func lookup(value any, key string) any {
	for name := range strings.SplitSeq(key, ".") {
		table, _ := value.(map[string]any)
		value = table[name]
	}
	return value
}

// describeKey says how a dotted key is written.
func describeKey(key string) string {
	if key == "metadata" || slices.ContainsFunc(schema, func(t schemaTable) bool { return t.name == key }) {
		return "[" + key + "]"
	}
	if i := strings.LastIndex(key, "."); i >= 0 {
		return key[i+1:] + " under [" + key[:i] + "]"
	}
	return key + ", above the first table"
}
