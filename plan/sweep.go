package plan

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/agents"
)

const (
	sweepVersion = 1
	maxVariants  = 1000
)

// IsSweep reports whether a path names a sweep rather than a dataset.
func IsSweep(path string) bool {
	ext := strings.ToLower(filepath.Ext(path))
	return ext == ".yaml" || ext == ".yml"
}

// ReadSweep reads a sweep file. Paths in it are relative to its folder.
func ReadSweep(path string) (Spec, error) {
	source, err := fileText([]string{path})
	if err != nil {
		return Spec{}, err
	}
	decoder := yaml.NewDecoder(strings.NewReader(source))
	var document, second yaml.Node
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return Spec{}, fmt.Errorf("%s holds only comments", path)
	} else if err != nil {
		return Spec{}, fmt.Errorf("%s: %w", path, err)
	}
	if err := decoder.Decode(&second); !errors.Is(err, io.EOF) {
		return Spec{}, fmt.Errorf("%s holds more than one YAML document", path)
	}
	r := sweepReader{path: path, agents: map[int]string{}, spec: Spec{Settings: Values{}, Variants: []Variant{{}}}}
	if err := r.eachKey(document.Content[0], r.topLevel); err != nil {
		return Spec{}, err
	}
	if len(r.spec.Datasets) == 0 {
		return Spec{}, fmt.Errorf("%s names no datasets", path)
	}
	for i := range r.spec.Datasets {
		d := &r.spec.Datasets[i]
		d.Split, d.Format = cmp.Or(d.Split, r.shared.Split), cmp.Or(d.Format, r.shared.Format)
	}
	r.nameByAgents()
	return r.spec, nil
}

type sweepReader struct {
	path string
	spec Spec
	// shared holds the Split and Format of the datasets that have none of their own.
	shared Dataset
	// agents holds the agents of the unnamed policies that have their own, as written, by their place in spec.Policies.
	agents map[int]string
}

func (r *sweepReader) errorAt(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", r.path, node.Line, fmt.Sprintf(format, args...))
}

func (r *sweepReader) topLevel(key, value *yaml.Node) (err error) {
	switch key.Value {
	case "version":
		if value.Value != strconv.Itoa(sweepVersion) {
			return r.errorAt(value, "this version of reprise reads sweeps of version %d only", sweepVersion)
		}
	case "datasets":
		for _, item := range items(value) {
			if err := r.dataset(key, item); err != nil {
				return err
			}
		}
	case "split", "dataset_format", "dataset-format":
		return r.datasetKey(&r.shared, key, value)
	case "policies":
		for _, item := range items(value) {
			if err := r.policy(item); err != nil {
				return err
			}
		}
	case "settings":
		return r.eachKey(value, r.setting)
	case agentKey:
		return r.setting(key, value)
	case "tasks":
		r.spec.Tasks, err = r.words(key, value)
	case "exclude":
		r.spec.Exclude, err = r.words(key, value)
	case "skip_unsupported", "skip-unsupported":
		r.spec.SkipUnsupported, err = scalar(r, key, value, boolean)
	case "attempts":
		r.spec.Attempts, err = scalar(r, key, value, count[int])
	case "limit":
		r.spec.Limit, err = scalar(r, key, value, count[int])
	case "partial":
		r.spec.Partial, err = scalar(r, key, value, boolean)
	case "seed":
		seed, err := strconv.ParseInt(value.Value, 10, 64)
		if err != nil {
			return r.errorAt(value, "seed: %q is not a whole number", value.Value)
		}
		r.spec.Seed = &seed
	default:
		return r.errorAt(key, "unknown key %q; a sweep has datasets, policies, agent, settings, attempts, split, dataset_format, tasks, exclude, skip_unsupported, limit, partial and seed", key.Value)
	}
	return err
}

// dataset reads one entry of the list: a path, or a mapping that has one, and may have settings.
func (r *sweepReader) dataset(list, node *yaml.Node) (err error) {
	var d Dataset
	if node.Kind == yaml.MappingNode {
		err = r.eachKey(node, func(key, value *yaml.Node) error {
			if _, ok := lookup(Known, key.Value); !ok {
				return r.datasetKey(&d, key, value)
			}
			return r.datasetSetting(&d, key, value)
		})
	} else {
		d.Source, err = r.word(list, node)
	}
	if err == nil && d.Source == "" {
		return r.errorAt(node, "this entry needs a path, such as \"path: tasks.jsonl\"")
	}
	d.Source = r.existing(d.Source)
	r.spec.Datasets = append(r.spec.Datasets, d)
	return err
}

func (r *sweepReader) datasetKey(d *Dataset, key, value *yaml.Node) (err error) {
	field := map[string]*string{"path": &d.Source, "name": &d.Name, "split": &d.Split, "dataset_format": &d.Format, "dataset-format": &d.Format}[key.Value]
	if field == nil {
		return r.errorAt(key, "unknown key %q; a dataset has path, name, split, dataset_format and the settings of \"reprise run --help\"", key.Value)
	}
	if *field, err = r.word(key, value); err != nil {
		return err
	}
	if err := datasets.CheckFormat(d.Format); err != nil {
		return r.errorAt(value, "%v", err)
	}
	return nil
}

func (r *sweepReader) datasetSetting(d *Dataset, key, value *yaml.Node) error {
	s, _ := lookup(Known, key.Value)
	switch {
	case len(items(value)) == 0:
		return r.errorAt(value, "%s has no values", key.Value)
	case len(items(value)) > 1 && !s.List:
		return r.errorAt(value, "a dataset's %s takes one value; only those under settings make variants", key.Value)
	case d.Settings == nil:
		d.Settings = Values{}
	}
	if s.Name == "image" {
		name, err := r.word(key, items(value)[0])
		if err != nil {
			return err
		}
		value = &yaml.Node{Kind: yaml.ScalarNode, Line: value.Line, Value: r.imageBeside(name)}
	}
	return r.set(d.Settings, key, value)
}

// imageBeside returns the absolute path of the folder or archive that an image's name stands for
// beside the sweep, or else the name.
func (r *sweepReader) imageBeside(name string) string {
	path, err := filepath.Abs(r.beside(name))
	if err != nil || name == "" || name == "host" || !exists(path) {
		return name
	}
	return path
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (r *sweepReader) policy(node *yaml.Node) error {
	p, agent := Policy{Spec: node.Value, Settings: Values{}}, ""
	if node.Kind != yaml.ScalarNode {
		err := r.eachKey(node, func(key, value *yaml.Node) error {
			switch key.Value {
			case "policy":
				p.Spec = value.Value
			case "name":
				p.Name = value.Value
			case agentKey:
				agent = value.Value
				fallthrough
			default:
				return r.set(p.Settings, key, value)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if p.Spec == "" {
		return r.errorAt(node, "this entry needs a policy, such as \"policy: openai:MODEL\"")
	}
	if p.Name == "" && p.Settings.agent() != "" {
		r.agents[len(r.spec.Policies)] = agent
	}
	p.Name = cmp.Or(p.Name, p.Spec)
	if file, ok := p.samplesFile(); ok {
		p.Spec = samplesPrefix + r.beside(file)
	}
	r.spec.Policies = append(r.spec.Policies, p)
	return nil
}

// nameByAgents tells apart the entries that give one model to several agents, as in "openai:MODEL+codex".
func (r *sweepReader) nameByAgents() {
	entries := map[string]int{}
	for _, p := range r.spec.Policies {
		entries[p.Name]++
	}
	for i, agent := range r.agents {
		if p := &r.spec.Policies[i]; entries[p.Name] > 1 {
			p.Name += "+" + agent
		}
	}
}

// setting reads one shared value, or a list of values that multiplies the variants.
func (r *sweepReader) setting(key, value *yaml.Node) error {
	if slices.Contains([]string{"split", "dataset_format", "dataset-format"}, key.Value) {
		return r.datasetKey(&r.shared, key, value)
	}
	if slices.Contains([]string{"exclude", "skip_unsupported", "skip-unsupported"}, key.Value) {
		return r.topLevel(key, value)
	}
	if key.Value == agentKey && (r.spec.Settings[agentKey] != nil || r.spec.Variants[0].Settings[agentKey] != nil) {
		return r.errorAt(key, "agent is given both at the top and under settings")
	}
	s, _ := lookup(Known, key.Value)
	choices := items(value)
	if len(choices) == 0 {
		return r.errorAt(value, "%s has no values", key.Value)
	}
	if value.Kind != yaml.SequenceNode || (s.List && choices[0].Kind != yaml.SequenceNode) {
		return r.set(r.spec.Settings, key, value)
	}
	if len(r.spec.Variants)*len(choices) > maxVariants {
		return r.errorAt(key, "the settings make more than %d variants", maxVariants)
	}
	var variants []Variant
	for _, base := range r.spec.Variants {
		seen := map[string]bool{}
		for _, choice := range choices {
			values := Values{}
			maps.Copy(values, base.Settings)
			if err := r.set(values, key, choice); err != nil {
				return err
			}
			raw := values[s.key()]
			if seen[string(raw)] {
				return r.errorAt(choice, "%s has this value twice", key.Value)
			}
			seen[string(raw)] = true
			name := base.Name + "," + s.key() + "=" + label(choice, raw)
			variants = append(variants, Variant{Name: strings.TrimPrefix(name, ","), Settings: values})
		}
	}
	r.spec.Variants = variants
	return nil
}

// label shows a value as it was written, if that is short.
func label(node *yaml.Node, raw json.RawMessage) string {
	if node.Kind == yaml.ScalarNode && len(node.Value) <= 40 && !strings.ContainsAny(node.Value, "\n,") {
		return node.Value
	}
	return brief(raw)
}

func (r *sweepReader) set(values Values, key, value *yaml.Node) error {
	s, ok := lookup(Known, key.Value)
	if !ok {
		return r.errorAt(key, "unknown key %q; the settings are those of \"reprise run --help\"", key.Value)
	}
	words, err := r.words(key, value)
	if value.Kind == yaml.MappingNode && s.Name == "extra" {
		words, err = r.asJSON(value)
	}
	if err != nil {
		return err
	}
	if len(words) == 1 && (s.isFile || s.Name == agentKey && agents.IsFile(words[0]) || s.Name == "downloads" && !strings.Contains(words[0], "://")) {
		words[0] = r.beside(words[0])
	}
	for i, word := range words {
		if s.hasFiles && isPython(word) {
			words[i] = r.beside(word)
		}
	}
	// An image in the working folder, and a bare name such as "python", mean what they do to --image.
	if len(words) == 1 && s.Name == "image" && !exists(words[0]) && strings.ContainsAny(words[0], "./") {
		words[0] = r.imageBeside(words[0])
	}
	r.spec.files = append(r.spec.files, s.Files(words)...)
	if err := values.Set(s, words...); err != nil {
		return r.errorAt(value, "%s: %v", key.Value, err)
	}
	return nil
}

func (r *sweepReader) asJSON(node *yaml.Node) ([]string, error) {
	var fields map[string]any
	if err := node.Decode(&fields); err != nil {
		return nil, r.errorAt(node, "%v", err)
	}
	data, err := json.Marshal(fields)
	if err != nil {
		return nil, r.errorAt(node, "%v", err)
	}
	return []string{string(data)}, nil
}

// scalar reads the one plain value of a key.
func scalar[T any](r *sweepReader, key, value *yaml.Node, parse func([]string) (T, error)) (T, error) {
	parsed, err := parse([]string{value.Value})
	if err != nil {
		err = r.errorAt(value, "%s: %v", key.Value, err)
	}
	return parsed, err
}

// words reads a plain value, or a list of them.
func (r *sweepReader) words(key, value *yaml.Node) ([]string, error) {
	var words []string
	for _, item := range items(value) {
		word, err := r.word(key, item)
		if err != nil {
			return nil, err
		}
		words = append(words, word)
	}
	return words, nil
}

func (r *sweepReader) word(key, value *yaml.Node) (string, error) {
	if value.Kind != yaml.ScalarNode || value.Tag == "!!null" {
		return "", r.errorAt(value, "%s needs a plain value here", key.Value)
	}
	return value.Value, nil
}

// eachKey visits a mapping in order, and refuses a key that it has seen.
func (r *sweepReader) eachKey(node *yaml.Node, visit func(key, value *yaml.Node) error) error {
	if node.Kind != yaml.MappingNode {
		return r.errorAt(node, "expected lines of the form \"key: value\"")
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		name := strings.ReplaceAll(pair[0].Value, "-", "_")
		if seen[name] {
			return r.errorAt(pair[0], "the key %q appears twice", pair[0].Value)
		}
		seen[name] = true
		if err := visit(pair[0], unalias(pair[1])); err != nil {
			return err
		}
	}
	return nil
}

func (r *sweepReader) beside(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(r.path), path)
}

// existing is beside, except that a bare name such as "humaneval" stays a name if no such file exists.
func (r *sweepReader) existing(name string) string {
	if !exists(r.beside(name)) && !strings.ContainsAny(name, "./*?[") {
		return name
	}
	return r.beside(name)
}

// items returns a list's entries, or else the node alone.
func items(node *yaml.Node) []*yaml.Node {
	if node.Kind != yaml.SequenceNode {
		return []*yaml.Node{node}
	}
	var list []*yaml.Node
	for _, item := range node.Content {
		list = append(list, unalias(item))
	}
	return list
}

func unalias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
