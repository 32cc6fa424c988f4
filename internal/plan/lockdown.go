package plan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/approval"
	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/runner/egress"
)

func patterns(words []string) ([]string, error) {
	_, err := redact.New(nil, words)
	return words, err
}

func approvalWait(words []string) (span, error) {
	wait, err := duration(words)
	if err == nil && wait > span(approval.MaxWait) {
		err = fmt.Errorf("%q is longer than the limit of %v", words[0], approval.MaxWait)
	}
	return wait, err
}

// oneHost reports whether text names a host, and not a range of them.
func oneHost(text string) bool {
	_, err := egress.ParseRules([]string{text})
	return err == nil && !strings.ContainsAny(text, "*/")
}

// MayWait reports whether an episode of the task may wait for a person.
func (c *Cell) MayWait(task *datasets.Task) bool {
	return task.Agent != nil && len(task.Agent.Approve)+len(c.Settings.Episode.Approve) > 0
}

// private returns all that a run keeps out of what it stores: values by the names of this host's
// variables, and patterns. What one variant or policy names holds for all of them.
func (s Spec) private() (values map[string]string, patterns []string, err error) {
	values = map[string]string{}
	for _, entry := range s.Policies {
		for _, variant := range s.Variants {
			settings, err := merge(s.Settings, entry.Settings, variant.Settings).Settings()
			if err != nil {
				return nil, nil, err
			}
			keys := []string{settings.Model.KeyVariable(entry.Spec), settings.JudgeModel.KeyVariable(settings.Judge), settings.Approval.KeyVariable()}
			for _, name := range slices.Concat(keys, settings.Env, settings.Episode.Secrets) {
				name, _, _ = strings.Cut(name, "@")
				if value := strings.TrimSpace(os.Getenv(name)); len(value) >= redact.MinLength {
					values[name] = value
				}
			}
			patterns = append(patterns, settings.Redact...)
		}
	}
	slices.Sort(patterns)
	return values, slices.Compact(patterns), nil
}

// Redactor returns the redactor of all text that the run stores. It is nil if there is no need of one.
func (s Spec) Redactor() (*redact.Redactor, error) {
	values, patterns, err := s.private()
	if err != nil {
		return nil, err
	}
	return redact.New(slices.Collect(maps.Values(values)), patterns)
}

// checkPrivate refuses a plan whose settings or inputs hold a private value. Workers need those
// as they are, so they cannot be redacted.
func (p *Plan) checkPrivate() error {
	values, _, err := p.Spec.private()
	if err != nil || len(values) == 0 {
		return err
	}
	sources := map[string]content{}
	for i, d := range p.Spec.Datasets {
		sources[d.Source] = p.datasetContent(i)
	}
	for _, name := range p.samplePaths {
		if name != "" {
			sources[name] = fileContent(name)
		}
	}
	described, err := json.Marshal(p.Spec)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if only, _ := redact.New([]string{values[name]}, nil); !bytes.Equal(only.JSON(described), described) {
			return fmt.Errorf("a flag or setting holds the value of %s, and would be stored in run.json; take it out", name)
		}
	}
	for _, source := range slices.Sorted(maps.Keys(sources)) {
		if err := sources[source](&search{values: values}); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
	}
	return nil
}

// search is a writer that fails at the first of some values.
type search struct {
	values map[string]string
	// window starts with the end of the last write, in which a value may have begun.
	window []byte
}

func (s *search) Write(p []byte) (int, error) {
	s.window = append(s.window, p...)
	longest := 0
	for name, value := range s.values {
		if bytes.Contains(s.window, []byte(value)) {
			return 0, fmt.Errorf("it holds the value of %s, and a run stores a copy of its inputs; take the value out", name)
		}
		longest = max(longest, len(value))
	}
	s.window = append(s.window[:0], s.window[max(0, len(s.window)-longest):]...)
	return len(p), nil
}
