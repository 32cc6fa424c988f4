package report

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
)

// Untried warns of episodes that failed before their policy took a single step. They count as
// zeros, and yet are often a sign of a wrong setting.
func Untried(ctx context.Context, tables *store.Store) (warnings []string, err error) {
	counts, examples := map[string]int{}, map[string]string{}
	for row, err := range tables.Episodes(ctx, "verdict", "steps", "stop_reason", "episode_id") {
		if err != nil {
			return nil, err
		}
		if row.Verdict == episodes.Fail && row.Steps == 0 {
			counts[row.StopReason]++
			examples[row.StopReason] = row.EpisodeID
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		example, err := tables.Record(ctx, examples[reason])
		if err != nil {
			return nil, err
		}
		warnings = append(warnings, fmt.Sprintf("%d episodes failed with %s before their first step, such as: %.400q",
			counts[reason], reason, example.Episode.GraderOutput))
	}
	return warnings, nil
}
