package datasets

import (
	"cmp"
	"net/url"
	"slices"
)

// The transports of an MCPServer.
const (
	MCPStdio          = "stdio"
	MCPSSE            = "sse"
	MCPStreamableHTTP = "streamable-http"
)

// MCPServer is a server whose tools the policy may call.
type MCPServer struct {
	Name      string `toml:"name"`
	Transport string `toml:"transport"`
	// URL is where a server of an HTTP transport listens, as the sandbox names it. Headers go with each request.
	URL     string            `toml:"url"`
	Headers map[string]string `toml:"headers"`
	// Command and Args start a server of the transport MCPStdio, in the policy's sandbox.
	Command string   `toml:"command"`
	Args    []string `toml:"args"`
}

// mcpServers checks [[environment.mcp_servers]]. As in Harbor, a later server replaces an earlier one of its name.
func (c *config) mcpServers() (servers []MCPServer) {
	for i, server := range c.Environment.MCPServers {
		table := indexed("environment.mcp_servers", i)
		if server.Name == "" {
			c.fail(table+".name", "is missing")
		}
		server.Transport = cmp.Or(server.Transport, MCPSSE)
		if server.Transport == "http" {
			server.Transport = MCPStreamableHTTP
		}
		switch server.Transport {
		case MCPStdio:
			if server.Command == "" {
				c.fail(table+".command", "is missing, and the transport stdio needs it")
			}
		case MCPSSE, MCPStreamableHTTP:
			if u, err := url.Parse(server.URL); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
				c.fail(table+".url", "must be an http or https address for the transport %s, not %q", server.Transport, server.URL)
			}
		default:
			c.fail(table+".transport", `must be "sse", "streamable-http" or "stdio", not %q`, server.Transport)
		}
		if earlier := slices.IndexFunc(servers, func(s MCPServer) bool { return s.Name == server.Name }); earlier >= 0 {
			servers[earlier] = server
		} else {
			servers = append(servers, server)
		}
	}
	return servers
}
