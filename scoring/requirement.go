package scoring

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Requirement is a library or a tool without which a task cannot be graded.
type Requirement struct {
	// Name is how an error names it, as in "the Python module numpy".
	Name string
	// Probe is a command for sh, which exits with 0 if it is there.
	Probe string
}

// alwaysThere are standard modules that no build of Python leaves out, and that most tests stay within.
var alwaysThere = slices.Concat(pureModules, strings.Fields("__future__ sys os io time random unittest decimal abc contextlib pathlib"))

// pythonModule takes the name of a top-level module, which has only the characters of an identifier.
func pythonModule(name string) Requirement {
	return Requirement{
		Name:  "the Python module " + name,
		Probe: `python3 -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("` + name + `"))'`,
	}
}

// pythonRequirements returns a Requirement for the package of each module that an image might lack.
func pythonRequirements(modules []string) (requirements []Requirement) {
	for _, module := range modules {
		name, _, _ := strings.Cut(module, ".")
		if requirement := pythonModule(name); isName(name) && !slices.Contains(alwaysThere, name) && !slices.Contains(requirements, requirement) {
			requirements = append(requirements, requirement)
		}
	}
	return requirements
}

// offer is for modules that the benchmark's evaluator has, and that its tasks do not need. Code that fails for
// want of one might have passed there, so it is an error in an image that lacks it.
func (g *Grader) offer(modules []string) {
	g.then(func(ctx context.Context, attempt *Attempt, score Score) (Score, error) {
		for _, name := range modules {
			if score.Reward < 1 && strings.Contains(score.Output, "No module named '"+name+"'") {
				if has, err := attempt.Has(ctx, pythonModule(name)); err != nil {
					return score, err
				} else if !has {
					return score, fmt.Errorf("the code uses the Python module %s, which the benchmark's evaluator has and the image lacks: "+
						"install it, or name another --image", name)
				}
			}
		}
		return score, nil
	})
}
