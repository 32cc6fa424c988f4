package agents

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

const (
	// dummyKey is what an agent is given as its API key. The proxy ignores it.
	dummyKey = "reprise-no-key"
	// promptFile is where {{prompt_file}} lies under HomeDir.
	promptFile = ".reprise-prompt"
	// maxArgument is the size that Linux refuses in one argument or environment variable.
	maxArgument = 128 << 10
)

// defaultEnv points the providers' SDKs at the proxy. A definition's own values win.
var defaultEnv = map[string]string{
	"OPENAI_BASE_URL": "{{url}}/v1", "OPENAI_API_KEY": "{{key}}",
	"ANTHROPIC_BASE_URL": "{{url}}", "ANTHROPIC_API_KEY": "{{key}}",
}

var (
	structuredExtensions = []string{".json", ".jsonc", ".toml", ".yaml", ".yml"}
	// structuredText matches the start of a JSON object, or of a setting such as key="value" or key={.
	structuredText = regexp.MustCompile(`^\s*(\[?\s*\{\s*"|[\w.-]+ ?= ?("|\[|\{[^{]))`)
)

// Launch fills in the agent's definition for one episode. It fails if a value cannot be passed as the definition has it.
func (a *Agent) Launch(brief Brief) (launch Launch, err error) {
	d := a.definition
	values := map[string]string{
		"prompt": brief.Prompt, "prompt_file": path.Join(HomeDir, promptFile), "model": brief.Model,
		"url": brief.URL, "key": dummyKey, "files": FilesDir, "home": HomeDir,
		"mcp_json": mcpJSON(brief.Servers), "mcp_toml": mcpTOML(brief.Servers, brief.Variables), "mcp_opencode": mcpOpencode(brief.Servers),
	}
	expand := func(text string) string { return fill(text, values, structuredText.MatchString(text)) }
	for _, argument := range d.Command {
		launch.Argv = append(launch.Argv, expand(argument))
	}
	if d.Script != "" {
		if launch.Argv, err = shellCommand(d.Script, values); err != nil {
			return Launch{}, fmt.Errorf("agent %s: %w", a.Label(), err)
		}
	}
	env := maps.Clone(defaultEnv)
	if d.NoProxyVariables {
		clear(env)
	}
	maps.Copy(env, d.Env)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		launch.Env = append(launch.Env, name+"="+expand(env[name]))
	}
	for _, text := range slices.Concat(launch.Argv, launch.Env) {
		if len(text) >= maxArgument || strings.ContainsRune(text, 0) {
			return Launch{}, fmt.Errorf("agent %s: an argument or a variable has 128 KiB or more, or a NUL byte; "+
				"pass the prompt through stdin or {{prompt_file}}", a.Label())
		}
	}
	launch.Stdin, launch.Files = []byte(expand(d.Stdin)), map[string][]byte{}
	for name, text := range d.Config {
		launch.Files[name] = []byte(fill(text, values, slices.Contains(structuredExtensions, path.Ext(name)) || structuredText.MatchString(text)))
	}
	if d.uses("prompt_file") {
		launch.Files[promptFile] = []byte(brief.Prompt)
	}
	return launch, nil
}
