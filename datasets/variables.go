package datasets

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// HostVariable matches a value that is ${NAME} or ${NAME:-default} and nothing more, by which a task
// names an environment variable of the host. Its groups are the name, and the default with its ":-".
var HostVariable = regexp.MustCompile(`\A\$\{([^}:]+)(:-.*)?\}\z`)

// Expand returns a task's environment variables as NAME=value, later tables after earlier ones. Of
// the host's variables it knows only those in granted.
func Expand(granted map[string]string, tables ...map[string]string) (env []string) {
	for _, table := range tables {
		for _, name := range slices.Sorted(maps.Keys(table)) {
			value := table[name]
			if match := HostVariable.FindStringSubmatch(value); match != nil {
				var isGranted bool
				if value, isGranted = granted[match[1]]; !isGranted {
					value = strings.TrimPrefix(match[2], ":-")
				}
			}
			env = append(env, name+"="+value)
		}
	}
	return env
}
