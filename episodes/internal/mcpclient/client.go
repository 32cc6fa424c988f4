// Package mcpclient calls the tools of an MCP server that a task declares. The server is not trusted:
// all that is read from it is bounded, and it is reached only in the ways that the caller provides.
package mcpclient

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/runner"
)

const (
	// sessionProtocol is the last version of the protocol that has sessions. It is tried first, since
	// older servers may crash at the request with which later versions begin.
	sessionProtocol = "2025-11-25"
	// retryInterval is the pause between tries at a server that is not listening yet.
	retryInterval = 100 * time.Millisecond
)

// Config says how to reach a server.
type Config struct {
	Server datasets.MCPServer
	// Cell runs a stdio server, with Env.
	Cell *runner.Cell
	Env  []string
	// Transport carries the requests to any other. It must not keep connections, which a checkpoint cuts.
	Transport http.RoundTripper
	// Remote says that each request has a cost, so that none is made only to see whether the server is there.
	Remote bool
}

// Session is what a Client in a clone of the sandbox needs to go on where another was, with the same
// process and the same state of the server's. The zero value is no session.
type Session struct {
	// Process is the ID of a stdio server's, and ID is what a streamable HTTP server calls the session.
	Process int    `json:"process,omitempty"`
	ID      string `json:"id,omitempty"`
	// Handshake is the server's answer to "initialize".
	Handshake json.RawMessage `json:"handshake,omitempty"`
}

// Client is one sandbox's client of one server. It connects when it is first used, and again whenever
// the server has gone away, which for a stdio server means starting it anew. It is for one goroutine at
// a time. The caller closes it, which kills a stdio server.
type Client struct {
	config Config
	// resume is tried once, in place of a handshake.
	resume Session
	link   *link
}

// New returns a Client that goes on with a session if it can.
func New(config Config, resume Session) *Client {
	if config.Server.Transport == datasets.MCPSSE { // Such a session ends with its connection.
		resume = Session{}
	}
	return &Client{config: config, resume: resume}
}

// Session returns the present one.
func (c *Client) Session() Session {
	if c.link == nil {
		return c.resume
	}
	return c.link.session()
}

// Close ends the connection.
func (c *Client) Close() {
	if c.link != nil {
		c.link.close()
	}
	c.link = nil
}

// Await connects to a server that may still be starting, until ctx ends.
func (c *Client) Await(ctx context.Context) error {
	var last error
	for {
		err := c.Connect(ctx)
		if ctx.Err() != nil && err != nil {
			return cmp.Or(last, err)
		}
		if !errors.Is(err, errNotListening) || c.config.Remote {
			return err
		}
		last = err
		select {
		case <-ctx.Done():
			return err
		case <-time.After(retryInterval):
		}
	}
}

// Connect makes sure that there is a session with the server.
func (c *Client) Connect(ctx context.Context) (err error) {
	if resume := c.resume; c.link == nil && (resume.Handshake != nil || resume.Process != 0) {
		c.resume = Session{}
		c.link, _ = openLink(ctx, &c.config, resume, "") // A new session is the cure for any failure.
	}
	if c.link != nil && c.link.alive(ctx, !c.config.Remote) {
		return nil
	}
	if ctx.Err() != nil { // A server that is only busy keeps its session.
		return ctx.Err()
	}
	c.Close()
	c.link, err = openLink(ctx, &c.config, Session{}, sessionProtocol)
	if errors.Is(err, errRefused) {
		if newer, again := openLink(ctx, &c.config, Session{}, ""); again == nil {
			c.link, err = newer, nil
		}
	}
	return err
}

// Tools lists the server's tools, under the names that it gives them.
func (c *Client) Tools(ctx context.Context) (tools []Tool, err error) {
	if err := c.Connect(ctx); err != nil {
		return nil, err
	}
	if capabilities := c.link.client.InitializeResult().Capabilities; capabilities != nil && capabilities.Tools == nil {
		return nil, nil
	}
	for cursor, size := "", 0; ; {
		// The SDK's own result has lost the order of a schema's properties, in which models write arguments.
		raw, err := c.link.request(func() error {
			_, err := c.link.client.ListTools(ctx, &mcp.ListToolsParams{Cursor: cursor})
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("listing its tools: %w", err)
		}
		if size += len(raw); size > maxListBytes {
			return nil, fmt.Errorf("its list of tools is longer than the limit of %d bytes", maxListBytes)
		}
		page, next, err := parseTools(raw)
		if tools, cursor = append(tools, page...), next; err != nil || next == "" {
			return tools, err
		}
	}
}

// Call calls a tool once, with a JSON object. What the server says is wrong with the call is a Result.
// An error says that there was no answer, and so that the tool may or may not have run.
func (c *Client) Call(ctx context.Context, tool string, arguments json.RawMessage) (Result, error) {
	if err := c.Connect(ctx); err != nil {
		return Result{}, err
	}
	raw, err := c.link.request(func() error {
		_, err := c.link.client.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
		return err
	})
	if refusal, ok := errors.AsType[answeredError](err); ok {
		return Result{Text: "error: " + refusal.cause.Message, IsError: true}, nil
	} else if err != nil {
		if c.config.Remote && ctx.Err() == nil { // Nothing else would find out that the session is lost.
			c.Close()
		}
		return Result{}, err
	}
	return parseResult(raw), nil
}

// answeredError is an error that the server answered a request with.
type answeredError struct{ cause *jsonrpc.Error }

func (a answeredError) Error() string { return fmt.Sprintf("it answered: %.500s", a.cause.Message) }
