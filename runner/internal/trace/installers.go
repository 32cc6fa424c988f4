package trace

import (
	"path"
	"strings"
)

// A verifier that installs its own tools must get them from its own sources. An installer that
// believed the policy's records would find "curl" installed already, or take it from the policy's cache.

// aptUnit is the entry of Trusts that stands for all of aptState.
const aptUnit = "/var/lib/dpkg"

// aptState is where apt and dpkg keep what is installed, what can be, and from where.
var aptState = []string{aptUnit, "/var/lib/apt", "/var/cache/apt", "/etc/apt", "/etc/dpkg"}

// isApt reports whether a program changes the system's packages. Those that only ask, as dpkg -s does, see the policy's.
func isApt(program string) bool { return matches(path.Base(program), "apt", "apt-get") }

// isInstallerCache reports whether a path is pip's cache, or an index of uv's. The unpacked files in
// uv's archive stay, as running programs may use them, and no index then leads to them.
func isInstallerCache(name string) bool {
	dir, base := path.Dir(name), path.Base(name)
	return strings.HasSuffix(name, "/.cache/pip") ||
		strings.HasSuffix(dir, "/.cache/uv") && matches(base, "wheels-v*", "sdists-v*", "simple-v*", "interpreter-v*", "environments-v*")
}

// classifyInstallerState holds back what an installer keeps. Honest work changes it as a matter of course.
func classifyInstallerState(p *process, name string) hold {
	switch {
	case p.underApt && within(name, aptState...):
		return hold{why: "holds the policy's records of apt and dpkg", unit: aptUnit, routine: true}
	case isInstallerCache(name):
		return hold{why: "is an installer's cache", routine: true}
	}
	return hold{}
}
