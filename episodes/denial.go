package episodes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/runner/egress"
)

// maxDenials bounds the hosts that an error names.
const maxDenials = 10

// denial is a host that a phase, "agent" or "verifier", is not allowed to reach.
type denial struct {
	Phase string `json:"phase"`
	Host  string `json:"host"`
	// Why is the proxy's reason, if it was asked.
	Why string `json:"why,omitempty"`
}

// denials returns those that the episode has met.
func (ep *Episode) denials() (denied []denial) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	for _, e := range ep.events {
		if e.Kind != "egress" || e.Decision != decision(false) {
			continue
		}
		phase, why, _ := strings.Cut(e.Detail, ": ")
		if d := (denial{phase, e.Target, why}); phase != "build" && len(denied) < maxDenials && !slices.Contains(denied, d) {
			denied = append(denied, d)
		}
	}
	return denied
}

// ungranted returns the hosts that the task asks for, after its build, and that the run does not grant.
func (r *Recipe) ungranted(settings *Settings) (denied []denial) {
	for _, host := range uncovered(r.Act.Hosts, settings.Allow) {
		denied = append(denied, denial{Phase: "agent", Host: host})
	}
	for _, host := range uncovered(r.Verify.Hosts, settings.AllowVerifier) {
		denied = append(denied, denial{Phase: "verifier", Host: host})
	}
	return denied
}

func uncovered(asks, granted []string) []string {
	if len(asks) == 0 {
		return nil
	}
	rules, _ := egress.ParseRules(granted) // Check has refused any that is malformed.
	return slices.DeleteFunc(slices.Clone(asks), rules.Covers)
}

// checkGradable fails, before any reply is bought, if the task needs what its image lacks, or is known to need
// a network that the run does not grant. One that asks for such a network is calibrated now.
func (ep *Episode) checkGradable(ctx context.Context) (err error) {
	if !ep.recipe.hasPolicyCell() || len(ep.recipe.Graders) == 0 {
		return ep.checkRequirements(ctx)
	}
	var c *calibration
	switch grader := ep.recipe.Graders[0]; {
	case len(ep.recipe.ungranted(&ep.job.Settings)) > 0:
		c, err = ep.calibration(ctx, grader)
	case ep.job.Log != nil: // Its replies cost more than a look at what other workers have found.
		c, err = ep.storedCalibration(ctx, ep.calibrationKey(grader))
	default:
		c = ep.knownCalibration(grader)
	}
	if err != nil {
		return err
	}
	return ep.refuseDenied(c)
}

// refuseDenied returns the error of every episode of a task whose reference fails for want of the network.
func (ep *Episode) refuseDenied(c *calibration) error {
	if c == nil || len(c.Denied) == 0 {
		return nil
	}
	var cures []string
	for _, d := range c.Denied {
		flag, granted := "--allow", ep.job.Settings.Allow
		if d.Phase == "verifier" {
			flag, granted = "--allow-verifier", ep.job.Settings.AllowVerifier
		}
		cure := "grant " + flag + " " + strings.Replace(d.Host, "*", "HOST", 1)
		if len(uncovered([]string{d.Host}, granted)) == 0 {
			cure = fmt.Sprintf("%s is granted by %s, but was refused: %s", d.Host, flag, d.Why)
		}
		if !slices.Contains(cures, cure) {
			cures = append(cures, cure)
		}
		ep.event(Event{Source: "system", Kind: "egress", Target: d.Host, Decision: decision(false), Detail: d.Phase + ": for the task's reference solution"})
	}
	ep.lifecycle(calibrated, c.String())
	return fmt.Errorf("task %q cannot be graded here: its reference solution fails without the network; %s", c.Task, strings.Join(cures, "; "))
}
