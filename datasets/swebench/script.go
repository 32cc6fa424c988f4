package swebench

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A script's log has the tests' output between the first two marks, and their exit status after the third.
const (
	startMark = ">>>>> Start Test Output"
	endMark   = ">>>>> End Test Output"
	exitMark  = ">>>>> Test Exit Code"
)

// UnknownError says that the harness's way to grade an instance is not known here. Its text is a noun phrase.
type UnknownError string

func (e UnknownError) Error() string { return string(e) }

// dataSuffixes end the names of a test patch's files that the test runner is not given.
var dataSuffixes = strings.Fields(".json .png csv .txt .md .jpg .jpeg .pkl .yml .yaml .toml")

// Derive fills in the Script and the Parser of a row that has neither, from its repository and version.
func (in *Instance) Derive(repo, version string) error {
	project, known := repositories[repo]
	if !known {
		return UnknownError(fmt.Sprintf("the test command of the repository %.100q", repo))
	}
	release := project.find(version)
	if release == nil {
		return UnknownError(fmt.Sprintf("the test command of version %.40q of %s", version, repo))
	}
	changes := Changes(in.TestPatch)
	if len(changes) == 0 {
		return errors.New(`"test_patch" is not a patch as git writes one`)
	}
	reset, remove, test := "", "rm -f --", release.test
	for _, change := range changes {
		if change.Old != "" {
			reset += " " + quote(change.Old)
		}
		if change.New != "" && change.New != change.Old {
			remove += " " + quote(change.New)
		}
		name := change.New
		if name == "" {
			name = change.Old
		}
		if slices.ContainsFunc(dataSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }) {
			continue
		}
		if repo == "django/django" { // Its runner takes modules.
			name = strings.ReplaceAll(strings.TrimPrefix(strings.TrimSuffix(name, ".py"), "tests/"), "/", ".")
		}
		test += " " + quote(name)
	}
	lines := slices.Concat([]string{"set -uxo pipefail", "source /opt/miniconda3/bin/activate", "conda activate testbed", "cd " + Dir},
		release.before, []string{release.install, remove})
	if reset != "" {
		lines = append(lines, "git checkout "+quote(in.BaseCommit)+reset)
	}
	end := fmt.Sprintf("END_%.8x", sha256.Sum256([]byte(in.TestPatch)))
	lines = append(lines, "git apply -v - <<'"+end+"'", in.TestPatch, end, ": '"+startMark+"'", test, ": '"+endMark+"'")
	in.Script, in.Parser, in.Derived = strings.Join(lines, "\n")+"\n", project.parser, true
	return nil
}

// Adopt sets the Script and the Parser to a row's own. The script is made to log the tests' exit status.
func (in *Instance) Adopt(script, parser string) error {
	if parsers[parser] == nil {
		return UnknownError(fmt.Sprintf("the log parser %.100q", parser))
	}
	if !strings.Contains(script, startMark) || !strings.Contains(script, endMark) {
		return fmt.Errorf(`"eval_script" must put its tests between the marks %q and %q`, startMark, endMark)
	}
	before, line, after := cutLine(script, endMark)
	in.Script = "set -uxo pipefail\n" + before + "SWEBENCH_TEST_EXIT_CODE=$?\n" + line + "\necho \"" + exitMark + ": $SWEBENCH_TEST_EXIT_CODE\"\n" + after
	in.Parser = parser
	return nil
}

// ScriptWith returns the Script with a command that runs when the test patch has been applied, just before the tests.
func (in *Instance) ScriptWith(argv ...string) string {
	before, line, after := cutLine(in.Script, startMark)
	for _, word := range argv {
		before += quote(word) + " "
	}
	return before + "\n" + line + "\n" + after
}

// Tests returns the lines of the Script that start the tests.
func (in *Instance) Tests() string {
	_, _, after := cutLine(in.Script, startMark)
	tests, _, _ := strings.Cut(after, endMark)
	return tests[:strings.LastIndexByte(tests, '\n')+1]
}

// cutLine splits a text around the first line that holds a mark, which it must have.
func cutLine(text, mark string) (before, line, after string) {
	start := strings.LastIndexByte(text[:strings.Index(text, mark)], '\n') + 1
	line, after, _ = strings.Cut(text[start:], "\n")
	return text[:start], line, after
}

var plainWord = regexp.MustCompile(`^[\w./+-]+$`)

// quote makes one word of the shell of any text.
func quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
