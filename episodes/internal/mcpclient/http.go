package mcpclient

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/reprise/reprise/datasets"
)

const sessionHeader, versionHeader = "Mcp-Session-Id", "Mcp-Protocol-Version"

func (l *link) httpTransport(config *Config) mcp.Transport {
	client := &http.Client{Transport: roundTripper{l, config}}
	if config.Server.Transport == datasets.MCPSSE {
		return &mcp.SSEClientTransport{Endpoint: config.Server.URL, HTTPClient: client}
	}
	return &mcp.StreamableClientTransport{Endpoint: config.Server.URL, HTTPClient: client, DisableStandaloneSSE: true}
}

// roundTripper adds the task's headers and the session's to a request, and bounds the response.
type roundTripper struct {
	link   *link
	config *Config
}

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := r.link.life.Err(); err != nil {
		return nil, err
	}
	// A redirect, or the endpoint that an SSE server names, must not take the task's headers elsewhere.
	if own, _ := url.Parse(r.config.Server.URL); own == nil || !strings.EqualFold(request.URL.Hostname(), own.Hostname()) {
		return nil, fmt.Errorf("it sent the client to another host, %.100q", request.URL.Hostname())
	}
	request = request.Clone(request.Context())
	for name, value := range r.config.Server.Headers {
		if request.Header.Set(name, value); strings.EqualFold(name, "Host") {
			request.Host = value
		}
	}
	session := r.link.session()
	var agreed struct{ ProtocolVersion string }
	if json.Unmarshal(session.Handshake, &agreed) == nil {
		request.Header.Set(versionHeader, agreed.ProtocolVersion)
	}
	if session.ID != "" {
		request.Header.Set(sessionHeader, session.ID)
	}
	response, err := r.config.Transport.RoundTrip(request)
	if err != nil {
		r.link.status.Store(-1)
		return nil, err
	}
	r.link.status.Store(int64(response.StatusCode))
	r.link.mu.Lock()
	defer r.link.mu.Unlock()
	r.link.state.ID = cmp.Or(r.link.state.ID, response.Header.Get(sessionHeader))
	response.Body = struct {
		io.Reader
		io.Closer
	}{bounded{response.Body, r.link}, response.Body}
	return response, nil
}
