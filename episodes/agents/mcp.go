package agents

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
)

type object = map[string]any

// serverSeconds is how long an agent waits for a server to start, or to answer a call. It is a step's default limit.
const serverSeconds = 600

// mcpJSON returns the servers as the {"mcpServers": ...} file that most programs read.
func mcpJSON(servers []datasets.MCPServer) string {
	all := object{}
	for _, s := range servers {
		if s.Transport == datasets.MCPStdio {
			all[s.Name] = object{"type": "stdio", "command": s.Command, "args": append([]string{}, s.Args...)}
		} else {
			all[s.Name] = object{"type": strings.TrimPrefix(s.Transport, "streamable-"), "url": s.URL, "headers": headers(s)}
		}
	}
	return encode(object{"mcpServers": all})
}

// mcpOpencode returns the value of "mcp" in opencode's configuration.
func mcpOpencode(servers []datasets.MCPServer) string {
	all := object{}
	for _, s := range servers {
		if s.Transport == datasets.MCPStdio {
			all[s.Name] = object{"type": "local", "command": append([]string{s.Command}, s.Args...), "timeout": 1000 * serverSeconds}
		} else {
			all[s.Name] = object{"type": "remote", "url": s.URL, "headers": headers(s), "oauth": false, "timeout": 1000 * serverSeconds}
		}
	}
	return encode(all)
}

// mcpTOML returns the value of Codex's mcp_servers, as an inline table.
func mcpTOML(servers []datasets.MCPServer, variables []string) string {
	all := object{}
	for _, s := range servers {
		server := object{"url": s.URL, "http_headers": headers(s)}
		if s.Transport == datasets.MCPStdio {
			server = object{"command": s.Command, "args": append([]string{}, s.Args...), "env_vars": append([]string{}, variables...)}
		}
		server["startup_timeout_sec"], server["tool_timeout_sec"] = serverSeconds, serverSeconds
		all[s.Name] = server
	}
	return inlineTable(all)
}

func headers(s datasets.MCPServer) object {
	all := object{}
	for name, value := range s.Headers {
		all[name] = value
	}
	return all
}

func inlineTable(table object) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(table)) {
		value := encode(table[key]) // Strings, and lists of them, are the same in JSON and TOML.
		if inner, ok := table[key].(object); ok {
			value = inlineTable(inner)
		}
		pairs = append(pairs, quote(key)+" = "+value)
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}

func encode(value any) string {
	data, _ := json.Marshal(value) // No value here can fail to encode.
	return string(data)
}
