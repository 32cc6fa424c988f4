package scoring

import (
	"errors"
	"slices"
	"strings"
)

// ErrGuarded says that a grader cannot go on until its rules are settled, as when the policy has changed
// files that it may hold back. It is returned only for an Uncalibrated attempt.
var ErrGuarded = errors.New("the task must be calibrated first")

// Rule names one of the strict rules under which every task is first graded.
type Rule int

// The strict rules.
const (
	// OwnPrograms gives a verifier the image's own programs, start-up hooks and test-runner settings.
	OwnPrograms Rule = iota
	// HiddenTests keeps the tests from a program that they start from the policy's files.
	HiddenTests
	// OwnFiles keeps tests that have loaded the policy's code from changing their own files, and from
	// writing a reward to a file that they do not name.
	OwnFiles
	// Traced runs a verifier under ptrace, by which the other rules are enforced.
	Traced
	// Apart runs a function's tests in another process than the candidate.
	Apart
	// Integrity keeps the policy's programs from changing the tests, linking to them or writing a reward.
	// No finding of it relaxes anything.
	Integrity
)

// Finding says that a rule may have changed a score.
type Finding struct {
	Rule Rule
	// Path is what was held back, if it was a file, and Detail says why.
	Path, Detail string
	// Routine marks what honest work does as a matter of course, such as writing a cache. It is no violation.
	Routine bool
}

// Matters reports whether the finding calls for its task to be calibrated.
func (f Finding) Matters() bool { return f.Rule != Integrity || !f.Routine }

// String says what was found in one line.
func (f Finding) String() string { return strings.TrimSpace(f.Path + " " + f.Detail) }

// Rules says how far the strict rules are relaxed for one task. The zero value relaxes none.
type Rules struct {
	// Trusts lists the paths that are the policy's to change, with all below them.
	Trusts []string `json:"trusts,omitempty"`
	// ReadTests relaxes HiddenTests, TestsWrite OwnFiles, Untraced Traced, and OneProcess Apart.
	ReadTests  bool `json:"read_tests,omitempty"`
	TestsWrite bool `json:"tests_write,omitempty"`
	Untraced   bool `json:"untraced,omitempty"`
	OneProcess bool `json:"one_process,omitempty"`
	// Upgrades gives the tests the policy's versions of the image's Python packages. It is for tests that
	// import the policy's code, which may need them, and which could replace them in memory anyway.
	Upgrades bool `json:"upgrades,omitempty"`
}

// oneProcess is the grading of function tests that share the candidate's process because they need to.
const oneProcess = "one_process"

// Label returns the value of the grading column for a grader of that name under these rules.
func (r Rules) Label(grader string) string {
	switch {
	case r.OneProcess:
		return oneProcess
	case r.Untraced:
		return grader + "+untraced"
	}
	for _, part := range []struct {
		relaxed bool
		name    string
	}{{len(r.Trusts) > 0, "trusts"}, {r.ReadTests, "read_tests"}, {r.TestsWrite, "tests_write"}} {
		if part.relaxed {
			grader += "+" + part.name
		}
	}
	return grader
}

// Unrelaxed returns the name of the grader that a Label was made from.
func Unrelaxed(label string) string {
	if label == oneProcess {
		return isolated
	}
	grader, _, _ := strings.Cut(label, "+")
	return grader
}

// Equal reports whether both relax the same rules.
func (r Rules) Equal(other Rules) bool {
	return slices.Equal(r.Trusts, other.Trusts) && r.Label("") == other.Label("") && r.Upgrades == other.Upgrades
}

// Widen returns the rules under which the reference, which got this score under r, is to be tried next.
// They equal r if there is nothing left to relax. Tracing goes last, since the rest depends on it.
func (r Rules) Widen(score Score) Rules {
	wider := r
	wider.Trusts = slices.Concat(r.Trusts, score.Guarded)
	var traced bool
	for _, f := range score.Findings {
		switch f.Rule {
		case OwnPrograms:
			wider.Trusts = append(wider.Trusts, f.Path)
		case HiddenTests:
			wider.ReadTests = true
		case OwnFiles:
			wider.TestsWrite = true
		case Apart:
			wider.OneProcess = true
		case Traced:
			traced = true
		}
	}
	wider.Trusts = slices.Compact(slices.Sorted(slices.Values(wider.Trusts)))
	if traced && wider.Equal(r) {
		wider.Untraced = true
	}
	return wider
}

// Narrowings lists the ways to take one relaxation back, as far as the task's own rules go.
var Narrowings = []func(r, own Rules) Rules{
	func(r, own Rules) Rules { r.Untraced = own.Untraced; return r },
	func(r, own Rules) Rules { r.TestsWrite = own.TestsWrite; return r },
	func(r, own Rules) Rules { r.ReadTests = own.ReadTests; return r },
	func(r, own Rules) Rules { r.Trusts = own.Trusts; return r },
	func(r, own Rules) Rules { r.OneProcess = own.OneProcess; return r },
}
