// Package agents defines and installs the programs that own their loop, such as Codex.
package agents

import (
	"regexp"

	"github.com/reprise/reprise/datasets"
)

// Folders of a sandbox that has an agent.
const (
	// FilesDir is the root of the agent's Archive, read-only.
	FilesDir = "/.agent/files"
	// HomeDir is empty at first, and anyone may write to it. It is in memory, and no verifier sees it.
	HomeDir = "/.agent/home"
)

// Agent is an installed agent. It never changes, and is safe for concurrent use.
type Agent struct {
	Name, Version string
	// Archive is the path of a tar that holds the program and its runtime.
	Archive string

	definition Definition
	volatile   []*regexp.Regexp
}

// New returns the agent of a definition whose files are in an archive.
func New(d Definition, archive string) (*Agent, error) {
	a := &Agent{Name: d.Name, Version: d.Version, Archive: archive, definition: d}
	for _, expression := range d.Volatile {
		pattern, err := regexp.Compile(expression)
		if err != nil {
			return nil, err
		}
		a.volatile = append(a.volatile, pattern)
	}
	return a, nil
}

// Label is NAME@VERSION.
func (a *Agent) Label() string { return a.Name + "@" + a.Version }

// Brief is what an agent is told of its episode.
type Brief struct {
	Prompt, Model string
	// URL is the model proxy's, such as http://127.0.0.1:63127, with no path.
	URL string
	// Servers are the task's MCP servers. Variables names the policy's environment variables, which those are to get.
	Servers   []datasets.MCPServer
	Variables []string
}

// Launch is how to start an agent. It runs in the task's working folder, as the policy's user.
type Launch struct {
	// Env holds NAME=value pairs, which add to the policy's own.
	Argv, Env []string
	Stdin     []byte
	// Files are written first. Their names are relative to HomeDir.
	Files map[string][]byte
}

// Takes reports whether the agent can be given one of a task's MCP servers.
func (a *Agent) Takes(server datasets.MCPServer) bool {
	return a.definition.uses("mcp_json") || a.definition.uses("mcp_opencode") || a.definition.uses("mcp_toml") && server.Transport != datasets.MCPSSE
}

// Stable returns a tool's output without the parts that the agent makes up anew each time, such as ids and timings.
func (a *Agent) Stable(output string) string {
	for _, pattern := range a.volatile {
		output = pattern.ReplaceAllLiteralString(output, "")
	}
	return output
}
