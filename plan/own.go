package plan

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/spool"
	"github.com/reprise/reprise/scoring/usercode"
)

// isPython reports whether a word of --toolset or --user names a file.
func isPython(word string) bool { return strings.HasSuffix(word, ".py") }

func pythonFile(name string) (usercode.File, error) {
	source, err := fileText([]string{name})
	return usercode.File{Name: filepath.Base(name), Source: source}, err
}

func toolsets(words []string) (sets []usercode.File, err error) {
	for _, word := range words {
		set := usercode.File{Name: word}
		if isPython(word) {
			set, err = pythonFile(word)
		} else if word != episodes.BashToolset && word != episodes.PythonToolset {
			err = fmt.Errorf("%q is not bash, python or a file that ends in .py; repeat the flag for several", word)
		}
		switch {
		case err != nil:
			return nil, err
		case slices.Contains(sets, set):
		case slices.ContainsFunc(sets, func(other usercode.File) bool { return other.Name == set.Name }):
			return nil, fmt.Errorf("two files are called %s; rename one", set.Name)
		default:
			sets = append(sets, set)
		}
	}
	return sets, nil
}

func simulatedUser(words []string) (usercode.File, error) {
	if isPython(words[0]) {
		return pythonFile(words[0])
	} else if !policy.IsModel(words[0]) {
		return usercode.File{}, errors.New("takes a file that ends in .py, or a model, as openai:MODEL or anthropic:MODEL")
	}
	return usercode.File{Name: words[0]}, nil
}

// showFiles is how the settings column has a toolset or a user: each file as its name and a digest.
func showFiles(raw json.RawMessage) json.RawMessage {
	show := func(file usercode.File) string {
		if file.Source == "" {
			return file.Name
		}
		return file.Name + "@" + fingerprint([]byte(file.Source))
	}
	var one usercode.File
	var list []usercode.File
	if json.Unmarshal(raw, &one) == nil {
		raw, _ = json.Marshal(show(one))
	} else if json.Unmarshal(raw, &list) == nil {
		var shown []string
		for _, file := range list {
			shown = append(shown, show(file))
		}
		raw, _ = json.Marshal(shown)
	}
	return raw
}

// hasUserModel reports whether a model plays the user.
func (s *Settings) hasUserModel() bool {
	return s.Episode.User.Name != "" && s.Episode.User.Source == ""
}

// newUserModel makes the model that plays the user, if there is one. Without a server of its own it shares the policy's, and its key.
func (s *Settings) newUserModel() (err error) {
	if !s.hasUserModel() {
		return nil
	}
	options := s.UserModel
	options.RetryTime, options.RequestTimeout = s.Model.RetryTime, s.Model.RequestTimeout
	if options.BaseURL == "" {
		options.BaseURL, options.KeyEnv = s.Model.BaseURL, cmp.Or(options.KeyEnv, s.Model.KeyEnv)
		options.NoKey = s.Model.NoKey && s.UserModel.KeyEnv == ""
	}
	s.Episode.UserModel, err = policy.NewUserModel(s.Episode.User.Name, options)
	return err
}

// conversing returns the datasets to which some policy's settings, in some variant, give tools or a user.
func (p *Plan) conversing() map[*datasets.Index]bool {
	given := map[*datasets.Index]bool{}
	for i, set := range p.datasets {
		for _, entry := range p.Spec.Policies {
			for _, variant := range p.Spec.Variants {
				values := p.Spec.values(&p.Spec.Datasets[i], entry, variant)
				given[set] = given[set] || values["toolset"] != nil || values["user"] != nil
			}
		}
	}
	return given
}

// PinUserServer makes the server that a model which plays the user shares with the policy its own, so that it stays when the policy's changes.
func (v Values) PinUserServer() {
	if settings, err := v.Settings(); err != nil || !settings.hasUserModel() || v["user_base_url"] != nil || v["base_url"] == nil {
		return
	}
	if v["user_base_url"] = v["base_url"]; v["user_key_env"] == nil && v["key_env"] != nil {
		v["user_key_env"] = v["key_env"]
	}
}

// read reads a user's dataset. If it is that of their own environment, and no benchmark's, it gives it the format for that.
func (s Spec) read(ctx context.Context, d *Dataset, options datasets.Options, source datasets.Source) (*datasets.Index, error) {
	set, err := options.Read(ctx, source)
	values := d.Over(s.Settings)
	isOwn := values["grader"] != nil && (values["toolset"] != nil || values["user"] != nil) && (d.hasOwnGrader() || len(s.Datasets) == 1)
	if !isOwn || d.Format != "" || s.Origin != nil || source.Files == nil || err == nil && set.Special || spool.IsError(err) {
		return set, err
	}
	d.Format, options.Format = datasets.EnvironmentFormat, datasets.EnvironmentFormat
	return options.Read(ctx, source)
}

// matchGrader refuses a grader that is another version of a file with the tools or the user, whose variables it would not share.
// In a regrading that is the file after an edit, and takes the file's place.
func (s *Settings) matchGrader(origin *Origin) error {
	files := []*usercode.File{&s.Episode.User}
	for i := range s.Episode.Toolsets {
		files = append(files, &s.Episode.Toolsets[i])
	}
	for _, file := range files {
		switch {
		case !file.IsOtherVersionOf(s.Episode.Grader):
		case origin != nil && origin.Regrade:
			file.Source = s.Episode.Grader
		default:
			return fmt.Errorf("--grader is another version of %s, and would not share its variables: give both the same file", file.Name)
		}
	}
	return nil
}
