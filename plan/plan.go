package plan

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/samples"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/agents"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/runner/egress"
)

// MaxEpisodes limits one run.
const MaxEpisodes = 100_000_000

// maxRefusals is how many distinct reasons an error gives for which tasks cannot run.
const maxRefusals = 5

// Plan is a run's Spec with its inputs read and its episodes numbered from 0: combination by
// combination, then task by task, then attempt by attempt. The numbering depends only on the Spec and
// the inputs, so every process that plans a run agrees on it, and workflows pass only numbers around.
//
// A plan has one of two sources. Request.Plan and a Derivation read a user's files, refuse bad input,
// and return a plan whose policies are ready; Upload then copies its inputs into the run's store.
// Load makes the same plan from those copies, on any host, and NewPolicies must be called on it before
// its jobs are run. Resume, NewPolicies and InstallAgents change the plan, so they come before it is shared.
// After that it is only read, and is safe for concurrent use.
//
// A plan holds no list of its tasks or samples: it reads each from its dataset's index, or its samples' spool,
// when it is asked for it.
//
// A plan needs no teardown. Its spools, and the lock that a loaded one holds on each of its inputs in the
// cache, end when it is garbage collected.
type Plan struct {
	Spec         Spec
	Combinations []*Combination
	// PastBrokenTasks lets the run begin although some tasks' environments cannot be resolved. Their episodes are errors.
	PastBrokenTasks bool
	// Unresolved holds the keys of those environments, once Environments has looked.
	Unresolved []string
	// Episodes is how many there are.
	Episodes int

	// datasets, chosen and sources follow Spec.Datasets, and samplePaths follows Spec.Policies. chosen has
	// the positions of the tasks that the Spec selects. A plan that was loaded from a store has no sources.
	datasets    []*datasets.Index
	chosen      []Ranges
	sources     []datasets.Source
	samplePaths []string
	// private lists further files and folders of the user's that no sandbox may see.
	private []string
	// copies are the plan's inputs in the cache, if it was loaded from a store.
	copies cachedInputs
	// agents holds those of Spec.Agents that some combination uses.
	agents map[string]*agents.Agent
	// parentStore is that of the run which a branch or a regrading starts from.
	parentStore blob.Store
	// stored says that a run has accepted these inputs before, so that they have to open.
	stored bool
	// spoolDir is as in spool.List.
	spoolDir string
}

// Combination is one dataset with one policy in one variant.
type Combination struct {
	Dataset  *Dataset
	Policy   *Policy
	Variant  *Variant
	Settings Settings
	// Tasks counts those with at least one attempt, and Unsampled those that the samples file lacks.
	Tasks, Unsampled int
	// FirstTask is nil if there are no Tasks.
	FirstTask *datasets.Task
	// First is the number of the combination's first episode.
	First, Episodes int

	// set has the tasks, and ranges say which of them are the combination's.
	set    *datasets.Index
	ranges []taskRange
	// firstUnsampled is a task's id.
	firstUnsampled string
	// column is the settings column, and ownColumn that of a task which keeps its own checks.
	column, ownColumn string
	// downloadsID is as in episodes.Job.
	downloadsID string
	// run is the plan's Spec.
	run *Spec
	// spec is the policy's, with the path that its file has on this host.
	spec string
	// samples is the policy's file as it answers the dataset, if it is a samples: policy.
	samples *samples.File
	actor   policy.Policy
	judge   episodes.Judge
	// lastRead and last are the tasks that were read and resolved last, as a task's attempts are adjacent.
	lastRead atomic.Pointer[positioned]
	last     atomic.Pointer[resolved]
	surveyed atomic.Pointer[survey]
}

// Scripted reports whether the combination's episodes call no model or program, and so are cheap to repeat.
func (c *Combination) Scripted() bool {
	return policy.Scripted(c.spec) && c.Settings.Judge == "" && !c.Settings.hasUserModel()
}

// keepsChecks reports whether the run's grader or rubric passes the task over.
func (c *Combination) keepsChecks(task *datasets.Task) bool {
	return !c.Dataset.hasOwnGrader() && c.run.KeepChecks != datasets.NoChecks && task.Checks() >= c.run.KeepChecks
}

// EpisodeSettings returns the settings of the episodes of one of the combination's tasks.
func (c *Combination) EpisodeSettings(task *datasets.Task) episodes.Settings {
	settings := c.Settings.Episode
	if c.keepsChecks(task) {
		settings.Grader, settings.Rubric = "", ""
	}
	return settings
}

func (p *Plan) number(ctx context.Context) error {
	if err := p.Spec.Origin.index(); err != nil {
		return err
	}
	applicable, err := p.findCheats(ctx)
	if err != nil {
		return err
	}
	for i := range p.Spec.Policies {
		entry := &p.Spec.Policies[i]
		file, err := p.readSamples(ctx, p.samplePaths[i])
		if err != nil {
			return err
		}
		before := p.Episodes
		for d := range p.datasets {
			spec, own := entry.Spec, file
			if file != nil {
				if own, err = file.For(ctx, p.datasets[d]); err != nil {
					return err
				}
				spec = samplesPrefix + p.samplePaths[i]
			}
			for v := range p.Spec.Variants {
				combination := &Combination{
					Dataset: &p.Spec.Datasets[d], Policy: entry, Variant: &p.Spec.Variants[v], set: p.datasets[d], spec: spec, samples: own, run: &p.Spec,
				}
				if err := p.addCombination(ctx, combination, applicable.keep(entry, d, p.chosen[d])); err != nil {
					return err
				}
			}
		}
		if p.Episodes == before && p.samplePaths[i] != "" {
			return fmt.Errorf("%s has no rows for the chosen tasks", p.samplePaths[i])
		}
	}
	if p.Episodes == 0 && applicable != nil {
		return errors.New("the cheats have nothing to try on the chosen tasks")
	}
	if p.Episodes == 0 {
		return errors.New("the dataset has none of the recorded episodes' tasks")
	}
	return nil
}

// addCombination numbers the episodes of c, at the tasks with these positions, after those that the plan has.
func (p *Plan) addCombination(ctx context.Context, c *Combination, positions Ranges) (err error) {
	values := p.Spec.values(c.Dataset, *c.Policy, *c.Variant)
	if c.Settings, err = values.Settings(); err != nil {
		return err
	}
	if err := c.Settings.matchGrader(p.Spec.Origin); err != nil {
		return err
	}
	if err := p.chooseAgent(c, values); err != nil {
		return err
	}
	c.column, c.First = values.column(), p.Episodes
	delete(values, "grader")
	delete(values, "rubric")
	c.ownColumn = values.column()
	for position := range positions.all() {
		id, n, err := p.countAttempts(c, position)
		switch {
		case err != nil || ctx.Err() != nil:
			return cmp.Or(err, ctx.Err())
		case n == 0:
			c.Unsampled++
			c.firstUnsampled = cmp.Or(c.firstUnsampled, id)
		case n > MaxEpisodes-p.Episodes:
			return fmt.Errorf("this would be more than %d episodes, the most in one run", MaxEpisodes)
		default:
			c.addTask(position, n)
			p.Episodes += n
		}
	}
	if c.Tasks > 0 {
		c.FirstTask, err = c.task(int(c.ranges[0].position))
	}
	p.Combinations = append(p.Combinations, c)
	return err
}

// countAttempts returns the id of the task at a position, and how many episodes the combination has of it.
func (p *Plan) countAttempts(c *Combination, position int) (id string, n int, err error) {
	task, err := c.set.Identity(position)
	n = p.Spec.attempts(*c.Policy)
	if c.samples != nil && err == nil {
		var rows int
		rows, err = c.samples.Attempts(task.ID)
		n = min(n, rows)
	}
	return task.ID, p.Spec.Origin.attempts(c, task.ID, n), err
}

// NewPolicies makes the policies and judges, and reads the granted environment variables, as Job needs. With
// elsewhere, the episodes will run on other hosts, and a variable that this one lacks is no error.
func (p *Plan) NewPolicies(elsewhere bool) error {
	// Combinations that differ only in their dataset or their sandboxes share a policy and its cap on requests.
	actors := map[string]policy.Policy{}
	for _, c := range p.Combinations {
		s := &c.Settings
		if err := errors.Join(s.readEnvironment(), s.readKeyFiles(c.spec)); err != nil && !elsewhere {
			return err
		}
		key := digest(c.spec, s.Model)
		var err error
		if c.samples != nil {
			actors[key], err = policy.FromSamples(strings.TrimPrefix(c.spec, samplesPrefix), c.samples, s.Model)
		} else if actors[key] == nil {
			actors[key], err = policy.New(c.spec, s.Model)
		}
		if err != nil {
			return err
		}
		c.actor = actors[key]
		if s.Judge != "" {
			if c.judge, err = policy.NewJudge(s.Judge, s.JudgeModel); err != nil {
				return err
			}
		}
	}
	return nil
}

// readEnvironment fills in every granted variable, and then reports those that this host lacks.
func (s *Settings) readEnvironment() error {
	var missing []error
	s.Episode.Env = map[string]string{}
	for _, name := range s.Env {
		value, ok := os.LookupEnv(name)
		if !ok {
			missing = append(missing, fmt.Errorf("--env %s: that variable is not set", name))
		}
		s.Episode.Env[name] = value
	}
	for _, secret := range s.Episode.Secrets {
		_, err := egress.ParseSecret(secret)
		missing = append(missing, err)
	}
	_, err := s.Approval.Key()
	return errors.Join(append(missing, err)...)
}

// check refuses a plan with tasks that cannot run as set, and returns its warnings, each once. It notes each dataset's Graders.
func (p *Plan) check(ctx context.Context) ([]string, error) {
	var mixtures []string
	for i := range p.datasets {
		mixtures = append(mixtures, p.Spec.Datasets[i].mixtures(p.sources[i])...)
	}
	var warnings taskMessages
	for _, c := range p.Combinations {
		var refusals taskMessages
		s, err := c.surveyWith(ctx, func(task *datasets.Task) {
			found, err := episodes.Check(task, c.EpisodeSettings(task), c.Settings.Judge != "")
			if err != nil {
				refusals.addSentence(err.Error(), task.ID)
			}
			for _, warning := range found {
				warnings.addSentence(warning, task.ID)
			}
		})
		if err != nil {
			return nil, err
		}
		c.Dataset.Graders = appendNew(c.Dataset.Graders, s.graders...)
		if lines := refusals.lines(namedTasks); len(lines) > 0 {
			return nil, fmt.Errorf("%s: %s", c.Dataset.Source, strings.Join(lines[:min(len(lines), maxRefusals)], "\n"))
		}
	}
	omissions, err := p.omissions(ctx)
	return slices.Concat(mixtures, omissions, warnings.lines(namedTasks)), err
}

// Job returns an episode by its number, and the combination that it is in. Its ids do not depend on that
// number, so they hold when a run gains attempts.
func (p *Plan) Job(runID string, index int) (episodes.Job, *Combination, error) {
	c, position, attempt := p.locate(index)
	task, err := c.task(position)
	if err != nil {
		return episodes.Job{}, nil, err
	}
	group := c.groupID(runID, task.ID)
	job := c.Job(task)
	row := &job.Row
	row.RunID, row.EpisodeID, row.GroupID = runID, episodeID(group, attempt), group
	row.Attempt, row.Seed = attempt, p.seed(runID, c, task, attempt)
	job.Parent, job.SandboxGroup = p.Spec.Origin.parent(c, task.ID, attempt), runID
	return job, c, nil
}

// Job returns what all of the combination's episodes of a task have in common. The task need not be the combination's own.
func (c *Combination) Job(task *datasets.Task) episodes.Job {
	row := episodes.Row{
		Dataset: c.Dataset.Name, TaskID: task.ID, Metadata: task.Metadata, Policy: c.Policy.Name, Variant: c.Variant.Name, Settings: c.column,
	}
	if agent := c.Settings.Episode.Agent; agent != nil {
		row.Agent = agent.Label()
	}
	if c.keepsChecks(task) {
		row.Settings = c.ownColumn
	}
	return episodes.Job{
		Row: row, Task: task, Recipe: c.Recipe(task), Policy: c.actor, Settings: c.EpisodeSettings(task), Judge: c.judge, DownloadsID: c.downloadsID,
	}
}

func (c *Combination) groupID(runID, taskID string) string {
	return digest(runID, c.Dataset.Name, c.Policy.Name, c.Variant.Name, taskID)[:20]
}

func episodeID(group string, attempt int) string { return fmt.Sprintf("%s-%d", group, attempt) }

// seed is the same for every policy and variant, so that comparisons between them are paired. It
// fits 31 bits, which every model server takes.
func (p *Plan) seed(runID string, c *Combination, task *datasets.Task, attempt int) int64 {
	root := runID
	if p.Spec.Seed != nil {
		root = p.Spec.seedText()
	}
	sum := sha256.Sum256([]byte(strings.Join([]string{root, c.Dataset.Name, task.ID}, "\x00")))
	// An odd stride keeps a task's seeds distinct.
	base, stride := binary.BigEndian.Uint32(sum[:]), binary.BigEndian.Uint32(sum[4:])|1
	return int64((base + stride*uint32(attempt)) & math.MaxInt32)
}
