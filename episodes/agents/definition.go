package agents

import (
	"crypto/sha256"
	"embed"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/textfile"
)

//go:embed definitions/*.yaml
var builtIn embed.FS

const maxDefinitionBytes = 1 << 20

// exactVersion matches one release, and no range or tag such as "latest".
var exactVersion = regexp.MustCompile(`^\d+\.\d+\.\d+[\w.+-]{0,40}$`)

// Definition says where an agent's program comes from, and how to start it. It is the content of a
// YAML file, checked, and with its defaults filled in. A run stores it as JSON.
type Definition struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Source
	// Either Command holds the program and its arguments, or Script is for sh -c.
	Command []string          `json:"command,omitempty"`
	Script  string            `json:"script,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Stdin   string            `json:"stdin,omitempty"`
	// NoProxyVariables leaves the providers' environment variables as the task has them.
	NoProxyVariables bool `json:"no_proxy_variables,omitempty"`
	// Config holds the text of files, by their names under HomeDir.
	Config map[string]string `json:"config,omitempty"`
	// Volatile holds the regular expressions of Agent.Stable.
	Volatile []string `json:"volatile,omitempty"`
}

// Source is the part of a Definition that decides what its archive holds.
type Source struct {
	// NPM and PyPI name packages, as the registries' clients take them.
	NPM  []string `json:"npm,omitempty"`
	PyPI []string `json:"pypi,omitempty"`
	// Files is the absolute path of a file or a folder, and FilesDigest identifies what that held.
	Files       string `json:"files,omitempty"`
	FilesDigest string `json:"files_sha256,omitempty"`
	// Runtimes names the host's interpreters that come along even if no package needs them.
	Runtimes []string `json:"runtime,omitempty"`
	// Programs gives names in the archive's bin folder to the files that patterns match.
	Programs map[string]string `json:"programs,omitempty"`
}

// BuiltIn lists the names of the agents that come defined.
func BuiltIn() []string {
	entries, _ := builtIn.ReadDir("definitions") // The folder is embedded.
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = strings.TrimSuffix(entry.Name(), ".yaml")
	}
	return names
}

// IsFile reports whether a reference to an agent is the path of a definition, and not a name.
func IsFile(ref string) bool {
	ext := strings.ToLower(filepath.Ext(ref))
	return ext == ".yaml" || ext == ".yml" || strings.Contains(ref, "/")
}

// Load returns the definition that NAME, NAME@VERSION or FILE.yaml refers to. It installs nothing.
func Load(ref string) (Definition, error) {
	if IsFile(ref) {
		text, err := textfile.ReadAll(ref)
		if err != nil {
			return Definition{}, err
		}
		if len(text) > maxDefinitionBytes {
			return Definition{}, fmt.Errorf("%s is larger than 1 MiB", ref)
		}
		return parse(ref, text, "")
	}
	name, version, versioned := strings.Cut(ref, "@")
	text, err := builtIn.ReadFile("definitions/" + name + ".yaml")
	if err != nil {
		return Definition{}, fmt.Errorf("unknown agent %q: use %s, or a FILE.yaml that defines another", name, strings.Join(BuiltIn(), ", "))
	}
	if versioned && !exactVersion.MatchString(version) {
		return Definition{}, fmt.Errorf("agent %q: give an exact version, such as %s@1.2.3, or none for the one that Reprise is tested with", ref, name)
	}
	return parse(name+".yaml", text, version)
}

// Label is NAME@VERSION.
func (d Definition) Label() string { return d.Name + "@" + d.Version }

// ID is the Label with a digest, which differs for any other definition or local files, but not if those only move.
func (d Definition) ID() string { return d.Label() + "#" + d.digest() }

func (d Definition) digest() string {
	d.Files = ""
	return shortDigest(d)
}

func shortDigest(value any) string {
	data, _ := json.Marshal(value) // It holds only strings and numbers.
	return fmt.Sprintf("%.6x", sha256.Sum256(data))
}

// uses reports whether a placeholder appears in any of the definition's texts.
func (d Definition) uses(name string) bool {
	texts := slices.Concat(d.Command, []string{d.Script, d.Stdin}, slices.Collect(maps.Values(d.Env)), slices.Collect(maps.Values(d.Config)))
	return slices.ContainsFunc(texts, func(text string) bool { return slices.Contains(placeholdersIn(text), name) })
}
