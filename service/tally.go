package service

import (
	"context"
	"sync"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
)

// TaskResults sum up a task's episodes so far, on every route.
type TaskResults struct {
	Episodes   int      `json:"episodes" doc:"Those that have been graded. Errors are not among them."`
	Errors     int      `json:"errors"`
	PassRate   *float64 `json:"pass_rate" doc:"Null until an episode has been graded."`
	MeanReward *float64 `json:"mean_reward" doc:"Null until an episode has been graded."`
}

// tally counts the recorded episodes of each served task. It is read from the service's tables at the
// start, and then follows the recorder's commits, so nothing of its own is stored.
type tally struct {
	catalog *Catalog

	mu   sync.Mutex
	sums map[tallyKey]sums
	// counted has the ids of the episodes of each open rollout, whose follower copies them all again after a restart.
	counted map[string]map[string]bool
}

// tallyKey is a task with one policy version or, if that is empty, with any.
type tallyKey struct {
	task    *datasets.Task
	version string
}

type sums struct {
	graded, passed, errors int
	reward                 float64
}

func newTally(catalog *Catalog) *tally {
	return &tally{catalog: catalog, sums: map[tallyKey]sums{}, counted: map[string]map[string]bool{}}
}

// load counts what a run's tables have. Its open rollouts must be watched first.
func (t *tally) load(ctx context.Context, run *store.Store) error {
	if len(t.catalog.sets) == 0 {
		return nil
	}
	return run.VisitRows(ctx, t.add, "run_id", "episode_id", "dataset", "task_id", "task_digest", "policy_version", "verdict", "reward")
}

// watch has each episode of a rollout counted once, however often it is added, until forget.
func (t *tally) watch(rollout string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counted[rollout] == nil {
		t.counted[rollout] = map[string]bool{}
	}
}

func (t *tally) forget(rollout string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.counted, rollout)
}

// taskOf returns the served task that an episode was of, or nil. In a file that has been edited, an
// id may have come to stand for another question.
func (t *tally) taskOf(row *episodes.Row) *datasets.Task {
	set := t.catalog.sets[row.Dataset]
	if set == nil {
		return nil
	}
	task := set.task(row.TaskID)
	if task == nil || row.TaskDigest == "" {
		return task
	}
	was, _ := datasets.SplitDigest(row.TaskDigest)
	if is, _ := datasets.SplitDigest(task.Digest); is != was {
		return nil
	}
	return task
}

func (t *tally) add(row *episodes.Row) {
	task := t.taskOf(row)
	t.mu.Lock()
	defer t.mu.Unlock()
	counted := t.counted[row.RunID]
	if task == nil || counted[row.EpisodeID] {
		return
	}
	if counted != nil {
		counted[row.EpisodeID] = true
	}
	t.count(tallyKey{task, ""}, row)
	if row.PolicyVersion != "" {
		t.count(tallyKey{task, row.PolicyVersion}, row)
	}
}

func (t *tally) count(key tallyKey, row *episodes.Row) {
	s := t.sums[key]
	if row.Verdict == episodes.Error {
		s.errors++
	} else {
		s.graded++
		s.reward += *row.Reward
	}
	if row.Verdict == episodes.Pass {
		s.passed++
	}
	t.sums[key] = s
}

// results returns a task's counts for a policy version, or for all if that is empty.
func (t *tally) results(task *datasets.Task, version string) TaskResults {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.sums[tallyKey{task, version}]
	results := TaskResults{Episodes: s.graded, Errors: s.errors}
	if s.graded > 0 {
		results.PassRate, results.MeanReward = new(float64(s.passed)/float64(s.graded)), new(s.reward/float64(s.graded))
	}
	return results
}
