package viewer

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
)

// The limits of one page. The episode's JSON has all of its steps and events.
const (
	stepsPerPage = 200
	maxEvents    = 500
	maxSiblings  = 24
)

// detail is one episode in full.
type detail struct {
	Row     *row
	Episode episodes.Row
	// Opening is what the policy was told first, and Unprompted is why that is not known.
	Opening    []episodes.ChatMessage
	Unprompted error
	Steps      []*step
	Pager      pager
	// Files are the changes to files, Egress the tries at the network, and Others the remaining events.
	Files, Egress, Others eventList
	Artifacts             []episodes.Artifact
	// Siblings are other episodes of the task, those with another verdict first.
	Siblings []*row
	Branches int
}

type step struct {
	episodes.Step
	// Command is the call as a person reads it, and Content what it writes to a file.
	Command, Content string
	// Told is what an installed agent said to its model before the step, beside the tools' results.
	Told []episodes.ChatMessage
}

type eventList struct {
	Events []episodes.Event
	More   int
}

func (l *eventList) add(event episodes.Event) {
	if len(l.Events) < maxEvents {
		l.Events = append(l.Events, event)
	} else {
		l.More++
	}
}

func (v *Viewer) detail(ctx context.Context, id string) (*detail, error) {
	e, err := v.find(id)
	if err != nil {
		return nil, err
	}
	source := e.Group.Run.source
	record, err := source.Store.Record(ctx, id)
	if err != nil {
		return nil, err
	}
	d := &detail{Row: e, Episode: record.Episode, Artifacts: record.Artifacts()}
	d.Opening, d.Unprompted = source.Opening(ctx, &record)
	opened := false
	for _, s := range record.Steps {
		shown := readable(s)
		if s.Agent != "" && (opened || s.Thread != "") {
			_ = json.Unmarshal([]byte(s.Prompt), &shown.Told) // Only a turn's first step has one.
			shown.Told = slices.DeleteFunc(shown.Told, func(m episodes.ChatMessage) bool { return m.Role == "tool" || m.Role == "assistant" })
		}
		d.Steps, opened = append(d.Steps, shown), opened || s.Thread == ""
	}
	for _, event := range record.Events {
		switch event.Kind {
		case "file_change":
			d.Files.add(event)
		case "artifact": // These are the Artifacts.
		case "egress":
			d.Egress.add(event)
		default:
			if event.Target != episodes.AgentTools && event.Target != episodes.ToolsetListed { // The lists are long, and the exports have them.
				d.Others.add(event)
			}
		}
	}
	return d, nil
}

// shellTools are our own name for the shell, Claude Code's and Codex's.
var shellTools = []string{policy.Bash, "Bash", "exec_command"}

func readable(s episodes.Step) *step {
	var arguments struct{ Command, Cmd, Path, Content string }
	err := json.Unmarshal([]byte(s.Arguments), &arguments)
	switch {
	case err == nil && slices.Contains(shellTools, s.Tool) && arguments.Command+arguments.Cmd != "":
		return &step{Step: s, Command: arguments.Command + arguments.Cmd}
	case err == nil && (s.Tool == policy.ReadFile || s.Tool == policy.WriteFile) && arguments.Path != "":
		return &step{Step: s, Command: arguments.Path, Content: arguments.Content}
	}
	return &step{Step: s, Command: s.Arguments}
}

// Failed reports whether the step's command ended with a status other than 0.
func (s *step) Failed() bool { return s.ExitCode != nil && *s.ExitCode != 0 }

func (v *Viewer) episodePage(r *http.Request) (any, error) {
	d, err := v.detail(r.Context(), r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	d.Steps, d.Pager = paged(d.Steps, r.URL.Query(), stepsPerPage)
	var alike, unlike []*row
	for e := range v.rows() {
		if e.Parent == d.Row.ID {
			d.Branches++
		}
		switch {
		case e == d.Row || e.Task != d.Row.Task || e.Group.Dataset != d.Row.Group.Dataset:
		case e.Verdict == d.Row.Verdict:
			alike = append(alike, e)
		default:
			unlike = append(unlike, e)
		}
	}
	d.Siblings = slices.Concat(unlike, alike)
	d.Siblings = d.Siblings[:min(len(d.Siblings), maxSiblings)]
	return d, nil
}

// pairing is two episodes with their steps lined up by number.
type pairing struct {
	Sides [2]*detail
	Rows  []*stepPair
	Pager pager
}

type stepPair struct {
	Number int
	// Steps has nil for a side without a step of this number.
	Steps [2]*step
}

// Same reports whether both sides said and did the same, with the same result.
func (p *stepPair) Same() bool {
	a, b := p.Steps[0], p.Steps[1]
	return a != nil && b != nil && a.Message == b.Message && a.Tool == b.Tool && a.Arguments == b.Arguments &&
		a.Output == b.Output && a.Failed() == b.Failed() && a.TimedOut == b.TimedOut
}

func (v *Viewer) comparePage(r *http.Request) (any, error) {
	ids := r.URL.Query()["id"]
	if len(ids) != 2 {
		return nil, notFound("Choose exactly two episodes in the list, and then Side by side.")
	}
	var p pairing
	byNumber := map[int]*stepPair{}
	for side, id := range ids {
		var err error
		if p.Sides[side], err = v.detail(r.Context(), id); err != nil {
			return nil, err
		}
		for _, s := range p.Sides[side].Steps {
			number := s.Step.Step
			if byNumber[number] == nil {
				byNumber[number] = &stepPair{Number: number}
				p.Rows = append(p.Rows, byNumber[number])
			}
			byNumber[number].Steps[side] = s
		}
	}
	slices.SortFunc(p.Rows, func(a, b *stepPair) int { return a.Number - b.Number })
	p.Rows, p.Pager = paged(p.Rows, r.URL.Query(), stepsPerPage)
	return p, nil
}
