package swebench

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// The statuses that a log can give a test. A parser may also record a word that only starts or ends with one.
const (
	passed  = "PASSED"
	failed  = "FAILED"
	skipped = "SKIPPED"
	errored = "ERROR"
	xfailed = "XFAIL"
)

var statusWords = []string{passed, failed, skipped, errored, xfailed}

// statuses holds the last status that a log gives each name, and the names in the order of their first.
type statuses struct {
	of    map[string]string
	names []string
	// release4 has a parser read as that release's does.
	release4 bool
}

func (s *statuses) set(name, status string) {
	if _, seen := s.of[name]; !seen {
		s.names = append(s.names, name)
	}
	s.of[name] = status
}

// parsers has each Python parser under the names by which rows ask for it. The lists of tests were made with
// the harness's parsers, so these must read every log as those do, oddities included.
var parsers = func() map[string]func(*statuses, string) {
	all := map[string]func(*statuses, string){}
	add := func(parser func(*statuses, string), names string) {
		for name := range strings.FieldsSeq(names) {
			all["parse_log_"+name] = parser
		}
	}
	add((*statuses).readPytest, "pytest astroid flask marshmallow pvlib pyvista sqlfluff xarray")
	add((*statuses).readPytestOptions, "pytest_options pydicom requests pylint")
	add((*statuses).readPytestColored, "pytest_v2 astropy scikit sphinx")
	add((*statuses).readMatplotlib, "matplotlib")
	add((*statuses).readSeaborn, "seaborn")
	add((*statuses).readSympy, "sympy")
	add((*statuses).readDjango, "django")
	return all
}()

func (in *Instance) parse(log string) *statuses {
	s := &statuses{of: map[string]string{}, release4: in.Derived}
	parsers[in.Parser](s, log)
	return s
}

// isSpace is Python's str.isspace.
func isSpace(r rune) bool { return unicode.IsSpace(r) || '\x1c' <= r && r <= '\x1f' }

func words(line string) []string { return strings.FieldsFunc(line, isSpace) }

func hasStatus(line string, has func(line, word string) bool) bool {
	return slices.ContainsFunc(statusWords, func(word string) bool { return has(line, word) })
}

var skipCount = regexp.MustCompile(`^\[\p{Nd}+\]$`)

// namesTest reports whether the words of a line of pytest's summary are a status and a test.
func (s *statuses) namesTest(parts []string) bool {
	return len(parts) > 1 && (s.release4 || parts[0] != skipped || !skipCount.MatchString(parts[1]))
}

// readSummary reads the lines "STATUS name" that pytest -rA ends with. A name is cut at its first space.
func (s *statuses) readSummary(log string, rename func(string) string) {
	for line := range strings.SplitSeq(log, "\n") {
		if !hasStatus(line, strings.HasPrefix) {
			continue
		}
		if strings.HasPrefix(line, failed) {
			line = strings.ReplaceAll(line, " - ", " ")
		}
		if parts := words(line); s.namesTest(parts) {
			s.set(rename(parts[1]), parts[0])
		}
	}
}

func (s *statuses) readPytest(log string) {
	s.readSummary(log, func(name string) string { return name })
}

func (s *statuses) readMatplotlib(log string) {
	s.readPytest(strings.ReplaceAll(strings.ReplaceAll(log, "MouseButton.LEFT", "1"), "MouseButton.RIGHT", "3"))
}

// readPytestOptions shortens a parameter that is an absolute path to its last element.
func (s *statuses) readPytestOptions(log string) {
	s.readSummary(log, func(name string) string {
		open, end := strings.IndexByte(name, '['), strings.LastIndexByte(name, ']')
		if open < 0 || end < open {
			return name
		}
		option := name[open+1 : end]
		if strings.HasPrefix(option, "/") && !strings.HasPrefix(option, "//") && !strings.Contains(option, "*") {
			option = option[strings.LastIndexByte(option, '/'):]
		}
		return name[:open] + "[" + option + "]"
	})
}

var colorOrControl = regexp.MustCompile(`\[\p{Nd}+m|[\x01-\x1f]`)

// readPytestColored ignores colours, and also reads the lines "name STATUS" of old releases of pytest.
func (s *statuses) readPytestColored(log string) {
	for line := range strings.SplitSeq(log, "\n") {
		line = colorOrControl.ReplaceAllString(line, "")
		if hasStatus(line, strings.HasPrefix) {
			if s.release4 {
				s.readPytest(line)
				continue
			}
			if strings.HasPrefix(line, failed) {
				line, _, _ = strings.Cut(line, " - ")
			}
			if parts := words(line); s.namesTest(parts) {
				s.set(strings.Join(parts[1:], " "), parts[0])
			}
		} else if hasStatus(line, strings.HasSuffix) {
			switch parts := words(line); {
			case len(parts) < 2:
			case s.release4:
				s.set(parts[0], parts[1])
			default:
				s.set(strings.Join(parts[:len(parts)-1], " "), parts[len(parts)-1])
			}
		}
	}
}

func (s *statuses) readSeaborn(log string) {
	for line := range strings.SplitSeq(log, "\n") {
		switch parts := words(line); {
		case len(parts) < 2:
		case strings.HasPrefix(line, failed):
			s.set(parts[1], failed)
		case strings.Contains(line, " "+passed+" "):
			if parts[1] == passed {
				s.set(parts[0], passed)
			}
		case strings.HasPrefix(line, passed):
			s.set(parts[1], passed)
		}
	}
}

// readSympy reads the headings of tracebacks, "___ file.py:name ___", and then the lines "test_name ok".
func (s *statuses) readSympy(log string) {
	for line := range strings.SplitSeq(log, "\n") {
		first, last := strings.IndexByte(line, ' '), strings.LastIndexByte(line, ' ')
		if first < last && strings.Contains(line[first:last], ".py:") {
			s.set(line[first+1:last], failed)
		}
	}
	marks := map[string]string{"E": errored, "F": failed, "ok": passed}
	for line := range strings.SplitSeq(log, "\n") {
		line = strings.TrimFunc(line, isSpace)
		if status := marks[line[strings.LastIndexByte(line, ' ')+1:]]; status != "" && strings.HasPrefix(line, "test_") {
			s.set(words(line)[0], status)
		}
	}
}

// djangoInterrupted matches a test whose "ok" comes after other output.
var djangoInterrupted = func() (patterns []*regexp.Regexp) {
	const space = `[\s\v\x1c-\x1f\x85\p{Z}]`
	for _, output := range []string{
		`Testing against Django installed in (?s:.*?) silenced\)\.`, `Internal Server Error: /.*/`, `System check identified no issues \(0 silenced\)`,
	} {
		patterns = append(patterns, regexp.MustCompile(`(?m)^(.*?)`+space+`\.\.\.`+space+output+`\nok$`))
	}
	return patterns
}()

// readDjango reads unittest's lines "name ... ok". A test with a docstring goes by its first line.
func (s *statuses) readDjango(log string) {
	const versionTest = "--version is equivalent to version"
	var latest *string
	for line := range strings.SplitSeq(log, "\n") {
		line = strings.TrimFunc(line, isSpace)
		if strings.Contains(line, versionTest) {
			s.set(versionTest, passed)
		}
		if name, _, found := strings.Cut(line, " ... "); found {
			latest = &name
		}
		line = s.readDjangoPass(line)
		if name, _, found := strings.Cut(line, " ... skipped"); found {
			s.set(name, skipped)
		}
		for _, outcome := range [][2]string{{"FAIL", failed}, {"ERROR", errored}} {
			if name, _, _ := strings.Cut(line, " ... "+outcome[0]); strings.HasSuffix(line, " ... "+outcome[0]) {
				s.set(name, outcome[1])
			}
			if strings.HasPrefix(line, outcome[0]+":") && len(words(line)) > 1 {
				s.set(words(line)[1], outcome[1])
			}
		}
		if strings.HasPrefix(line, "ok") && latest != nil {
			s.set(*latest, passed)
		}
	}
	for _, pattern := range djangoInterrupted {
		for _, match := range pattern.FindAllStringSubmatch(log, -1) {
			s.set(match[1], passed)
		}
	}
}

// readDjangoPass returns the line without the output that one test of migrations puts before its name.
func (s *statuses) readDjangoPass(line string) string {
	for _, suffix := range []string{" ... ok", " ... OK", " ...  OK"} {
		if !strings.HasSuffix(line, suffix) {
			continue
		}
		if rest, found := strings.CutPrefix(line, "Applying sites.0002_alter_domain_unique..."); found && strings.HasPrefix(rest, "test_no_migrations") {
			line = rest
		}
		s.set(strings.TrimSuffix(line, suffix), passed)
	}
	return line
}
