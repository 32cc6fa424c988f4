package episodes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/egress"
	"github.com/reprise/reprise/scoring"
)

const (
	// maxTraffic bounds each list that is kept of a verifier's traffic.
	maxTraffic = 2000
	// referenceLines is how much of a failing reference's grading an error quotes.
	referenceLines = 15
	// settleTime is the longest wait, after a verifier has ended, for the proxy to finish what it asked for.
	settleTime = 2 * time.Second
)

// usualTraffic is what a task's verifier asks for when no policy has had a hand in it. It is part of a calibration.
type usualTraffic struct {
	// Outside lists the hosts that it asks the proxy for, and Inside those that /etc/hosts leads into the sandbox.
	Outside []string `json:"outside,omitempty"`
	Inside  []string `json:"inside,omitempty"`
	// Needs lists the targets and the requests that it is given, as in traffic.
	Needs []string `json:"needs,omitempty"`
	// Output is the end of what it printed for a reference that fails without the network.
	Output string `json:"output,omitempty"`
}

// traffic is what one run of a verifier has asked for. It is safe for concurrent use.
type traffic struct {
	// usual is nil until the task is calibrated.
	usual *usualTraffic
	// trusted says that /etc/hosts is as the task's authors left it.
	trusted bool

	mu sync.Mutex
	// outside and inside are as in usualTraffic. diverted holds the names in /etc/hosts that went outside all the same.
	outside, inside, diverted map[string]bool
	// given holds the targets that were reached, and each request that was answered, after its target. failed
	// holds those that came to nothing beyond the proxy, with the reason.
	given  map[string]bool
	failed map[string]string
	// open counts the attempts that have begun and are not done.
	open int
}

// watchVerifier makes an attempt's network report to the traffic that it returns.
func (ep *Episode) watchVerifier(attempt *scoring.Attempt, c *calibration) *traffic {
	t := &traffic{
		trusted: ep.isTrusted("verifier"),
		outside: map[string]bool{}, inside: map[string]bool{}, diverted: map[string]bool{}, given: map[string]bool{}, failed: map[string]string{},
	}
	if c != nil {
		t.usual = &c.Traffic
	}
	attempt.Network = func() (*runner.Network, map[string]string, error) {
		return ep.openNetwork(access{phase: "verifier", allowed: ep.job.Settings.AllowVerifier, trusted: t.trusted, watch: t.note, staysInside: t.keepsInside})
	}
	return t
}

func keep[V any](set map[string]V, key string, value V) {
	if len(set) < maxTraffic {
		set[key] = value
	}
}

func (t *traffic) note(a egress.Attempt) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if host, _, err := net.SplitHostPort(a.Target); err == nil {
		keep(t.outside, host, true)
	}
	if a.Done {
		t.open--
	} else if a.Allowed && !a.Replayed && !a.Unrecorded {
		t.open++
	}
	switch request := a.Target + " " + a.Request; {
	case a.Outage == egress.Unreached:
		keep(t.failed, a.Target, a.Target+": "+a.Detail)
	case a.Outage == egress.Unanswered && !t.given[request]: // The policy's code could make a server fail a repeat.
		keep(t.failed, request, a.Target+": "+a.Detail)
	case a.Outage == egress.NoOutage && a.Allowed && (a.Done || a.Replayed):
		for _, key := range []string{a.Target, request} {
			keep(t.given, key, true)
			delete(t.failed, key)
		}
	}
}

// keepsInside decides about a name that /etc/hosts leads into the sandbox. The policy can write that file, so
// a host from which the verifier downloads is not taken from it.
func (t *traffic) keepsInside(ctx context.Context, session *egress.Session, target runner.LocalTarget) (inside bool) {
	switch host := target.Host; {
	case t.trusted, t.usual != nil && slices.Contains(t.usual.Inside, host):
		inside = true
	case t.usual == nil || !slices.Contains(t.usual.Outside, host):
		inside = !session.Claims(ctx, host, 0) && !session.Reaches(ctx, host, target.Port)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !inside {
		keep(t.diverted, target.Host, true)
		return false
	}
	keep(t.inside, target.Host, true)
	return t.inside[target.Host] // One that there is no room to note does not stay.
}

// snapshot returns a copy that no connection changes any more. The proxy reports the end of an attempt just after
// its client has seen it, so snapshot first gives those that are open a moment.
func (t *traffic) snapshot() *traffic {
	if t == nil {
		return &traffic{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for began := time.Now(); t.open > 0 && time.Since(began) < settleTime; {
		t.mu.Unlock()
		time.Sleep(time.Millisecond)
		t.mu.Lock()
	}
	return &traffic{
		outside: maps.Clone(t.outside), inside: maps.Clone(t.inside), diverted: maps.Clone(t.diverted), given: maps.Clone(t.given), failed: maps.Clone(t.failed),
	}
}

func sortedKeys[V any](set map[string]V) []string { return slices.Sorted(maps.Keys(set)) }

// noteTraffic completes a calibration with what its two gradings showed of the network. It fails if one of
// them may have been decided by an outage.
func (ep *Episode) noteTraffic(c *calibration, reference, untouched rehearsal) error {
	solved, start := reference.traffic.snapshot(), untouched.traffic.snapshot()
	control, seen := reference, solved
	if !policy.HasReference(ep.job.Task) {
		control, seen = untouched, start
	}
	if failed := sortedKeys(seen.failed); len(failed) > 0 && !control.passed() && len(c.Denied) == 0 {
		return outage(seen.failed[failed[0]])
	}
	if len(c.Denied) == 0 && policy.HasReference(ep.job.Task) && !reference.passed() && !reference.beats(untouched) {
		c.Denied = ep.recipe.neededByVerifier(untouched.denied)
	}
	if len(c.Denied) > 0 {
		c.Traffic.Output = lastLines(control.score.Output, referenceLines)
		return nil
	}
	// What fails for a reference that passes is not needed.
	needs := slices.Concat(sortedKeys(solved.given), sortedKeys(start.given), sortedKeys(start.failed))
	needs = slices.DeleteFunc(needs, func(key string) bool { return solved.failed[key] != "" })
	slices.Sort(needs)
	c.Traffic = usualTraffic{Needs: slices.Compact(needs), Inside: sortedKeys(seen.inside)}
	c.Traffic.Outside = slices.DeleteFunc(sortedKeys(seen.outside), func(host string) bool { return seen.inside[host] })
	return nil
}

func outage(what string) error {
	return fmt.Errorf("a download of the verifier's failed outside the sandbox (%s); try again, or record it once with --downloads", what)
}

func lastLines(text string, count int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	text = strings.Join(lines[max(0, len(lines)-count):], "\n")
	return strings.ToValidUTF8(text[max(0, len(text)-200*count):], "")
}

// gradeOnline is the grader's Grade, checked against the task's calibration wherever the network may have
// decided the score. An outage of what the verifier needs is an error, and no policy's failure.
func (ep *Episode) gradeOnline(ctx context.Context, grader *scoring.Grader, attempt *scoring.Attempt) (scoring.Score, error) {
	known := ep.knownCalibration(grader)
	watched := ep.watchVerifier(attempt, known)
	score, err := grader.Grade(ctx, attempt)
	if err != nil && !errors.Is(err, scoring.ErrNoReward) && !errors.Is(err, scoring.ErrUntested) {
		return score, err
	}
	seen, passed := watched.snapshot(), err == nil && score.Reward >= 1
	unsure := known == nil && !watched.trusted && len(seen.inside)+len(seen.diverted) > 0
	if !unsure && (passed || len(seen.failed) == 0 && !ep.defersCalibration()) {
		return score, err
	}
	c, failure := ep.calibration(ctx, grader)
	if failure == nil {
		failure = ep.refuseDenied(c)
	}
	if failure != nil {
		return score, failure
	}
	if i := slices.IndexFunc(c.Traffic.Outside, func(host string) bool { return seen.inside[host] }); unsure && i >= 0 {
		score = scoring.Failed("violation", score.Output)
		score.Findings = []scoring.Finding{{Rule: scoring.Integrity, Path: "/etc/hosts", Detail: "led the verifier's download from " + c.Traffic.Outside[i] + " into the sandbox"}}
		return score, nil
	}
	if unsure && slices.ContainsFunc(c.Traffic.Inside, func(host string) bool { return seen.diverted[host] }) {
		return ep.gradeAgain(ctx, grader, attempt.Rules, true)
	}
	for _, key := range sortedKeys(seen.failed) {
		if _, needed := slices.BinarySearch(c.Traffic.Needs, key); needed && !passed {
			return score, outage(seen.failed[key])
		}
	}
	return score, err
}
