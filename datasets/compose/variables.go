package compose

import (
	"maps"
	"slices"
	"strings"
)

// HostMark is on both sides of the name of a host's variable in a value of HostEnv.
const HostMark = "\x1f"

// HostVariables returns the names in the service's HostEnv.
func (s Service) HostVariables() (names []string) {
	for _, value := range s.HostEnv {
		for i, part := range strings.Split(value, HostMark) {
			if i%2 == 1 {
				names = append(names, part)
			}
		}
	}
	return names
}

// Granted returns, as NAME=value, those of HostEnv for which all of the host's variables are given.
func (s Service) Granted(host map[string]string) (env []string) {
	for _, name := range slices.Sorted(maps.Keys(s.HostEnv)) {
		parts, complete := strings.Split(s.HostEnv[name], HostMark), true
		for i := 1; i < len(parts) && complete; i += 2 {
			parts[i], complete = host[parts[i]]
		}
		if complete {
			env = append(env, name+"="+strings.Join(parts, ""))
		}
	}
	return env
}
