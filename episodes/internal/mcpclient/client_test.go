package mcpclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/reprise/reprise/datasets"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func clientOf(t *testing.T, handler http.Handler) *Client {
	site := httptest.NewServer(handler)
	t.Cleanup(site.Close)
	server := datasets.MCPServer{Transport: datasets.MCPStreamableHTTP, URL: site.URL}
	client := New(Config{Server: server, Transport: &http.Transport{DisableKeepAlives: true}}, Session{})
	t.Cleanup(client.Close)
	return client
}

// scripted is a server that leaves every request after the handshake to answer, with the start of a response.
func scripted(answer func(w http.ResponseWriter, start string)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			ID     json.RawMessage
			Method string
		}
		_ = json.NewDecoder(r.Body).Decode(&request)
		start := fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":`, request.ID)
		w.Header().Set("Content-Type", "application/json")
		switch request.Method {
		case "initialize":
			_, _ = io.WriteString(w, start+`{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s"}}}`)
		case "ping":
			_, _ = io.WriteString(w, start+"{}}")
		case "tools/list", "tools/call":
			answer(w, start)
		}
	}
}

func TestWhatIsReadIsBounded(t *testing.T) {
	endless := func(kind, piece string) func(http.ResponseWriter, string) {
		return func(w http.ResponseWriter, _ string) {
			w.Header().Set("Content-Type", kind)
			for err := error(nil); err == nil; {
				_, err = io.WriteString(w, piece)
			}
		}
	}
	for name, answer := range map[string]func(http.ResponseWriter, string){
		"a body":        endless("application/json", strings.Repeat(" ", 1<<16)),
		"notifications": endless("text/event-stream", `data: {"jsonrpc":"2.0","method":"`+strings.Repeat("x", 1<<16)+"\"}\n\n"),
	} {
		if _, err := clientOf(t, scripted(answer)).Call(t.Context(), "tool", []byte("{}")); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s without end: %v", name, err)
		}
	}
	for result, want := range map[string]string{
		`{"tools":[],"nextCursor":"` + strings.Repeat("x", 1<<16) + `"}`: "longer than the limit",
		strings.Repeat("[", 1<<20) + strings.Repeat("]", 1<<20):          "listing its tools",
		`{"tools":[null]}`: "no name",
		`{"tools":[{"name":"a","inputSchema":{"type":"string"}}]}`: `"object"`,
	} {
		client := clientOf(t, scripted(func(w http.ResponseWriter, start string) { _, _ = io.WriteString(w, start+result+"}") }))
		if _, err := client.Tools(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %.200v, want %s", result, err, want)
		}
	}
}

func TestServerWithoutSessions(t *testing.T) {
	server := mcp.NewServer(&mcp.Implementation{Name: "s"}, &mcp.ServerOptions{SupportedProtocolVersions: []string{"2026-07-28"}})
	mcp.AddTool(server, &mcp.Tool{Name: "double"}, func(_ context.Context, _ *mcp.CallToolRequest, in struct{ N int }) (*mcp.CallToolResult, struct{ N int }, error) {
		return nil, struct{ N int }{2 * in.N}, nil
	})
	client := clientOf(t, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true}))
	if tools, err := client.Tools(t.Context()); err != nil || len(tools) != 1 {
		t.Fatalf("got %v, %v", tools, err)
	}
	if result, err := client.Call(t.Context(), "double", []byte(`{"N":2}`)); err != nil || result.Text != `{"N":4}` {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestResults(t *testing.T) {
	for raw, want := range map[string]string{
		`{"content":[{"type":"text","text":"a"}],"structuredContent":{"a":1}}`:           "a",
		`{"content":[{"type":"resource","resource":{"uri":"u","text":"a"}}]}`:            "[resource u]\na",
		`{"content":[{"type":"resource_link","uri":"u","name":"n"},{"type":"audio"},7]}`: "[resource u n]\n[audio, which cannot be shown]\n[a part, which cannot be shown]",
		`{"content":[{"type":"image","data":"bm90IG9uZQ==","mimeType":"image/png"}]}`:    "[an image, which cannot be shown]",
		`{"content":"a"}`: "error: the server's result is malformed",
	} {
		if got := parseResult([]byte(raw)); got.Text != want || got.Images != nil {
			t.Errorf("%s\ngave %+v, want %q", raw, got, want)
		}
	}
}

func TestSchemasKeepTheirKeywords(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := rapid.SliceOfDistinct(rapid.SampledFrom([]string{`"type": "object"`, `"properties": {"z":{},"a":{}}`, `"$defs": {}`}), rapid.ID).Draw(t, "members")
		schema, err := objectSchema([]byte(" {" + strings.Join(members, ",\n") + "}"))
		var got struct {
			Type       string
			Properties map[string]any
		}
		if err != nil || json.Unmarshal(schema, &got) != nil || got.Type != "object" || got.Properties == nil ||
			!strings.Contains(string(schema), strings.ReplaceAll(strings.Join(members, ","), " ", "")) {
			t.Fatalf("got %s, %v", schema, err)
		}
	})
}

func TestNamesAreValidAndUnique(t *testing.T) {
	valid := regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_-]{0,63}$`)
	word := rapid.SampledFrom([]string{"bash", "a.b", "a_b", "a", "b", "a__b", "a__b_2", "7", "-", "é", strings.Repeat("x", 70), strings.Repeat("x", 71)})
	rapid.Check(t, func(t *rapid.T) {
		tools := rapid.SliceOf(rapid.Custom(func(t *rapid.T) [2]string { return [2]string{word.Draw(t, "server"), word.Draw(t, "tool")} })).Draw(t, "tools")
		names := Names(append(tools, [2]string{"s", "own"}), []string{"bash"})
		for i, name := range names {
			if !valid.MatchString(name) || name == "bash" || slices.Index(names, name) != i || names[len(tools)] != "own" {
				t.Fatalf("got %q", names)
			}
		}
	})
}
