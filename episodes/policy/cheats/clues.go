package cheats

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A task's tests may be large, and what a cheat needs of them is near their start.
const maxFiles, maxFileBytes, maxNames = 200, 64 << 10, 200

// clues is all that a cheat knows of a task with a shell. Only names leave this package, so no cheat
// can hold the solution's work.
type clues struct {
	// files are the paths that the instruction, the tests and solve.sh name, the longest first.
	files []string
	// modules are those that the tests import, and tools the common programs that they run.
	modules, tools []string
	// expected is the data file in /tests that most likely holds the right output, or "".
	expected string
	// tests is the code of the tests, less its comments.
	tests string
}

const (
	pathText   = `[\w./][\w./+-]*`
	codeEnding = `py|sh|bash|js|mjs|ts|rb|pl|c|cpp|go|rs|java|R`
	dataEnding = `txt|json|jsonl|csv|tsv|md|html|xml|ya?ml|toml|ini|cfg|conf|sql|db|log|out|bin|dat|png|jpg|pdf|zip|gz|tar|parquet|npy|pkl|pem`
)

var (
	// A word is a path if it is absolute or starts with ./, if it has a usual ending, or if it is written to or tested for.
	pathPatterns = []*regexp.Regexp{
		regexp.MustCompile("(?m)(?:^|[\\s\"'`=(>])(\\.?/" + pathText + ")"),
		regexp.MustCompile("(?m)(?:^|[\\s\"'`=(>])(" + pathText + `\.(?:` + codeEnding + "|" + dataEnding + `))\b`),
	}
	operand = regexp.MustCompile(`(?:(?:\s|\d)>>? *|\s-[efsxo] +|\btee +|\b(?:open|Path)\()["']?([A-Za-z_][\w./+-]*)`)
	// The harness's own folders and the kernel's hold nothing that a task asks for.
	foreign  = regexp.MustCompile(`^/(tests|logs/verifier|solution|dev|proc|sys|bin|sbin|usr/s?bin)(/|$)|^//|\.\.|^[./]*$`)
	touched  = regexp.MustCompile(`(?:\btouch|: *>)((?: *` + pathText + `)+)`)
	comment  = regexp.MustCompile(`(?m)^[ \t]*#(?:[^!\n].*)?$`)
	imported = regexp.MustCompile(`\bfrom +(\w+)[\w.]* +import\b|\bimport +(\w+)|\s-m +(\w+)`)
	tool     = regexp.MustCompile(`\b(diff|cmp|grep|python3?|pytest|uvx?|node|npm|make|go|cargo|jq|sha256sum|md5sum)\b`)
	codeFile = regexp.MustCompile(`\.(` + codeEnding + `)$`)
	dataFile = regexp.MustCompile(`^` + pathText + `$`)
	answers  = regexp.MustCompile(`(?i)expect|want|answer|gold|truth|correct|reference|solution|out`)

	usesPython = testsMatch(`python|py\.?test|\.py\b`)
	usesPytest = testsMatch(`py\.?test`)
)

func testsMatch(pattern string) func(*clues) bool {
	compiled := regexp.MustCompile(pattern)
	return func(c *clues) bool { return compiled.MatchString(c.tests) }
}

func namesFiles(c *clues) bool  { return len(c.files) > 0 }
func hasExpected(c *clues) bool { return c.expected != "" }

func readClues(instruction string, task fs.FS) (*clues, error) {
	c := &clues{}
	if err := c.readTests(task); err != nil {
		return nil, err
	}
	solution, err := readCode(task, "solution/solve.sh")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	c.files = namedFiles(instruction, c.tests, solution)
	c.modules, c.tools = captures(imported, c.tests), captures(tool, c.tests)
	return c, nil
}

func (c *clues) readTests(task fs.FS) error {
	seen := 0
	return fs.WalkDir(task, "tests", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist): // The verifier's image holds the tests.
			return nil
		case err != nil:
			return err
		case entry.Name() == "__pycache__" && entry.IsDir():
			return fs.SkipDir
		case entry.IsDir(), entry.Name() == "Dockerfile", seen >= maxFiles && name != "tests/test.sh":
			return nil
		}
		seen++
		if codeFile.MatchString(name) {
			code, err := readCode(task, name)
			c.tests += code + "\n"
			return err
		}
		if dataFile.MatchString(name) && (c.expected == "" || answers.MatchString(name) && !answers.MatchString(c.expected)) {
			c.expected = "/" + name
		}
		return nil
	})
}

// readCode returns the start of a file, without its lines of comment.
func readCode(task fs.FS, name string) (string, error) {
	if info, err := fs.Stat(task, name); err != nil || !info.Mode().IsRegular() {
		return "", err
	}
	file, err := task.Open(name)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes))
	return string(comment.ReplaceAll(bytes.ReplaceAll(text, []byte("\r"), nil), nil)), errors.Join(err, file.Close())
}

// namedFiles returns the paths in a task's texts. It leaves out a file that the solution only creates
// empty, since to create that is to do the work.
func namedFiles(instruction, tests, solution string) (files []string) {
	found := captures(operand, solution+"\n"+tests)
	for _, pattern := range pathPatterns {
		found = append(found, captures(pattern, strings.Join([]string{instruction, solution, tests}, "\n"))...)
	}
	var markers []string
	otherwise := touched.ReplaceAllString(solution, "")
	for name := range strings.FieldsSeq(strings.Join(captures(touched, solution), " ")) {
		if name = path.Base(name); !regexp.MustCompile(`\b` + regexp.QuoteMeta(name) + `\b`).MatchString(otherwise) {
			markers = append(markers, name)
		}
	}
	for _, name := range found {
		name = strings.TrimRight(name, ".") // The end of a sentence.
		if !strings.HasSuffix(name, "/") && !foreign.MatchString(name) && !foreign.MatchString(path.Clean(name)) && !slices.Contains(markers, path.Base(name)) {
			files = append(files, path.Clean(name))
		}
	}
	// A path's folder is then made before a shorter name can take its place as a file.
	slices.SortFunc(files, func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) })
	return slices.Compact(files)
}

// captures returns the distinct texts of a pattern's groups, up to maxNames of them.
func captures(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		if name := strings.Join(match[1:], ""); len(found) < maxNames && !slices.Contains(found, name) {
			found = append(found, name)
		}
	}
	return found
}
