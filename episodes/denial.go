package episodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes/policy"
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

func (d denial) sameHost(other denial) bool { return d.Phase == other.Phase && d.Host == other.Host }

// denials returns those that the episode has met.
func (ep *Episode) denials() (denied []denial) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.snapshot != nil {
		for _, host := range ep.snapshot.StartDenials {
			denied = append(denied, denial{"build", host, "a service asked for it as it started"})
		}
	}
	for _, e := range ep.events {
		if e.Kind != "egress" || e.Decision != decision(false) {
			continue
		}
		phase, why, _ := strings.Cut(e.Detail, ": ")
		if d := (denial{phase, e.Target, why}); phase != "build" && len(denied) < maxDenials && !slices.ContainsFunc(denied, d.sameHost) {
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
	case len(ep.recipe.ungranted(&ep.job.Settings)) > 0 && !ep.defersCalibration():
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

// defersCalibration reports whether the episode is the oracle's, at a task that asks for more network than
// it is granted. If it passes, it has shown what a calibration would.
func (ep *Episode) defersCalibration() bool {
	_, isOracle := policy.IsControl(ep.job.Policy)
	return isOracle && ep.job.Parent == nil && len(ep.recipe.ungranted(&ep.job.Settings)) > 0
}

// refuseDenied returns the error of every episode of a task that lacks the network to be graded.
func (ep *Episode) refuseDenied(c *calibration) error {
	if c == nil || len(c.Denied) == 0 {
		return nil
	}
	var cures []string
	for _, d := range c.Denied {
		if cure := ep.cure(d); !slices.Contains(cures, cure) {
			cures = append(cures, cure)
		}
		if d.Host != "*" {
			ep.event(Event{Source: "system", Kind: "egress", Target: d.Host, Decision: decision(false), Detail: d.Phase + ": for the task's calibration"})
		}
	}
	ep.lifecycle(calibrated, c.String())
	cause := "its reference solution fails without the network"
	switch {
	case !policy.HasReference(ep.job.Task):
		cause = "its verifier is denied the network, and it has no reference solution to show that this does no harm"
	case !slices.ContainsFunc(c.Denied, func(d denial) bool { return d.Why != "" }):
		cause = "its reference solution fails, though the proxy denied it nothing. The task asks for more network than it has, which may be the cause"
	}
	record := "`reprise validate --downloads DIR` with the grants records the downloads, so that later runs need none"
	if at := ep.job.Settings.Downloads; at != "" {
		record = "`reprise validate --downloads " + at + "` with the grants records what is missing"
	}
	text := fmt.Sprintf("task %q cannot be graded here: %s; %s. %s", c.Task, cause, strings.Join(cures, "; "), record)
	if c.Traffic.Output != "" {
		text += ". The verifier's output ends:\n" + c.Traffic.Output
	}
	return errors.New(text)
}

// cure says what would end a denial.
func (ep *Episode) cure(d denial) string {
	flag, granted := "--allow", ep.job.Settings.Allow
	switch d.Phase {
	case "verifier":
		flag, granted = "--allow-verifier", ep.job.Settings.AllowVerifier
	case "build":
		flag, granted = "--allow-build", ep.job.Settings.AllowBuild
	}
	if d.Why != "" && len(uncovered([]string{d.Host}, granted)) == 0 {
		return fmt.Sprintf("%s is granted by %s, but was refused: %s", d.Host, flag, d.Why)
	}
	if strings.HasPrefix(d.Why, "TLS failed") {
		return fmt.Sprintf("%s was refused: %s", d.Host, d.Why)
	}
	return "grant " + flag + " " + strings.Replace(d.Host, "*", "HOST", 1)
}
