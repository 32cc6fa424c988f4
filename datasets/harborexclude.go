package datasets

import (
	"regexp"
	"strings"
)

// Exclusion tells the files of a folder that are no part of an artifact.
type Exclusion struct{ pattern *regexp.Regexp }

// Matches takes a path from the artifact's folder.
func (e *Exclusion) Matches(name string) bool { return e.pattern.MatchString("./" + name) }

func (e *Exclusion) String() string { return e.pattern.String() }

// exclusions returns, by their sources, those of the artifacts that have an exclude.
func (c *config) exclusions() (bySource map[string]*Exclusion) {
	for _, artifact := range c.Artifacts {
		source, _ := lookup(artifact, "source").(string)
		listed, service := lookup(artifact, "exclude"), lookup(artifact, "service")
		if listed == nil || service != nil && service != "main" {
			continue
		}
		globs := c.stringList("artifacts.exclude", listed)
		if len(globs) == 0 {
			continue
		}
		for i, glob := range globs {
			globs[i] = globPart.ReplaceAllStringFunc(glob, globToRegexp)
		}
		// As for tar's --exclude, a pattern may begin at any folder, covers all below what it matches, and its * takes a slash too.
		pattern, err := regexp.Compile(`(?s)(?:^|/)(?:` + strings.Join(globs, "|") + `)(?:/|$)`)
		if err != nil {
			c.fail("artifacts.exclude", "holds a malformed pattern: %v", err)
			continue
		}
		if bySource == nil {
			bySource = map[string]*Exclusion{}
		}
		bySource[source] = &Exclusion{pattern}
	}
	return bySource
}

// globPart matches a set of characters, an escaped character, or any other one.
var globPart = regexp.MustCompile(`(?s)\[[!^]?\]?(?:\[:\w+:\]|[^\]])*\]|\\.|.`)

func globToRegexp(part string) string {
	switch {
	case part == "*":
		return ".*"
	case part == "?":
		return "."
	case strings.HasPrefix(part, "[!"):
		return "[^" + part[2:]
	case len(part) > 1 && part[0] == '[':
		return part
	case len(part) > 1 && part[0] == '\\':
		return regexp.QuoteMeta(part[1:])
	}
	return regexp.QuoteMeta(part)
}
