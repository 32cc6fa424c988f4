package swebench

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Report is what a log says of an instance's two lists of tests.
type Report struct {
	// Invalid, if set, says why the log counts for nothing. Every test is then among the failures.
	Invalid                string
	FailToPass, PassToPass Tally
}

// Tally is the outcome of one list.
type Tally struct {
	Total int
	// Failures lists the tests that did not do as they must, those that did not run among them.
	Failures []string
}

// Share is that of the list's tests that are no failure. It is 1 for an empty list.
func (t Tally) Share() float64 {
	if t.Total == 0 {
		return 1
	}
	return float64(t.Total-len(t.Failures)) / float64(t.Total)
}

// Resolved reports whether every test of both lists did as it must.
func (r Report) Resolved() bool {
	return r.Invalid == "" && len(r.FailToPass.Failures)+len(r.PassToPass.Failures) == 0
}

// String gives the counts, and the first few failures of each list.
func (r Report) String() string {
	const shown = 5
	if r.Invalid != "" {
		return r.Invalid
	}
	describe := func(name string, t Tally) string {
		text := fmt.Sprintf("%s: %d of %d pass", name, t.Total-len(t.Failures), t.Total)
		if len(t.Failures) > 0 {
			text += fmt.Sprintf(", but not %.200q", t.Failures[:min(len(t.Failures), shown)])
		}
		return text
	}
	return describe("FAIL_TO_PASS", r.FailToPass) + "; " + describe("PASS_TO_PASS", r.PassToPass)
}

var (
	// harnessFaults are marks that void a log wherever they stand.
	harnessFaults = []string{">>>>> Patch Apply Failed", ">>>>> Reset Failed", ">>>>> Tests Errored", ">>>>> Tests Timed Out"}
	exitStatus    = regexp.MustCompile(exitMark + `:\s*(-?\d+)`)
	lineEnds      = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// Read reads the log of the instance's Script. A test of FailToPass must pass or fail as expected, and one of
// PassToPass may also be skipped. Release 4 lets a skipped test of FailToPass through, which 5 and this do not.
func (in *Instance) Read(log string) (r Report) {
	s, invalid := in.statuses(log)
	if r.Invalid = invalid; invalid != "" {
		s = &statuses{}
	}
	tally := func(tests []string, maySkip bool) Tally {
		t := Tally{Total: len(tests)}
		for _, test := range tests {
			if status := s.find(test); !isPass(status) && (status != skipped || !maySkip) {
				t.Failures = append(t.Failures, test)
			}
		}
		return t
	}
	r.FailToPass = tally(in.FailToPass, false)
	r.PassToPass = tally(in.PassToPass, true)
	return r
}

// Passes returns the tests of both lists that a log calls passed, and Failures those that it calls failed.
func (in *Instance) Passes(log string) []string   { return in.those(log, isPass) }
func (in *Instance) Failures(log string) []string { return in.those(log, isFailure) }

// Excused returns the tests of both lists that a log calls expected failures.
func (in *Instance) Excused(log string) []string {
	return in.those(log, func(status string) bool { return status == xfailed })
}

func (in *Instance) those(log string, is func(status string) bool) []string {
	s, _ := in.statuses(log)
	return slices.DeleteFunc(slices.Concat(in.FailToPass, in.PassToPass), func(test string) bool { return !is(s.find(test)) })
}

func isPass(status string) bool    { return status == passed || status == xfailed }
func isFailure(status string) bool { return status == failed || status == errored }

// statuses parses the tests' part of a log, and says why the log is invalid, if it is.
func (in *Instance) statuses(log string) (s *statuses, invalid string) {
	log = lineEnds.Replace(log)
	_, tests, started := strings.Cut(log, startMark)
	tests, _, _ = strings.Cut(tests, startMark)
	tests, _, _ = strings.Cut(tests, endMark)
	if s = in.parse(tests); len(s.names) == 0 {
		s = in.parse(log)
	}
	fault := slices.IndexFunc(harnessFaults, func(mark string) bool { return strings.Contains(log, mark) })
	switch exit := exitStatus.FindStringSubmatch(log); {
	case fault >= 0:
		invalid = fmt.Sprintf("the log says %q", harnessFaults[fault])
	case !started || !strings.Contains(log, endMark):
		invalid = "the script ended before the tests did"
	case len(s.names) == 0:
		invalid = "the log has no test's result"
	case in.Derived || exit == nil || strings.Trim(exit[1], "-0") == "":
	case !slices.ContainsFunc(s.names, func(name string) bool { return isFailure(s.of[name]) }):
		invalid = "the tests exited with status " + exit[1] + ", though the log has no failure"
	}
	return s, invalid
}

// find returns a test's status, or "". Older lists have names that are cut off inside their parameters. Release 5
// reads names whole, and gives such a one the status of those that start with it, if all or none of them pass.
func (s *statuses) find(test string) (status string) {
	if status, found := s.of[test]; found || s.release4 || strings.Count(test, "[") <= strings.Count(test, "]") {
		return status
	}
	for _, name := range s.names {
		switch {
		case !strings.HasPrefix(name, test):
		case status == "":
			status = s.of[name]
		case isPass(status) != isPass(s.of[name]):
			return ""
		}
	}
	return status
}
