package episodes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/runner/egress"
	"github.com/reprise/reprise/scoring"
)

// Check refuses a task that cannot run under the settings, and warns of what it asks for in vain.
func Check(task *datasets.Task, settings Settings, hasJudge bool) (warnings []string, err error) {
	if err := checkSettings(settings); err != nil {
		return nil, err
	}
	agent := task.Interactive
	switch {
	case rubric(task, settings) != "" && !hasJudge:
		return nil, fmt.Errorf("task %q is graded by a rubric: name the model that judges with --judge", task.ID)
	case agent != nil && settings.Grader != "":
		return nil, fmt.Errorf("task %q has its own tests/test.sh; --grader is for datasets of prompts", task.ID)
	case agent == nil && task.Function == nil && task.Cases == nil && task.Answer == nil && settings.Grader == "" && settings.Rubric == "":
		return nil, fmt.Errorf("task %q has no tests and no answer: grade it with --grader FILE.py, or --rubric and --judge", task.ID)
	case agent == nil:
		return nil, nil
	}
	if warnings, err = checkVariables(task, settings); err != nil {
		return nil, err
	}
	for _, phase := range []struct {
		name, flag    string
		asks, granted []string
	}{
		{"its build", "--allow-build", agent.Build.Hosts, settings.AllowBuild},
		{"the policy", "--allow", agent.Act.Hosts, settings.Allow},
		{"its verifier", "--allow-verifier", agent.Verify.Hosts, settings.AllowVerifier},
	} {
		rules, _ := egress.ParseRules(phase.granted) // checkSettings has parsed them.
		if missing := slices.DeleteFunc(slices.Clone(phase.asks), rules.Covers); len(missing) > 0 {
			warnings = append(warnings, fmt.Sprintf("task %q asks for the network (%s) for %s, and gets only what %s grants",
				task.ID, strings.Join(missing, ", "), phase.name, phase.flag))
		}
	}
	return warnings, nil
}

func checkSettings(settings Settings) error {
	if settings.Grader != "" && settings.Rubric != "" {
		return errors.New("--grader and --rubric are two ways to grade: choose one")
	}
	for _, rules := range [][]string{settings.AllowBuild, settings.Allow, settings.AllowVerifier} {
		if _, err := egress.ParseRules(rules); err != nil {
			return err
		}
	}
	for _, pattern := range settings.Approve {
		if _, err := regexp.Compile(pattern); err != nil {
			return fmt.Errorf("--approve: %w", err)
		}
	}
	return nil
}

func checkVariables(task *datasets.Task, settings Settings) (warnings []string, err error) {
	granted := func(name string) bool {
		_, ok := settings.Env[name]
		return ok || slices.ContainsFunc(settings.Secrets, func(spec string) bool { return strings.HasPrefix(spec, name+"@") })
	}
	agent := task.Interactive
	for _, table := range []map[string]string{agent.Build.Env, agent.Act.Env, agent.Verify.Env, agent.SolutionEnv} {
		for _, key := range slices.Sorted(maps.Keys(table)) {
			for _, match := range hostVariable.FindAllStringSubmatch(table[key], -1) {
				switch name := match[1]; {
				case granted(name):
				case match[2] == "":
					return nil, fmt.Errorf("task %q asks for the host's variable %s: grant it with --env %[2]s, or with --secret %[2]s@HOST", task.ID, name)
				default:
					warnings = append(warnings, fmt.Sprintf("task %q asks for the host's variable %s, and gets its default; --env %[2]s grants it", task.ID, name))
				}
			}
		}
	}
	return warnings, nil
}

// checkGrader refuses a user's grader that does not load. Any other fault is left for the episodes to meet.
func (e *Engine) checkGrader(ctx context.Context, task *datasets.Task, settings Settings) error {
	if settings.Grader == "" {
		return nil
	}
	ep := e.newEpisode(Job{Task: task, Settings: settings})
	if ep.prepare(ctx) != nil {
		return nil
	}
	sandbox, err := ep.restore(ctx, ep.snapshot)
	if err != nil {
		return nil
	}
	defer ep.release(sandbox)
	if complaint, _ := scoring.CheckCustom(ctx, sandbox, settings.Grader); complaint != "" {
		return fmt.Errorf("--grader does not load in the sandbox: %s", complaint)
	}
	return nil
}
