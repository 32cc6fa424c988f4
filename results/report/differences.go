package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unique"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/scoring"
)

// conditionColumns are those that conditions.note reads.
var conditionColumns = []string{"task_digest", "settings", "environment", "grading", "backend"}

// conditions holds the distinct values of what should be the same on both sides of a task.
type conditions struct {
	questions, tests, limits, settings, environments, gradings, backends set
	// undigested says that some row is of format 1, and so has no task_digest.
	undigested bool
}

// set is a sorted list of a few distinct texts.
type set []string

func (s *set) add(text string) {
	if at, found := slices.BinarySearch(*s, text); !found {
		*s = slices.Insert(*s, at, unique.Make(text).Value())
	}
}

func (c *conditions) note(row *episodes.Row) {
	c.addDigest(row.TaskDigest)
	c.settings.add(row.Settings)
	if row.Reward != nil { // An error may have come before these were known.
		c.environments.add(row.Environment)
		c.gradings.add(scoring.Unrelaxed(row.Grading)) // Whether a task was calibrated depends on the policy.
		c.backends.add(row.Backend)
	}
}

func (c *conditions) addDigest(digest string) {
	if digest == "" {
		c.undigested = true
		return
	}
	question, tests := datasets.SplitDigest(digest)
	c.questions.add(question)
	c.tests.add(tests)
}

// differences names all but the policy in which two sides differ, since any of it may explain their scores.
func differences(a, b *arm, pairs []pair) (found []string) {
	say := func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) }
	if p := pairs[0]; p.nameA != p.nameB {
		say("A ran the dataset %q and B %q; their tasks have the same ids and questions", p.nameA.dataset, p.nameB.dataset)
	}
	if onlyA, onlyB := len(a.tasks)-len(pairs), len(b.tasks)-len(pairs); onlyA+onlyB > 0 {
		say("the tasks differ: %d only in A and %d only in B are left out", onlyA, onlyB)
	}
	for _, condition := range []struct {
		what string
		of   func(*armTask) set
	}{
		{"the tests differ", func(t *armTask) set { return t.tests }},
		{"the task's own limits differ", func(t *armTask) set { return t.limits }},
		{"the environment differs", func(t *armTask) set { return t.environments }},
		{"the grading differs", func(t *armTask) set { return t.gradings }},
		{"the backend differs", func(t *armTask) set { return t.backends }},
	} {
		differing := slices.DeleteFunc(slices.Clone(pairs), func(p pair) bool {
			x, y := condition.of(p.a), condition.of(p.b)
			return x == nil || y == nil || slices.Equal(x, y)
		})
		if len(differing) > 0 {
			say("%s on %s, such as %q", condition.what, plural(len(differing), "task"), differing[0].nameA.id)
		}
	}
	found = append(found, settingDifferences(pairs)...)
	if a.Policy == b.Policy && len(a.models) > 0 && len(b.models) > 0 && !maps.EqualFunc(a.models, b.models, func(int, int) bool { return true }) ||
		len(a.models) > 1 || len(b.models) > 1 {
		say("the servers named several models: in A %s; in B %s", cmp.Or(describeModels(a.models), "none"), cmp.Or(describeModels(b.models), "none"))
	}
	if x, y := a.run.manifest.Versions["reprise"], b.run.manifest.Versions["reprise"]; x != y {
		say("the release of Reprise differs: %s in A, %s in B", x, y)
	}
	if a.Errors+b.Errors > 0 {
		say("some episodes ended in error: %d in A and %d in B. The intervals cover each being 0 and each being 1", a.Errors, b.Errors)
	}
	return found
}

// settingGroups says what a setting is part of, where its name does not.
var settingGroups = map[string]string{
	"temperature": "sampling", "top_p": "sampling", "max_tokens": "sampling", "stop": "sampling", "extra": "sampling",
	"system_prompt": "system prompt", "prompt_template": "prompt", "tools": "prompt",
}

// settingDifferences names each setting that differs, with its values for the first task on which it does.
func settingDifferences(pairs []pair) (found []string) {
	counts, examples, seen := map[string]int{}, map[string]string{}, map[string]map[string]string{}
	for _, p := range pairs {
		both := fmt.Sprintf("%q %q", p.a.settings, p.b.settings)
		if seen[both] == nil {
			seen[both] = differingSettings(p.a.settings, p.b.settings)
		}
		for key, example := range seen[both] {
			counts[key]++
			examples[key] = cmp.Or(examples[key], example)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		found = append(found, fmt.Sprintf("the %s differs on %s: %s is %s", cmp.Or(settingGroups[key], "configuration"), plural(counts[key], "task"), key, examples[key]))
	}
	return found
}

// differingSettings takes the settings columns of two sides, and describes each key whose values differ.
func differingSettings(a, b set) map[string]string {
	keys := map[string]json.RawMessage{}
	for _, column := range slices.Concat(a, b) {
		_ = json.Unmarshal([]byte(column), &keys) // The column may be null.
	}
	values := func(columns set, key string) (all set) {
		for _, column := range columns {
			settings := plan.Defaults() // An earlier release may not have had the setting.
			_ = json.Unmarshal([]byte(column), &settings)
			all.add(cmp.Or(string(settings[key]), "unset"))
		}
		return all
	}
	differing := map[string]string{}
	for key := range keys {
		if x, y := values(a, key), values(b, key); !slices.Equal(x, y) {
			differing[key] = fmt.Sprintf("%.80s in A and %.80s in B", strings.Join(x, " or "), strings.Join(y, " or "))
		}
	}
	return differing
}
