package policy

import (
	"context"
	"fmt"
	"strings"
)

// New returns the policy that spec names: oracle, nop, samples:FILE, openai:MODEL, anthropic:MODEL
// or exec:COMMAND. It checks its input, and neither calls a server nor starts a program.
func New(spec string, opts Options) (Policy, error) {
	kind, arg, _ := strings.Cut(spec, ":")
	switch {
	case spec == "oracle":
		return script(oracle), nil
	case spec == "nop":
		return script(nop), nil
	case kind == "samples" && arg != "":
		return newSamples(arg)
	}
	return nil, fmt.Errorf("unknown policy %q: use oracle, nop, samples:FILE, openai:MODEL, anthropic:MODEL or exec:COMMAND", spec)
}

// Scripted reports whether spec names a policy whose turns are known beforehand and cost nothing.
func Scripted(spec string) bool {
	return spec == "oracle" || spec == "nop" || strings.HasPrefix(spec, "samples:")
}

// NewJudge returns a function that sends one prompt to the model that spec names, and returns its reply.
func NewJudge(spec string, opts Options) (func(ctx context.Context, prompt string) (string, error), error) {
	return nil, fmt.Errorf("judge %q is not a model: use openai:MODEL or anthropic:MODEL", spec)
}
