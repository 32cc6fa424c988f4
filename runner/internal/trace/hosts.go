package trace

import (
	"slices"
	"strings"
)

const hostsFile = "/etc/hosts"

// classifyHosts keeps the policy from leading the name of one of the task's services to a server of its own.
// The verifier still gets the other names that the policy has added.
func (t *Tracer) classifyHosts(live *status) hold {
	text, differs := filterHosts(readText(hostsFile, maxText), t.config.Hosts)
	if !differs && live.isRegular() && live.Size < maxText {
		return hold{}
	}
	return hold{why: "changes the address of one of the task's services", serve: substitute(text)}
}

// filterHosts returns the text with the task's own lines, and without any other use of their names.
func filterHosts(text string, own []string) (filtered string, differs bool) {
	taken := map[string]bool{}
	for _, line := range own {
		for _, name := range strings.Fields(line)[1:] {
			taken[strings.ToLower(name)] = true
		}
	}
	kept, missing := slices.Clone(own), slices.Clone(own)
	for line := range strings.Lines(text) {
		entry, _, _ := strings.Cut(line, "#")
		fields := strings.Fields(entry)
		if slices.Contains(own, line) || len(fields) < 2 {
			missing = slices.DeleteFunc(missing, func(other string) bool { return other == line })
			continue
		}
		count := len(fields)
		fields = slices.DeleteFunc(fields, func(name string) bool { return taken[strings.ToLower(strings.TrimSuffix(name, "."))] })
		differs = differs || len(fields) < count
		kept = append(kept, strings.Join(fields, " ")+"\n")
	}
	return strings.Join(kept, ""), differs || len(missing) > 0
}
