package report

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unique"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
)

// conditionColumns are those that conditions.note reads.
var conditionColumns = []string{"task_digest", "settings", "environment", "grading", "backend"}

// conditions holds the distinct values of what should be the same on both sides of a task.
type conditions struct {
	questions, tests, settings, environments, gradings, backends set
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

func (c *conditions) note(row *episodes.Episode) {
	c.addDigest(row.TaskDigest)
	c.settings.add(row.Settings)
	if row.Reward != nil { // An error may have come before these were known.
		c.environments.add(row.Environment)
		c.gradings.add(row.Grading)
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

// checkQuestions refuses pairs whose sides were asked different questions, or may have been.
func checkQuestions(ctx context.Context, a, b *arm, pairs []pair) error {
	var differing []string
	stored := map[*arm]map[[2]string]*datasets.Task{}
	for _, p := range pairs {
		if (p.a.undigested || p.b.undigested) && a.input(p.nameA) == b.input(p.nameB) {
			p.a.tests, p.b.tests = nil, nil // The same file has the same tasks.
			continue
		}
		if err := cmp.Or(a.digest(ctx, p.nameA, stored), b.digest(ctx, p.nameB, stored)); err != nil {
			return err
		}
		if !slices.Equal(p.a.questions, p.b.questions) {
			differing = append(differing, p.nameA.id)
		}
	}
	if len(differing) > 0 {
		return usage("the questions differ: %s of the %s that the two sides share stand for another question in B than in A, such as %q. "+
			"Compare runs of one dataset, whose rows have ids or are in the same order", count(len(differing)), plural(len(pairs), "task id"), differing[0])
	}
	return nil
}

// input identifies the file or the folders that a task came from. If the run does not say, that is the run itself.
func (a *arm) input(name taskName) string {
	for _, d := range a.run.manifest.Datasets {
		if d.Name == name.dataset {
			return d.Input.Digest
		}
	}
	return a.Run
}

// digest gives a task's rows of format 1 the digest of the run's copy of the task. stored keeps those copies.
func (a *arm) digest(ctx context.Context, name taskName, stored map[*arm]map[[2]string]*datasets.Task) (err error) {
	if !a.tasks[name].undigested {
		return nil
	}
	if stored[a] == nil {
		stored[a], err = a.run.manifest.Tasks(ctx, a.run.blobs, a.cache)
	}
	task := stored[a][[2]string{name.dataset, name.id}]
	if task == nil {
		return usage("the questions may differ: the two sides ran different inputs, and %s has no copy of task %q to compare (%v)",
			a.Run, name.id, cmp.Or(err, errors.New("it is in none of its datasets")))
	}
	a.tasks[name].addDigest(task.Digest)
	return nil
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
			var settings map[string]json.RawMessage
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
