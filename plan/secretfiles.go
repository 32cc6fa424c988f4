package plan

import (
	"maps"
	"slices"

	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/internal/secret"
)

// secretFile is a file of which every value is redacted, unless it is harmless.
type secretFile struct {
	*secret.File
	harmless func(value string) bool
}

// addFile adds the file of a credential, if it has one. One that cannot be read is reported by whatever needs it.
func (set *secretSet) addFile(name string, harmless func(value string) bool) {
	file := secret.FileOf(name)
	if file == nil {
		return
	}
	if value, _ := file.Read(); !harmless(value) {
		set.named[name+secret.Suffix] = value
	}
	earlier := set.files[name].harmless
	set.files[name] = secretFile{file, func(value string) bool { return harmless(value) && (earlier == nil || earlier(value)) }}
}

// addAllFiles is for a run with an exec: policy, whose program is told where they all are.
func (set *secretSet) addAllFiles() {
	for _, name := range secret.InFiles() {
		set.addFile(name, redact.IsPlaceholderKey)
	}
}

// redactor returns the Redactor of some values, of the patterns, and of all that the files hold, now or later.
func (set *secretSet) redactor(values []string) (*redact.Redactor, error) {
	fixed, err := redact.New(values, set.patterns)
	if err != nil || len(set.files) == 0 {
		return fixed, err
	}
	type held struct {
		value string
		file  int
	}
	files := slices.Collect(maps.Values(set.files))
	return redact.Rotating(func() (all []held) {
		for i, file := range files {
			for _, value := range file.Values() {
				all = append(all, held{value, i})
			}
		}
		return all
	}, func(all []held) *redact.Redactor {
		secrets := slices.Clone(values)
		for _, h := range all {
			if !files[h.file].harmless(h.value) && !slices.Contains(values, h.value) {
				secrets = append(secrets, h.value)
			}
		}
		redactor, _ := redact.New(secrets, set.patterns) // The patterns have been compiled before.
		return redactor
	}), nil
}

// readKeyFiles reports a file that should hold the key of a policy, its judge or its user, and does not.
func (s *Settings) readKeyFiles(policy string) error {
	for _, name := range []string{s.Model.KeyVariable(policy), s.JudgeModel.KeyVariable(s.Judge), s.UserModel.KeyVariable(s.Episode.User.Name)} {
		if _, err := secret.Lookup(name); err != nil {
			return err
		}
	}
	return nil
}
