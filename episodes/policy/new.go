package policy

import (
	"context"
	"fmt"
	"strings"

	"github.com/reprise/reprise/datasets/samples"
	"github.com/reprise/reprise/episodes/internal/models"
	"github.com/reprise/reprise/episodes/policy/cheats"
)

// New returns the policy that spec names: oracle, nop, cheat:NAME, samples:FILE, openai:MODEL, anthropic:MODEL
// or exec:COMMAND. It checks its input but calls no server, and needs no key until an episode starts.
func New(spec string, opts Options) (Policy, error) {
	if err := opts.check(); err != nil {
		return nil, fmt.Errorf("policy %s: %w", spec, err)
	}
	kind, arg, _ := strings.Cut(spec, ":")
	switch {
	case spec == "oracle":
		return Oracle(), nil
	case spec == "nop":
		return control{script: nop}, nil
	case cheats.Find(spec) != nil:
		return cheating(cheats.Find(spec)), nil
	case strings.HasPrefix(spec, cheats.Prefix):
		return nil, fmt.Errorf("unknown policy %q: the cheats are %s", spec, strings.Join(cheats.Policies(), ", "))
	case strings.TrimSpace(arg) == "":
	case kind == "samples":
		file, err := samples.Read(context.Background(), arg, "")
		if err != nil {
			return nil, err
		}
		return FromSamples(arg, file, opts)
	case kind == "exec":
		return newProgram(arg, opts)
	case IsModel(spec):
		m, err := newModel(spec, opts, asPolicy)
		if err != nil {
			return nil, fmt.Errorf("policy %s: %w", spec, err)
		}
		return m, nil
	}
	return nil, fmt.Errorf("unknown policy %q: use oracle, nop, samples:FILE, openai:MODEL, anthropic:MODEL or exec:COMMAND", spec)
}

// Scripted reports whether spec names a policy whose turns are known beforehand and cost nothing.
func Scripted(spec string) bool {
	return spec == "oracle" || spec == "nop" || strings.HasPrefix(spec, "samples:") || cheats.Find(spec) != nil
}

// NewJudge returns a function that sends one prompt to the model that spec names, and returns its
// reply. It is safe for concurrent use. Its errors may be ErrFatal or ErrContextLimit.
func NewJudge(spec string, opts Options) (func(ctx context.Context, prompt string) (string, error), error) {
	if !IsModel(spec) {
		return nil, fmt.Errorf("judge %q is not a model: use openai:MODEL or anthropic:MODEL", spec)
	}
	if err := opts.check(); err != nil {
		return nil, fmt.Errorf("judge %s: %w", spec, err)
	}
	m, err := newModel(spec, opts, asJudge)
	if err != nil {
		return nil, fmt.Errorf("judge %s: %w", spec, err)
	}
	return func(ctx context.Context, prompt string) (string, error) {
		reply, err := m.complete(ctx, models.Request{Messages: opening(opts.SystemPrompt, nil, prompt)})
		return reply.Content, err
	}, nil
}
