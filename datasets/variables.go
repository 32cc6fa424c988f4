package datasets

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// HostVariable matches ${NAME} and ${NAME:-default}, by which a task names an environment variable
// of the host. Its groups are the name, and the default with its ":-".
var HostVariable = regexp.MustCompile(`\$\{([A-Za-z_]\w*)(:-[^}]*)?\}`)

// Expand returns a task's environment variables as NAME=value, later tables after earlier ones. Of
// the host's variables it knows only those in granted.
func Expand(granted map[string]string, tables ...map[string]string) (env []string) {
	for _, table := range tables {
		for _, name := range slices.Sorted(maps.Keys(table)) {
			env = append(env, name+"="+HostVariable.ReplaceAllStringFunc(table[name], func(reference string) string {
				match := HostVariable.FindStringSubmatch(reference)
				return cmp.Or(granted[match[1]], strings.TrimPrefix(match[2], ":-"))
			}))
		}
	}
	return env
}
