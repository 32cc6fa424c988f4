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
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/egress"
	"github.com/reprise/reprise/scoring"
)

// Check refuses a task that cannot run under the settings, and warns of what it asks for in vain.
func Check(task *datasets.Task, settings Settings, hasJudge bool) (warnings []string, err error) {
	if err := checkSettings(settings); err != nil {
		return nil, err
	}
	if err := task.CheckUnread(); err != nil && settings.Grader == "" && settings.Rubric == "" {
		return nil, err
	}
	recipe := Resolve(task, settings)
	switch {
	case recipe.needs(asksJudge) && !hasJudge:
		return nil, fmt.Errorf("task %q is graded by a rubric: name the model that judges with --judge", task.ID)
	case !recipe.GradesReply && settings.Grader != "":
		return nil, fmt.Errorf("task %q has its own tests/test.sh; --grader is for datasets of prompts", task.ID)
	case len(recipe.Graders) == 0:
		return nil, fmt.Errorf("task %q has no tests and no answer: grade it with --grader FILE.py, or --rubric and --judge", task.ID)
	}
	for _, stage := range recipe.eachStage() {
		if err := checkAgent(task, stage, settings.Agent); err != nil {
			return nil, err
		}
		more, err := checkGrants(task, stage, settings)
		if err != nil {
			return nil, err
		}
		warnings = append(warnings, slices.DeleteFunc(more, func(warning string) bool { return slices.Contains(warnings, warning) })...)
	}
	return warnings, nil
}

// checkGrants compares what a task, or one of its stages, asks of the host with what the run grants.
func checkGrants(task *datasets.Task, recipe *Recipe, settings Settings) (warnings []string, err error) {
	if warnings, err = checkVariables(task, recipe, settings); err != nil {
		return nil, err
	}
	for _, phase := range []struct {
		name, flag    string
		asks, granted []string
	}{
		{"its build", "--allow-build", recipe.Build.Hosts, settings.AllowBuild},
		{"the policy", "--allow", recipe.Act.Hosts, settings.Allow},
		{"its verifier", "--allow-verifier", recipe.Verify.Hosts, settings.AllowVerifier},
	} {
		if missing := uncovered(phase.asks, phase.granted); len(missing) > 0 && settings.Downloads == "" {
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

func checkVariables(task *datasets.Task, recipe *Recipe, settings Settings) (warnings []string, err error) {
	granted := func(name string) bool {
		_, ok := settings.Env[name]
		return ok || slices.ContainsFunc(settings.Secrets, func(spec string) bool { return strings.HasPrefix(spec, name+"@") })
	}
	warnings = composeWarnings(task.ID, recipe.Environment, granted)
	for _, table := range []map[string]string{recipe.Build.Env, recipe.Act.Env, recipe.Verify.Env, recipe.SolutionEnv} {
		for _, key := range slices.Sorted(maps.Keys(table)) {
			for _, match := range datasets.HostVariable.FindAllStringSubmatch(table[key], -1) {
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

// checkGraders runs the graders' own checks. A fault of the harness is left for the episodes to meet.
func (ep *Episode) checkGraders(ctx context.Context) (refusal error) {
	for _, grader := range ep.recipe.Graders {
		if grader.Check == nil || refusal != nil {
			continue
		}
		if ready, err := ep.prepareForCheck(ctx); !ready {
			return err
		}
		_, _ = ep.inSandbox(ctx, grader, func(sandbox *runner.Sandbox) (scoring.Score, error) {
			refusal = grader.Check(ctx, sandbox)
			return scoring.Score{}, nil
		})
		ep.closeBox()
	}
	return refusal
}
