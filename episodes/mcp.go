package episodes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/internal/mcpclient"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
)

// The tools of a task's MCP servers are listed once, in a sandbox in which the policy has not acted, and
// kept as an event. A resume, a branch or a fork offers those, whatever has become of the servers since.

const (
	// toolsListed is the lifecycle event that has the serverTools, as JSON.
	toolsListed = "tools"
	// serverStartTimeout limits the wait for a server at the task's start.
	serverStartTimeout = time.Minute
	// maxServerTools bounds the tools of all of a task's servers.
	maxServerTools = 512
)

// serverTool is a tool of an MCP server's.
type serverTool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Schema      json.RawMessage `json:"parameters"`
	// Original is the name that the Server knows it by, and Remote says that that is outside the sandbox.
	Server   string `json:"server"`
	Original string `json:"original"`
	Remote   bool   `json:"remote,omitempty"`
}

func (t serverTool) offered() policy.Tool {
	return policy.Tool{Name: t.Name, Description: t.Description, Schema: t.Schema}
}

// serverTools returns those that the record lists, and whether it has a list.
func (r *Record) serverTools() (tools []serverTool, listed bool) {
	for _, e := range r.Events {
		if e.Kind == "lifecycle" && e.Target == toolsListed && json.Unmarshal([]byte(e.Detail), &tools) == nil {
			return tools, true
		}
	}
	return nil, false
}

// serverTools returns those that the episode or its parent has listed, and whether either has.
func (ep *Episode) serverTools() ([]serverTool, bool) {
	if len(ep.recipe.Servers) == 0 {
		return nil, true
	}
	if tools, listed := ep.recordSoFar().serverTools(); listed {
		return tools, true
	}
	return ep.parent.serverTools()
}

func (ep *Episode) noteTools(tools []serverTool) {
	detail, _ := json.Marshal(tools) // The schemas have been parsed.
	ep.lifecycle(toolsListed, string(detail))
}

// inheritTools gives the episode's own record the list of another's, unless it has one.
func (ep *Episode) inheritTools(from *Record) {
	if _, own := ep.recordSoFar().serverTools(); !own {
		if tools, listed := from.serverTools(); listed {
			ep.noteTools(tools)
		}
	}
}

// listTools makes sure that the tools of the user's files and of the servers are known.
func (ep *Episode) listTools(ctx context.Context) error {
	if err := ep.listToolsets(ctx); err != nil || len(ep.recipe.Servers) == 0 {
		return err
	}
	ep.inheritTools(&ep.parent)
	if _, listed := ep.serverTools(); listed {
		return nil
	} else if ep.box == nil {
		return ep.openBox(ctx)
	}
	return ep.startServers(ctx)
}

// startServers waits for the servers of a sandbox that is at the task's start, and lists their tools if
// those are not known. A server that fails here is the task's fault.
func (ep *Episode) startServers(ctx context.Context) error {
	if len(ep.recipe.Servers) == 0 {
		return nil
	}
	tools, listed := ep.serverTools()
	for _, server := range ep.recipe.Servers {
		isLocal := func(t serverTool) bool { return t.Server == server.Name && !t.Remote }
		if listed && !slices.ContainsFunc(tools, isLocal) {
			continue
		}
		own, err := ep.startServer(ctx, server, !listed)
		if err != nil {
			return err
		}
		if server.Transport == datasets.MCPStdio && ep.hasAgent() { // It works, and the agent starts its own.
			ep.box.servers[server.Name].close()
			delete(ep.box.servers, server.Name)
		}
		tools = append(tools, own...)
	}
	if len(tools) > maxServerTools {
		return fault{error: fmt.Errorf("the task's MCP servers have %d tools, and the limit is %d", len(tools), maxServerTools)}
	}
	if !listed {
		nameTools(tools, ep.ownTools())
		ep.noteTools(tools)
	}
	// What is older than the shell counts as a service, and not as a job that a replay must wait for.
	_, err := ep.box.policy.Shell(ctx, "", ep.box.env(), serverStartTimeout)
	return startFault(err)
}

func (ep *Episode) startServer(ctx context.Context, server datasets.MCPServer, list bool) (tools []serverTool, err error) {
	var remote bool
	if list {
		remote = ep.isRemote(ctx, server)
	}
	client, err := ep.serverClient(ctx, server, remote)
	if err != nil {
		return nil, startFault(err)
	}
	var found []mcpclient.Tool
	limit := ep.job.Settings.TimeoutMultiplier.Scale(serverStartTimeout)
	waited := ep.box.Within(ctx, limit, func(ctx context.Context) {
		if err = client.Await(ctx); err == nil && list {
			found, err = client.Tools(ctx)
		}
	})
	if err != nil {
		if _, lost := ep.box.policy.HasJobs(ctx); lost != nil {
			return nil, startFault(lost)
		}
		if waited.TimedOut {
			err = fmt.Errorf("after %v, %w", limit, err)
		} else if remote {
			err = fmt.Errorf("%w (it is outside the sandbox, so --allow must grant its host)", err)
		}
		return nil, fault{error: fmt.Errorf("the MCP server %q did not come up: %v", server.Name, err)}
	}
	for _, tool := range found {
		tools = append(tools, serverTool{Description: tool.Description, Schema: tool.Schema, Server: server.Name, Original: tool.Name, Remote: remote})
	}
	return tools, startFault(ep.rememberSession(ctx, server, client))
}

func nameTools(tools []serverTool, beside []Tool) {
	reserved := []string{policy.UnknownSolve}
	for _, tool := range beside {
		reserved = append(reserved, tool.Name)
	}
	pairs := make([][2]string, len(tools))
	for i, tool := range tools {
		pairs[i] = [2]string{tool.Server, tool.Original}
	}
	for i, name := range mcpclient.Names(pairs, reserved) {
		tools[i].Name = name
	}
}

// ownTools returns the tools that are no server's.
func (ep *Episode) ownTools() []Tool { return slices.Concat(ep.recipe.Tools, ep.fileTools()) }

// tools returns the recipe's, and those of its files and servers as far as they are known.
func (ep *Episode) tools() []Tool {
	tools := ep.ownTools()
	served, _ := ep.serverTools()
	for _, tool := range served {
		tools = append(tools, Tool{Tool: tool.offered(), Run: func(ctx context.Context, _ *Box, arguments map[string]string, timeout time.Duration) (Observation, error) {
			return ep.callServer(ctx, tool, json.RawMessage(arguments[wholeArguments]), timeout)
		}})
	}
	return tools
}

// callServer carries out a call of a server's tool. A server in the sandbox is within the policy's reach,
// so one that has gone is only something for the policy to observe. One outside is not.
func (ep *Episode) callServer(ctx context.Context, tool serverTool, arguments json.RawMessage, timeout time.Duration) (Observation, error) {
	i := slices.IndexFunc(ep.recipe.Servers, func(s datasets.MCPServer) bool { return s.Name == tool.Server })
	if i < 0 {
		return Observation{}, fmt.Errorf("the task no longer has the MCP server %q", tool.Server)
	}
	server := ep.recipe.Servers[i]
	client, err := ep.serverClient(ctx, server, tool.Remote)
	if err != nil {
		return Observation{}, err
	}
	var answer mcpclient.Result
	var silent error
	result := ep.box.Within(ctx, timeout, func(ctx context.Context) { answer, silent = client.Call(ctx, tool.Original, arguments) })
	result.TimedOut = result.TimedOut && silent != nil
	switch {
	case silent == nil || result.TimedOut:
	case errors.Is(silent, mcpclient.ErrTooLarge):
		answer = mcpclient.Result{Text: fmt.Sprintf("error: the MCP server %q: %v", server.Name, mcpclient.ErrTooLarge), IsError: true}
	default: // The cause is left out: it would differ in a replay.
		answer = mcpclient.Result{Text: fmt.Sprintf("error: the MCP server %q gave no answer", server.Name), IsError: true}
		if tool.Remote {
			err = ep.checkRemote(ctx, server)
		}
	}
	if err != nil && ctx.Err() == nil {
		return Observation{}, fault{error: fmt.Errorf("the MCP server %q, outside the sandbox, is away: %v", server.Name, err)}
	}
	if result.Stdout = runner.NewOutput(answer.Text); answer.IsError {
		result.ExitCode = 1
	}
	_, broken := ep.box.policy.HasJobs(ctx) // Any request shows whether the call has broken the sandbox.
	seen, err := observe(result, cmp.Or(broken, ep.rememberSession(ctx, server, client)))
	seen.Images = answer.Images
	return seen, err
}

// checkRemote fails if a server outside the sandbox cannot be reached even by a new client. The policy's
// calls may have spent the old one's share of the network.
func (ep *Episode) checkRemote(ctx context.Context, server datasets.MCPServer) error {
	client, err := ep.newServerClient(ctx, server, true)
	if err != nil {
		return err
	}
	defer client.close()
	ctx, cancel := context.WithTimeout(ctx, serverStartTimeout)
	defer cancel()
	return client.Connect(ctx)
}

// hasStdioServer reports whether a server's process is the episode's to start.
func (r *Recipe) hasStdioServer() bool {
	return slices.ContainsFunc(r.Servers, func(s datasets.MCPServer) bool { return s.Transport == datasets.MCPStdio })
}
