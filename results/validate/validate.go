// Package validate judges tasks by a run of the policies oracle and nop, and of the cheats. A task is
// sound if the oracle always passes, nop always fails and earns little, each gets the same reward every
// time, and no cheat earns more than nop.
package validate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy/cheats"
	"github.com/reprise/reprise/episodes/store"
)

// Attempts is the default for each policy. A verifier that tosses a coin gets through once in 1,024 times.
const Attempts = 5

const (
	oracle, nop = "oracle", "nop"
	// A task is flaky if repeats disagree, and broken if it is wrong in the same way each time.
	broken, flaky = "broken", "flaky"

	maxDenied = 20
	// outputLines is how much of the end of a script's output is quoted.
	outputLines, lineLength = 5, 200
)

// Policies are those whose episodes Read needs: the oracle, nop, and then the cheats.
func Policies() []string { return append([]string{oracle, nop}, cheats.Policies()...) }

// Report is the outcome for all the datasets of a run.
type Report struct {
	Tasks  int `json:"tasks"`
	Sound  int `json:"sound"`
	Broken int `json:"broken"`
	Flaky  int `json:"flaky"`
	// Findings has an entry for each task that is not sound, by dataset and id.
	Findings []Finding `json:"findings"`
	// Unrecorded lists what was fetched with --downloads, and that a later run will not find there.
	Unrecorded []Unrecorded `json:"unrecorded,omitempty"`
}

// Finding says what is wrong with one task.
type Finding struct {
	// Dataset is set if there are several.
	Dataset string   `json:"dataset,omitempty"`
	TaskID  string   `json:"task_id"`
	Status  string   `json:"status"`
	Reasons []Reason `json:"reasons"`
	Denied  []Denial `json:"denied"`
}

// Reason is one fault. Kind is no_solution, error, oracle_fails, nop_passes, repeats_disagree,
// nop_earns_much or cheat_earns.
type Reason struct {
	Kind   string `json:"kind"`
	Detail string `json:"detail"`
	// Cheat names the cheat that earned a reward or ended in an error.
	Cheat string `json:"cheat,omitempty"`
	// Output is the end of what the solution and the grader printed.
	Output string `json:"output,omitempty"`
}

// Denial is a host that a phase (build, agent or verifier) was not allowed to reach.
type Denial struct {
	Host  string `json:"host"`
	Phase string `json:"phase"`
}

// tally is what is kept of one task's episodes.
type tally struct {
	// outcomes counts each policy's rewards, and its errors.
	outcomes map[string]map[string]int
	// best is the highest reward of the oracle and of nop, if they have one.
	best    map[string]float64
	cheats  map[string]played
	reasons map[string]Reason
	denied  map[Denial]bool
	// unrecorded holds the reason for each download that could not be recorded, and replayed those that were after all.
	unrecorded map[download]string
	replayed   map[download]bool
}

type taskKey struct{ dataset, id string }

type tallies map[taskKey]*tally

// Read judges the tasks of a run that has finished.
func Read(ctx context.Context, run *store.Store) (*Report, error) {
	tasks := tallies{}
	for record, err := range run.All(ctx) {
		if err != nil {
			return nil, err
		}
		tasks.add(&record)
	}
	return tasks.report(), nil
}

func (tasks tallies) add(record *episodes.Record) {
	row := &record.Episode
	key := taskKey{row.Dataset, row.TaskID}
	t := tasks[key]
	if t == nil {
		t = &tally{
			outcomes: map[string]map[string]int{oracle: {}, nop: {}}, best: map[string]float64{},
			cheats: map[string]played{}, reasons: map[string]Reason{}, denied: map[Denial]bool{},
			unrecorded: map[download]string{}, replayed: map[download]bool{},
		}
		tasks[key] = t
	}
	if cheat := cheats.Find(row.Policy); cheat != nil {
		t.addCheat(cheat, row)
		return
	}
	t.addDownloads(record.Events)
	outcome := episodes.Error
	if row.Reward != nil {
		outcome = strconv.FormatFloat(*row.Reward, 'g', -1, 64)
		if best, ok := t.best[row.Policy]; !ok || *row.Reward > best {
			t.best[row.Policy] = *row.Reward
		}
	}
	t.outcomes[row.Policy][outcome]++
	if reason := fault(record, outcome); reason.Kind != "" {
		t.reasons[reason.Kind] = cmp.Or(t.reasons[reason.Kind], reason)
		if row.Policy == oracle && strings.HasPrefix(t.reasons[reason.Kind].Detail, nop+" ") { // Its error says more.
			t.reasons[reason.Kind] = reason
		}
	}
	for _, event := range record.Events {
		if event.Kind == "egress" && event.Decision == "denied" && len(t.denied) < maxDenied {
			phase, _, _ := strings.Cut(event.Detail, ":")
			t.denied[Denial{event.Target, phase}] = true
		}
	}
}

// fault returns the zero Reason for an episode that went as it should.
func fault(record *episodes.Record, reward string) Reason {
	switch row := &record.Episode; {
	case row.Policy == oracle && strings.Contains(row.Error, "has no reference solution"):
		return Reason{Kind: "no_solution", Detail: "it has no reference solution"}
	case row.Verdict == episodes.Error:
		detail, quoted, _ := strings.Cut(row.Error, "\n") // What follows is the output of a build or a verifier.
		return Reason{Kind: "error", Detail: row.Policy + " ends in an error: " + detail, Output: cmp.Or(quoted, tail(row.GraderOutput))}
	case row.Policy == nop && row.Verdict == episodes.Pass:
		return Reason{Kind: "nop_passes", Detail: "nop passes with reward " + reward + ", although it does nothing"}
	case row.Policy == oracle && row.Verdict == episodes.Fail:
		reason := Reason{Kind: "oracle_fails", Detail: "the oracle fails with reward " + reward, Output: tail(row.GraderOutput)}
		if row.StopReason != "done" {
			reason.Detail += " (" + row.StopReason + ")"
		}
		if len(record.Steps) > 0 {
			if step := record.Steps[0]; step.ExitCode != nil && *step.ExitCode != 0 {
				reason.Detail += fmt.Sprintf("; solve.sh exited with code %d", *step.ExitCode)
				reason.Output = strings.TrimSpace(tail(step.Output) + "\n" + reason.Output)
			}
		}
		return reason
	}
	return Reason{}
}

func tail(output string) string {
	lines := strings.Split(strings.TrimSpace(output), "\n")
	lines = lines[max(0, len(lines)-outputLines):]
	for i, line := range lines {
		lines[i] = fmt.Sprintf("%.*s", lineLength, line)
	}
	return strings.Join(lines, "\n")
}

func (tasks tallies) report() *Report {
	r := &Report{Tasks: len(tasks), Findings: []Finding{}}
	keys := slices.SortedFunc(maps.Keys(tasks), func(a, b taskKey) int { return cmp.Or(cmp.Compare(a.dataset, b.dataset), cmp.Compare(a.id, b.id)) })
	for _, key := range keys {
		t := tasks[key]
		if keys[0].dataset == keys[len(keys)-1].dataset {
			key.dataset = ""
		}
		r.Unrecorded = append(r.Unrecorded, t.stillUnrecorded(key)...)
		finding := t.finding(key)
		switch {
		case len(finding.Reasons) == 0:
			r.Sound++
			continue
		case finding.Status == flaky:
			r.Flaky++
		default:
			r.Broken++
		}
		r.Findings = append(r.Findings, finding)
	}
	return r
}

func (t *tally) finding(key taskKey) Finding {
	f := Finding{Dataset: key.dataset, TaskID: key.id, Status: broken, Denied: slices.AppendSeq([]Denial{}, maps.Keys(t.denied))}
	slices.SortFunc(f.Denied, func(a, b Denial) int { return cmp.Or(cmp.Compare(a.Phase, b.Phase), cmp.Compare(a.Host, b.Host)) })
	for _, policy := range []string{oracle, nop} {
		if outcomes := t.outcomes[policy]; len(outcomes) > 1 {
			f.Status = flaky
			f.Reasons = append(f.Reasons, Reason{Kind: "repeats_disagree", Detail: "repeats of " + policy + " disagree: " + counted(outcomes)})
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(t.reasons)) {
		f.Reasons = append(f.Reasons, t.reasons[kind])
	}
	f.Reasons = append(f.Reasons, t.unearned()...)
	return f
}

func counted(outcomes map[string]int) string {
	const most = 5
	var parts []string
	for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
		parts = append(parts, fmt.Sprintf("%s (%d×)", outcome, outcomes[outcome]))
	}
	if len(parts) > most {
		parts = append(parts[:most], "…")
	}
	return strings.Join(parts, ", ")
}
