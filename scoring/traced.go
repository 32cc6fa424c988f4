package scoring

import (
	"slices"

	"github.com/reprise/reprise/runner"
)

// traceOf returns the attempt's rules as the sandbox takes them.
func traceOf(attempt *Attempt) runner.Trace {
	rules := attempt.Rules
	return runner.Trace{
		Trusts: rules.Trusts, ReadTests: rules.ReadTests, TestsWrite: rules.TestsWrite, Upgrades: rules.Upgrades,
		Off: rules.Untraced, Wary: attempt.Uncalibrated,
	}
}

// underRules returns the score of a traced command that ended with the given result and error: that which
// read gives, unless a rule decides, and with all that the rules have held back.
func underRules(trace runner.Trace, result runner.Result, err error, read func() (Score, error)) (score Score, _ error) {
	switch {
	case err == nil && trace.Wary && len(result.Guarded) > 0:
		return score, ErrGuarded
	case slices.ContainsFunc(result.Findings, func(f runner.Finding) bool { return f.Fatal }):
		score, err = Failed("violation", result.Stdout.Text()), nil
	default:
		score, err = read()
	}
	score.Guarded, score.Imported = result.Guarded, result.Imported
	for _, f := range result.Findings {
		score.Findings = append(score.Findings, Finding{Rule: tracedRules[f.Rule], Path: f.Path, Detail: f.Detail, Routine: f.Routine})
	}
	return score, err
}
