package episodes

import "github.com/reprise/reprise/episodes/policy"

// Price is in dollars for a million tokens.
type Price struct{}

// addUsage counts the turns that an episode has paid for.
func (row *Row) addUsage(turns []policy.Turn, _ *Settings) {
	for _, turn := range turns {
		row.InputTokens += turn.InputTokens
		row.OutputTokens += turn.OutputTokens
		row.CachedTokens += turn.CachedTokens
		row.ReasoningTokens += turn.ReasoningTokens
		row.Retries += turn.Retries
	}
}
