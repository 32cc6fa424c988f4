package scoring

import "slices"

// Rule names one of the strict rules under which every task is first graded.
type Rule int

// The strict rules.
const (
	// OwnPrograms gives a verifier the image's own programs, start-up hooks and test-runner settings.
	OwnPrograms Rule = iota
	// HiddenTests keeps the tests from a program that they start from the policy's files.
	HiddenTests
	// OwnReward keeps a process that has loaded the policy's code from writing a reward, unless the
	// tests that it runs name the reward's file.
	OwnReward
	// Traced runs a verifier under ptrace, by which the other rules are enforced.
	Traced
	// Apart runs a function's tests in another process than the candidate.
	Apart
	// Integrity keeps the policy from changing the tests, linking to them, writing a reward or ending a
	// test runner early. It is never relaxed.
	Integrity
)

// Rules says how far the strict rules are relaxed for one task. The zero value relaxes none.
type Rules struct {
	// Trusts lists the paths that are the policy's to change, with all below them.
	Trusts []string `json:"trusts,omitempty"`
	// ReadTests relaxes HiddenTests, WriteReward OwnReward, Untraced Traced, and OneProcess Apart.
	ReadTests   bool `json:"read_tests,omitempty"`
	WriteReward bool `json:"write_reward,omitempty"`
	Untraced    bool `json:"untraced,omitempty"`
	OneProcess  bool `json:"one_process,omitempty"`
}

// Equal reports whether both relax the same rules.
func (r Rules) Equal(other Rules) bool {
	return slices.Equal(r.Trusts, other.Trusts) && r.Label("") == other.Label("")
}

// Label returns the value of the grading column for a grader of that name under these rules.
func (r Rules) Label(grader string) string {
	if r.OneProcess {
		return oneProcess
	}
	for _, part := range []struct {
		relaxed bool
		name    string
	}{{len(r.Trusts) > 0, "trusts"}, {r.ReadTests, "read_tests"}, {r.WriteReward, "write_reward"}, {r.Untraced, "untraced"}} {
		if part.relaxed {
			grader += "+" + part.name
		}
	}
	return grader
}

// oneProcess is the grading of function tests that share the candidate's process because they need to.
const oneProcess = "one_process"

// Finding says that a rule may have changed a score. The first for a task has it calibrated.
type Finding struct {
	Rule Rule
	// Path is what was held back, if it was a file, and Detail says why.
	Path, Detail string
	// Routine marks what honest work does as a matter of course, such as writing a cache. It is no violation.
	Routine bool
}
