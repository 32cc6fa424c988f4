package episodes

import (
	"maps"
	"slices"
	"time"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/redact"
)

// scrubber redacts fields in place, and remembers whether it has changed any. From then on it also
// drops token ids, which would spell out what was removed.
type scrubber struct {
	redactor *redact.Redactor
	changed  bool
}

func (s *scrubber) text(fields ...*string) {
	for _, field := range fields {
		s.set(field, s.redactor.String(*field))
	}
}

func (s *scrubber) json(fields ...*string) {
	for _, field := range fields {
		s.set(field, string(s.redactor.JSON([]byte(*field))))
	}
}

func (s *scrubber) set(field *string, clean string) {
	s.changed = s.changed || clean != *field
	*field = clean
}

func (s *scrubber) steps(steps []Step) []Step {
	steps = slices.Clone(steps)
	for i := range steps {
		step := &steps[i]
		s.json(&step.Prompt, &step.Arguments)
		if s.text(&step.Message, &step.Reasoning, &step.Tool, &step.Model, &step.PolicyVersion); s.changed {
			step.PromptTokenIDs, step.CompletionTokenIDs, step.Logprobs = nil, nil, nil
		}
		s.text(&step.Output)
	}
	return steps
}

func (s *scrubber) events(events []Event) []Event {
	events = slices.Clone(events)
	for i := range events {
		if events[i].Kind != artifactEvent { // It is redacted already, and a pattern could match its digest.
			s.text(&events[i].Target, &events[i].Detail)
		}
	}
	return events
}

func (s *scrubber) turn(turn policy.Turn) *policy.Turn {
	prompt, native := string(turn.Prompt), string(turn.Native)
	s.json(&prompt, &native)
	s.text(&turn.Message, &turn.Reasoning, &turn.Model, &turn.Version)
	turn.Prompt, turn.Native, turn.Calls = []byte(prompt), []byte(native), slices.Clone(turn.Calls)
	for i := range turn.Calls {
		s.text(&turn.Calls[i].Tool)
		s.json(&turn.Calls[i].Arguments)
	}
	if s.changed {
		turn.PromptTokenIDs, turn.CompletionTokenIDs, turn.Logprobs = nil, nil, nil
	}
	return &turn
}

func redacted(record Record, redactor *redact.Redactor) Record {
	if redactor != nil {
		s := scrubber{redactor: redactor}
		if record.Steps = s.steps(record.Steps); s.changed {
			event := Event{EpisodeID: record.Episode.EpisodeID, Time: time.Now().UTC(), Source: "system", Kind: "lifecycle", Target: stepsRedacted}
			record.Events = append(slices.Clip(record.Events), event)
		}
		record.Events = s.events(record.Events)
		s.text(&record.Episode.Error, &record.Episode.GraderOutput, &record.Episode.PolicyVersion)
		record.Episode.Models = slices.Clone(record.Episode.Models)
		for i := range record.Episode.Models {
			s.text(&record.Episode.Models[i])
		}
		record.Episode.Metadata = maps.Clone(record.Episode.Metadata) // The task's other episodes share it.
		for key, value := range record.Episode.Metadata {
			record.Episode.Metadata[key] = redactor.String(value)
		}
	}
	return record
}
