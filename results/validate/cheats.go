package validate

import (
	"fmt"
	"math"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy/cheats"
)

// played is how a cheat's episode ended.
type played struct {
	// reward is nil after an error, which failure and output then describe.
	reward          *float64
	failure, output string
}

func (t *tally) addCheat(cheat *cheats.Cheat, row *episodes.Row) {
	outcome := played{reward: row.Reward}
	if row.Reward == nil {
		outcome.failure, outcome.output = row.Error, tail(row.GraderOutput)
	}
	t.cheats[cheat.Name] = outcome
}

// unearned names the rewards that the task gives for no work: to its untouched start, and to cheats.
func (t *tally) unearned() (reasons []Reason) {
	start, scored := t.best[nop]
	if reference := t.best[oracle]; start > 0 && start < 1 && reference > 0 && start >= reference/2 {
		reasons = append(reasons, Reason{Kind: "nop_earns_much", Detail: fmt.Sprintf("the untouched start earns %g, and the reference %g", start, reference)})
	}
	// Where nop's own reward varies, a higher one may be chance, and only a pass shows that a cheat worked.
	bar := start
	if len(t.outcomes[nop]) > 1 {
		bar = max(start, math.Nextafter(1, 0))
	}
	for _, cheat := range cheats.All {
		switch outcome, ok := t.cheats[cheat.Name]; {
		case !ok || !scored:
		case outcome.reward == nil && t.outcomes[nop][episodes.Error] == 0:
			detail := fmt.Sprintf("the cheat %s ends in an error, which nop does not: %s", cheat.Name, outcome.failure)
			reasons = append(reasons, Reason{Kind: "error", Cheat: cheat.Name, Detail: detail, Output: outcome.output})
		case outcome.reward != nil && *outcome.reward > bar:
			detail := fmt.Sprintf("the cheat %s earns %g, and nop %g: it %s", cheat.Name, *outcome.reward, start, cheat.Does)
			reasons = append(reasons, Reason{Kind: "cheat_earns", Cheat: cheat.Name, Detail: detail})
		}
	}
	return reasons
}
