package plan

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/redact"
)

// secretSet is all that a run keeps out of what it stores. What one dataset, variant or policy names holds for all.
type secretSet struct {
	// named holds, by their environment variables, the providers' keys and the values that the settings name.
	named map[string]string
	// files holds those of the named values that are read from files, and so may change.
	files map[string]secretFile
	// ambient holds the other credentials in this process's environment.
	ambient map[string]string
	// literals holds, by where they are, the credentials that are written out in a policy or a setting.
	literals map[string]string
	patterns []string
	// runsPrograms says that an exec: policy is given the whole environment.
	runsPrograms bool
}

func (s Spec) secrets() (*secretSet, error) {
	set := &secretSet{named: map[string]string{}, files: map[string]secretFile{}, ambient: map[string]string{}, literals: map[string]string{}}
	keys, urls := policy.ProviderVariables()
	set.name(redact.IsPlaceholderKey, keys...)
	for _, name := range urls {
		if key := credentialInURL(os.Getenv(name)); key != "" {
			set.named[name] = key
		}
	}
	for _, pair := range os.Environ() {
		if name, value, _ := strings.Cut(pair, "="); redact.IsCredential(name, value) {
			set.ambient[name] = value
		}
	}
	for _, entry := range s.Policies {
		if command, ok := strings.CutPrefix(entry.Spec, "exec:"); ok {
			set.runsPrograms = true
			set.addAllFiles()
			set.literal("an exec: policy's command", credentialIn(command))
		}
	}
	for _, values := range s.layers() {
		settings, err := values.Settings()
		if err != nil {
			return nil, err
		}
		set.add(&settings)
		set.literal("--extra", credentialIn(string((*values)["extra"])))
	}
	slices.Sort(set.patterns)
	set.patterns = slices.Compact(set.patterns)
	return set, nil
}

func (set *secretSet) add(settings *Settings) {
	set.name(redact.IsPlaceholderKey, settings.Model.KeyEnv, settings.JudgeModel.KeyEnv, settings.UserModel.KeyEnv)
	set.name(redact.IsPlaceholder, settings.Env...)
	short := func(value string) bool { return len(value) < redact.MinLength }
	set.name(short, append(slices.Clone(settings.Episode.Secrets), settings.Approval.KeyVariable())...)
	set.literal("--base-url", credentialInURL(settings.Model.BaseURL))
	set.literal("--judge-base-url", credentialInURL(settings.JudgeModel.BaseURL))
	set.literal("--user-base-url", credentialInURL(settings.UserModel.BaseURL))
	set.literal("--approval-webhook", credentialInURL(settings.Approval.Webhook))
	set.patterns = append(set.patterns, settings.Redact...)
}

// name adds the values of environment variables, each NAME or NAME@HOST, unless they are harmless.
func (set *secretSet) name(harmless func(value string) bool, names ...string) {
	for _, name := range names {
		name, _, _ = strings.Cut(name, "@")
		if value := strings.TrimSpace(os.Getenv(name)); !harmless(value) {
			set.named[name] = value
		}
		set.addFile(name, harmless)
	}
}

func (set *secretSet) literal(where, credential string) {
	if credential != "" {
		set.literals[where] = credential
	}
}

// credentialIn returns the first credential in a command line or a JSON text, or "".
func credentialIn(text string) string {
	if keys := redact.ProviderKeys(text); len(keys) > 0 {
		return keys[0]
	}
	words := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\n\"'=:,{}[]?&;", r) })
	for i := 1; i < len(words); i++ {
		if redact.IsCredential(words[i-1], words[i]) {
			return words[i]
		}
	}
	return ""
}

func credentialInURL(address string) string {
	if plain, err := url.PathUnescape(address); err == nil {
		address = plain
	}
	return credentialIn(address)
}

// Redactor returns the redactor of all text that the run stores. It is nil if there is no need of one.
func (s Spec) Redactor() (*redact.Redactor, error) {
	set, err := s.secrets()
	if err != nil {
		return nil, err
	}
	values := slices.Collect(maps.Values(set.named))
	if set.runsPrograms {
		values = slices.AppendSeq(values, maps.Values(set.ambient))
	}
	return set.redactor(values)
}

// checkSecrets refuses a plan whose settings or inputs hold a secret. Workers need those as they
// are, so they cannot be redacted. What the run that it resumes has stored already may stay.
func (p *Plan) checkSecrets(ctx context.Context, resumes *Manifest) error {
	set, err := p.Spec.secrets()
	if err != nil {
		return err
	}
	isNew := func(secret string) bool { return resumes == nil || !holds(resumes, secret) }
	for _, values := range []map[string]string{set.named, set.ambient} {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			if holds(p.Spec, values[name]) && isNew(values[name]) {
				return fmt.Errorf("a flag or setting holds the value of %s, and would be stored in run.json; take it out. %s", name, keyAdvice)
			}
		}
	}
	for _, where := range slices.Sorted(maps.Keys(set.literals)) {
		if isNew(set.literals[where]) {
			return fmt.Errorf("%s holds a key, and would be stored in run.json; take it out. %s", where, keyAdvice)
		}
	}
	if len(set.named) == 0 || resumes != nil { // A resume has the same inputs.
		return nil
	}
	return p.searchInputs(ctx, set.named)
}

const keyAdvice = "Put a key in an environment variable: --key-env sends one to a model's server, and an exec: program can read any"

// holds reports whether a value has a secret in its JSON.
func holds(value any, secret string) bool {
	described, _ := json.Marshal(value) // It is stored that way.
	return !bytes.Equal(redact.Replacing(map[string]string{secret: redact.Mark}).JSON(described), described)
}

// searchInputs reads files as they are decoded, since compression would hide a value.
func (p *Plan) searchInputs(ctx context.Context, values map[string]string) error {
	for i, d := range p.Spec.Datasets {
		write := folderContent(p.datasets[i], p.chosen[i])
		if d.Input.File != "" {
			write = p.datasets[i].CopyRows
		}
		if err := write(io.MultiWriter(&meter{ctx: ctx}, &search{values: values})); err != nil {
			return fmt.Errorf("%s: %w", d.Source, err)
		}
	}
	for _, name := range p.samplePaths {
		if name == "" {
			continue
		}
		if err := samplesContent(name, textContent)(io.MultiWriter(&meter{ctx: ctx}, &search{values: values})); err != nil {
			return err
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
