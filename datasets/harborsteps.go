package datasets

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

const (
	// stagesDir holds a folder for each stage. Harbor calls them steps; here a step is one action of a policy.
	stagesDir = "steps"
	maxStages = 1000
)

// Stage is one of a task's [[steps]]. The stages of a task follow one another in one sandbox, each with
// its own instruction, conversation and verifier.
type Stage struct {
	Name string
	// Task is the stage as a task of its own, in the whole task's environment. Its Files are the stage's
	// tests/ and solution/, and the workdir/ that is copied in as the stage begins.
	Task *Task
	// Setup says that its workdir/ has a setup.sh, which may leave services running.
	Setup bool
	// Healthcheck, if set, must succeed before the policy begins.
	Healthcheck *Healthcheck
	// MinReward holds, by name, the least rewards with which the next stage still follows.
	MinReward map[string]float64
}

// Stages returns those of a task that has any.
func (t *Task) Stages() []Stage {
	if t.Interactive == nil {
		return nil
	}
	return t.Interactive.Stages
}

// StageName is empty unless this is the Task of a Stage.
func (t *Task) StageName() string {
	if t.Interactive == nil {
		return ""
	}
	return t.Interactive.Stage
}

type stepConfig struct {
	Name        string             `toml:"name"`
	Agent       phaseConfig        `toml:"agent"`
	Verifier    verifierConfig     `toml:"verifier"`
	MinReward   any                `toml:"min_reward"`
	Healthcheck *healthcheckConfig `toml:"healthcheck"`
	Artifacts   []any              `toml:"artifacts"`
}

// readStages gives a task, which is complete but for its prompt, its stages and the first one's prompt.
func (c *config) readStages(task *Task, dir string) error {
	whole := task.Interactive
	var stages []Stage
	var given []string
	for i := range c.Steps {
		stage, err := c.forStep(i).readStage(*task, dir)
		if err != nil {
			return err
		}
		if exists(dir, stagesDir, stage.Name, "workdir") {
			given = append(slices.Clip(given), path.Join(stagesDir, stage.Name, "workdir"))
		}
		stage.Task.Interactive.Given = given
		stages = append(stages, stage)
	}
	first := stages[0].Task
	whole.Stages, whole.FinalReward = stages, c.Strategy == "final"
	task.Prompt, whole.Act.User = first.Prompt, first.Interactive.Act.User
	return nil
}

// checkSteps checks what concerns all of the steps together.
func (c *config) checkSteps() {
	if len(c.Steps) > 0 && c.Strategy != "" && c.Strategy != "mean" && c.Strategy != "final" {
		c.fail("multi_step_reward_strategy", `must be "mean" or "final", not %q`, c.Strategy)
	}
	if len(c.Steps) > maxStages {
		c.fail("steps", "has %d tables, and the limit is %d", len(c.Steps), maxStages)
	}
	taken := map[string]bool{}
	for i, step := range c.Steps {
		key, folded := indexed("steps", i)+".name", cases.Fold().String(norm.NFC.String(step.Name))
		if strings.Trim(step.Name, ". ") == "" || strings.ContainsAny(step.Name, "/\\\x00") {
			c.fail(key, "must be the name of a folder in %s/, not %q", stagesDir, step.Name)
		} else if taken[folded] {
			c.fail(key, "is %q, as an earlier step's is", step.Name)
		}
		taken[folded] = true
	}
}

// forStep returns the configuration that holds during one step: the task's, with the step's laid over it.
func (c *config) forStep(i int) *config {
	own, step := *c, &c.Steps[i]
	own.step, own.table, own.taskVerifier = step, indexed("steps", i), c.Verifier.Environment
	own.Agent, own.Verifier.phaseConfig = step.Agent.over(c.Agent), step.Verifier.over(c.Verifier.phaseConfig)
	own.Verifier.Timeout = step.Verifier.Timeout // In Harbor, a step that is silent gets the default, and not the task's.
	own.Verifier.Env = map[string]string{}
	maps.Copy(own.Verifier.Env, c.Verifier.Env)
	maps.Copy(own.Verifier.Env, step.Verifier.Env)
	if step.Verifier.Mode != "" || step.Verifier.Environment != nil {
		own.Verifier.Mode, own.Verifier.Environment = step.Verifier.Mode, step.Verifier.Environment
	}
	if own.separate() {
		own.Verifier.Environment = cmp.Or(own.Verifier.Environment, c.Verifier.Environment)
	}
	own.Verifier.Collect = slices.Concat(c.Verifier.Collect, step.Verifier.Collect)
	own.Artifacts = slices.Concat(c.Artifacts, step.Artifacts)
	return &own
}

// over fills in from the task's table what a step's leaves open.
func (p phaseConfig) over(task phaseConfig) phaseConfig {
	if p.NetworkMode == "" && p.AllowedHosts == nil {
		p.networkConfig = task.networkConfig
	}
	if p.User == nil {
		p.User = task.User
	}
	p.Timeout = cmp.Or(p.Timeout, task.Timeout)
	return p
}

// readStage is for a configuration that forStep has made.
func (c *config) readStage(task Task, dir string) (stage Stage, err error) {
	stage = Stage{Name: c.step.Name, Task: &task, MinReward: c.minReward(), Healthcheck: c.healthcheck("healthcheck.", c.step.Healthcheck)}
	own, err := c.agent()
	if err != nil {
		return stage, err
	}
	if need := unmetNeed(c, dir); need != "" {
		return stage, fmt.Errorf("%s: %w", dir, &UnsupportedError{Task: task.ID, Need: fmt.Sprintf("%s in its step %q", need, stage.Name)})
	}
	a := *task.Interactive
	a.Stage, a.Act, a.Verify, a.Collect = stage.Name, own.Act, own.Verify, own.Collect
	a.Separate, a.Artifacts, a.Exclusions, a.Verifier = own.Separate, own.Artifacts, own.Exclusions, verifierImage(c, dir)
	task.Interactive = &a
	if err := c.readServices(&task); err != nil {
		return stage, fmt.Errorf("%s: %w", dir, err)
	}
	folder := path.Join(stagesDir, stage.Name)
	if task.Prompt, err = readInstruction(filepath.Join(dir, folder)); err != nil {
		return stage, err
	}
	task.Prompt, stage.Setup = c.withSkills(task.Prompt), exists(dir, folder, "workdir", "setup.sh")
	if _, err := fs.Stat(a.files(), "tests/test.sh"); err != nil && a.Rubric == "" && a.Verifier == nil {
		return stage, fmt.Errorf("%s: task %q has neither %s/tests/test.sh nor tests/test.sh", dir, task.ID, folder)
	}
	return stage, nil
}

func (c *config) minReward() map[string]float64 {
	if c.step.MinReward == nil {
		return nil
	}
	named, isTable := c.step.MinReward.(map[string]any)
	if !isTable {
		named = map[string]any{"reward": c.step.MinReward}
	}
	least := map[string]float64{}
	for name, value := range named {
		number, isNumber := value.(float64)
		if whole, ok := value.(int64); ok {
			number, isNumber = float64(whole), true
		}
		if !isNumber || math.IsNaN(number) {
			c.fail("min_reward", "must be a number, or a table of them")
		}
		least[name] = number
	}
	return least
}

// digestStages notes all that the stages are graded by, and returns what they ask.
func digestStages(a *Interactive, note func(...string)) (asked string, err error) {
	note("stages", fmt.Sprint(a.FinalReward))
	for _, stage := range a.Stages {
		if err := stage.Task.setDigest(nil); err != nil {
			return "", err
		}
		question, tests := SplitDigest(stage.Task.Digest)
		note(tests, fmt.Sprint(stage.MinReward))
		asked += stage.Name + "/" + question + "\n"
	}
	return asked, nil
}
