package episodes

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/reprise/reprise/internal/audit"
)

// maxEgressEvents bounds the rows that one episode's network attempts can add to the events table.
const maxEgressEvents = 10_000

func decision(allowed bool) string {
	if allowed {
		return "allowed"
	}
	return "denied"
}

func (ep *Episode) lifecycle(what, detail string) {
	ep.event(Event{Source: "system", Kind: "lifecycle", Target: what, Detail: detail})
}

// event adds a row to the events table and a record to the audit log. A failure of the log is kept,
// and stops the episode before its next action.
func (ep *Episode) event(event Event) { ep.eventBy("", event) }

// eventBy is event for the doing of a user other than the one who runs this process.
func (ep *Episode) eventBy(user string, event Event) {
	ep.mu.Lock()
	event.EpisodeID, event.Time, event.Step = ep.row.EpisodeID, time.Now().UTC(), cmp.Or(event.Step, ep.current)
	if event.Kind != "egress" || len(ep.events) < maxEgressEvents {
		ep.events = append(ep.events, event)
	} else {
		ep.dropped.Add(1)
	}
	ep.mu.Unlock()
	_ = ep.audit(user, event, nil)
}

// audit writes an event to the audit log alone, with its decision unless there is another result.
func (ep *Episode) audit(user string, event Event, result any) error {
	if ep.job.Audit == nil {
		return nil
	}
	if result == nil && event.Decision != "" {
		result = event.Decision
	}
	entry := audit.Entry{
		User: user, Source: event.Source, Step: event.Step, Action: event.Kind, Result: result,
		Parameters: struct {
			Target string `json:"target"`
			Detail string `json:"detail,omitempty"`
		}{event.Target, event.Detail},
	}
	if event.Kind == "approval" {
		entry.Approval = event.Detail
	}
	return ep.append(entry)
}

func (ep *Episode) auditStep(step *Step, action string, input, result any, approval string) error {
	if ep.job.Audit == nil {
		return nil
	}
	if text, ok := input.(string); ok && step.Tool != "" && json.Valid([]byte(text)) {
		input = json.RawMessage(text)
	}
	return ep.append(audit.Entry{
		Source: "agent", Step: &step.Step, Action: action, Result: result, Approval: approval,
		Parameters: struct {
			Tool  string `json:"tool,omitempty"`
			Input any    `json:"input,omitempty"`
		}{step.Tool, input},
	})
}

// append returns the first failure of the audit log, now or earlier.
func (ep *Episode) append(entry audit.Entry) error {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	entry.Agent, entry.Episode, entry.Controls = ep.job.Row.Policy, ep.job.Row.EpisodeID, ep.controls()
	entry.Sandbox = ep.row.Backend + " " + ep.row.Snapshot
	if err := ep.job.Audit.Append(entry); err != nil && ep.auditFault == nil {
		ep.auditFault = runFault(fmt.Errorf("the audit log: %w", err))
	}
	return ep.auditFault
}

// controls are the restraints in force, as the audit log gives them.
type controls struct {
	Allow           []string `json:"allow"`
	AllowBuild      []string `json:"allow_build,omitempty"`
	AllowVerifier   []string `json:"allow_verifier,omitempty"`
	Secrets         []string `json:"secrets,omitempty"`
	Approve         []string `json:"approve,omitempty"`
	Workspace       string   `json:"workspace,omitempty"`
	Locked          []string `json:"locked,omitempty"`
	FailOnViolation bool     `json:"fail_on_violation,omitempty"`
	Grading         string   `json:"grading"`
}

func (ep *Episode) controls() controls {
	c := controls{Allow: []string{}, Grading: ep.row.Grading}
	if env, s := ep.recipe.Environment, &ep.job.Settings; ep.recipe.hasPolicyCell() {
		c.Allow, c.AllowBuild, c.AllowVerifier, c.Secrets = append(c.Allow, s.Allow...), s.AllowBuild, s.AllowVerifier, s.Secrets
		c.Approve, c.Workspace, c.Locked, c.FailOnViolation = ep.approvals(), env.Workspace, env.Locked, s.FailOnViolation
	}
	return c
}

// setStep says which step is under way, if any, for the events of the proxy.
func (ep *Episode) setStep(step *int) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.current = step
	if step != nil {
		ep.begun = *step + 1
	}
}
