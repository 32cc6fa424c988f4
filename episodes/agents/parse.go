package agents

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/reprise/reprise/episodes/agents/internal/bundle"
)

var (
	plainName    = regexp.MustCompile(`^[A-Za-z0-9][\w.+-]{0,63}$`)
	notPlain     = regexp.MustCompile(`^[^A-Za-z0-9]+|[^\w.+-]+`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// barePlaceholder matches one that YAML would take for the start of a mapping.
	barePlaceholder = regexp.MustCompile(`(?m)^ *(-|[\w./-]+:) +(\[([^"'\n]|"[^"\n]*"|'[^'\n]*')*)?\{\{`)
	// These two leave out options, paths and URLs, from which npm and pip would build on the host.
	npmPackage  = regexp.MustCompile(`^(@\w[\w.-]*/)?\w[\w.-]*(@[\w^~<>=*][\w.+^~<>=|* -]*)?$`)
	pypiPackage = regexp.MustCompile(`^\w[\w.-]*(\[[\w., -]+\])? *([<>=!~][\w.*+!<>=~, -]+)?$`)
	packageFile = regexp.MustCompile(`(?i)\.(tgz|tar|gz|zip|whl|bz2|xz)(\[.*)?$`)
)

// parser reads the YAML of one definition. Its errors name the file and the line.
type parser struct {
	path string
	d    Definition
}

// parse reads a definition. A version other than "" replaces the file's own.
func parse(path string, text []byte, version string) (Definition, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var document, second yaml.Node
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return Definition{}, fmt.Errorf("%s is empty; an agent needs at least a command", path)
	} else if err != nil && barePlaceholder.Match(text) {
		return Definition{}, fmt.Errorf("%s: %w (a value that starts with a placeholder, or has one inside [ ], needs quotes)", path, err)
	} else if err != nil {
		return Definition{}, fmt.Errorf("%s: %w", path, err)
	}
	if err := decoder.Decode(&second); !errors.Is(err, io.EOF) {
		return Definition{}, fmt.Errorf("%s holds more than one YAML document", path)
	}
	p := &parser{path: path}
	// The version is read first, since packages refer to it.
	if err := p.eachKey(document.Content[0], p.identity); err != nil {
		return Definition{}, err
	}
	p.d.Version = cmp.Or(version, p.d.Version)
	if err := p.eachKey(document.Content[0], p.field); err != nil {
		return Definition{}, err
	}
	d := p.d
	if len(d.Command) == 0 && strings.TrimSpace(d.Script) == "" {
		return Definition{}, fmt.Errorf("%s has no command, such as: command: [my-agent, \"{{prompt}}\"]", path)
	}
	stem := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	d.Name = cmp.Or(d.Name, strings.Trim(notPlain.ReplaceAllString(fmt.Sprintf("%.64s", stem), "-"), "-"), "agent")
	d.Version = cmp.Or(d.Version, d.digest())
	return d, nil
}

func (p *parser) errorAt(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", p.path, node.Line, fmt.Sprintf(format, args...))
}

func (p *parser) identity(key, value *yaml.Node) (err error) {
	field := map[string]*string{"name": &p.d.Name, "version": &p.d.Version}[key.Value]
	if field == nil {
		return nil
	}
	if *field, err = p.text(key, value); err == nil && !plainName.MatchString(*field) {
		return p.errorAt(value, "%s: use up to 64 letters, digits and . _ + -", key.Value)
	}
	return err
}

func (p *parser) field(key, value *yaml.Node) (err error) {
	d := &p.d
	switch key.Value {
	case "name", "version":
	case "npm":
		d.NPM, err = p.list(key, value, p.packageOf(npmPackage, "NAME@VERSION"))
	case "pypi":
		d.PyPI, err = p.list(key, value, p.packageOf(pypiPackage, "NAME==VERSION"))
	case "files":
		err = p.files(key, value)
	case "runtime":
		d.Runtimes, err = p.list(key, value, p.runtime)
	case "programs":
		d.Programs, err = p.table(value, plainName.MatchString, "a plain file name", p.program)
	case "command":
		if value.Kind == yaml.SequenceNode {
			d.Command, err = p.list(key, value, p.template)
		} else {
			d.Script, err = p.script(key, value)
		}
	case "env":
		d.Env, err = p.table(value, variableName.MatchString, "the name of an environment variable", p.template)
	case "proxy_variables":
		var set bool
		if value.Decode(&set) != nil {
			return p.errorAt(value, "proxy_variables is true or false")
		}
		d.NoProxyVariables = !set
	case "stdin":
		d.Stdin, err = p.template(key, value)
	case "config":
		d.Config, err = p.table(value, isConfigName, "a path below the agent's home, such as .config/agent.json", p.template)
	case "volatile":
		d.Volatile, err = p.list(key, value, p.expression)
	default:
		return p.errorAt(key, "unknown key %q; an agent has name, version, npm, pypi, files, runtime, programs, command, env, proxy_variables, stdin, config and volatile", key.Value)
	}
	return err
}

func isConfigName(name string) bool {
	return filepath.IsLocal(name) && filepath.Clean(name) == name && name != "." && name != promptFile && name[0] != '~'
}

// reader reads the value of a key, or one item of it.
type reader func(key, value *yaml.Node) (string, error)

func (p *parser) text(key, value *yaml.Node) (string, error) {
	if value.Kind == yaml.MappingNode && value.Style == yaml.FlowStyle {
		return "", p.errorAt(value, "%s: put quotes around a value that starts with {", key.Value)
	}
	if value.Kind != yaml.ScalarNode || value.Tag == "!!null" {
		return "", p.errorAt(value, "%s needs text here", key.Value)
	}
	return value.Value, nil
}

// withPlaceholders reads text that may hold the known placeholders.
func (p *parser) withPlaceholders(key, value *yaml.Node, known []string) (string, error) {
	text, err := p.text(key, value)
	for _, found := range findPlaceholders(text) {
		if found.escaped || slices.Contains(known, found.name) {
			continue
		}
		at := *value
		if value.Style == yaml.LiteralStyle {
			at.Line += 1 + strings.Count(text[:found.start], "\n")
		}
		return "", p.errorAt(&at, `%s: unknown placeholder {{%s}}; use {{%s}}, or write \{{%[2]s}} for that very text`,
			key.Value, found.name, strings.Join(known, "}}, {{"))
	}
	return text, err
}

func (p *parser) template(key, value *yaml.Node) (string, error) {
	return p.withPlaceholders(key, value, launchPlaceholders)
}

func (p *parser) script(key, value *yaml.Node) (string, error) {
	script, err := p.template(key, value)
	if err != nil {
		return "", err
	}
	if _, err := shellCommand(script, nil); err != nil {
		return "", p.errorAt(value, "command: %v", err)
	}
	return script, nil
}

// sourceText reads a part of the Source, and fills in its placeholders.
func (p *parser) sourceText(key, value *yaml.Node) (string, error) {
	text, err := p.withPlaceholders(key, value, []string{"version", "arch"})
	if p.d.Version == "" && slices.Contains(placeholdersIn(text), "version") {
		return "", p.errorAt(value, "%s uses {{version}}, and the file has no version", key.Value)
	}
	return fill(text, map[string]string{"version": p.d.Version, "arch": strings.Replace(runtime.GOARCH, "amd64", "x64", 1)}, false), err
}

func (p *parser) packageOf(form *regexp.Regexp, example string) reader {
	return func(key, value *yaml.Node) (string, error) {
		name, err := p.sourceText(key, value)
		if err == nil && (!form.MatchString(name) || packageFile.MatchString(name)) {
			return "", p.errorAt(value, "%s: %q is not a package of the registry, such as %s; local code goes under files", key.Value, name, example)
		}
		return name, err
	}
}

func (p *parser) program(key, value *yaml.Node) (string, error) {
	pattern, err := p.sourceText(key, value)
	if _, malformed := filepath.Match(pattern, ""); err == nil && (malformed != nil || !filepath.IsLocal(pattern)) {
		return "", p.errorAt(value, "%s: %q is not a path or a pattern below the agent's files", key.Value, pattern)
	}
	return pattern, err
}

func (p *parser) runtime(key, value *yaml.Node) (string, error) {
	name, err := p.text(key, value)
	if err == nil && name != bundle.Python && name != bundle.Node {
		return "", p.errorAt(value, "runtime: use python or node, not %q", name)
	}
	return name, err
}

func (p *parser) expression(key, value *yaml.Node) (string, error) {
	text, err := p.text(key, value)
	if _, malformed := regexp.Compile(text); malformed != nil {
		return "", p.errorAt(value, "%s: %v", key.Value, malformed)
	}
	return text, err
}

func (p *parser) files(key, value *yaml.Node) error {
	path, err := p.text(key, value)
	if err != nil {
		return err
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(p.path), path)
	}
	if p.d.Files, err = filepath.Abs(path); err == nil {
		p.d.FilesDigest, err = bundle.LocalDigest(p.d.Files)
	}
	if err != nil {
		return p.errorAt(value, "files: %v", err)
	}
	return nil
}

// list reads one value, or a list of them.
func (p *parser) list(key, value *yaml.Node, read reader) (texts []string, err error) {
	items := value.Content
	if value.Kind != yaml.SequenceNode {
		items = []*yaml.Node{value}
	}
	for _, item := range items {
		text, err := read(key, cmp.Or(item.Alias, item))
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}

// table reads a mapping whose keys must be valid. kind describes those.
func (p *parser) table(node *yaml.Node, valid func(string) bool, kind string, read reader) (map[string]string, error) {
	texts := map[string]string{}
	return texts, p.eachKey(node, func(key, value *yaml.Node) (err error) {
		if !valid(key.Value) {
			return p.errorAt(key, "%q is not %s", key.Value, kind)
		}
		texts[key.Value], err = read(key, value)
		return err
	})
}

// eachKey visits a mapping in order, and refuses a key that it has seen.
func (p *parser) eachKey(node *yaml.Node, visit func(key, value *yaml.Node) error) error {
	if node.Kind != yaml.MappingNode {
		return p.errorAt(node, "expected lines of the form \"key: value\"")
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		if seen[pair[0].Value] {
			return p.errorAt(pair[0], "the key %q appears twice", pair[0].Value)
		}
		seen[pair[0].Value] = true
		if err := visit(pair[0], cmp.Or(pair[1].Alias, pair[1])); err != nil {
			return err
		}
	}
	return nil
}
