package episodes

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"sync"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/internal/mcpclient"
	"github.com/reprise/reprise/runner/egress"
)

// maxServerHeaders bounds the headers of a server's response.
const maxServerHeaders = 64 << 10

// serverClient is a Box's client of an MCP server. It never dials from the host: it reaches the sandbox
// through its guest, and all else through the egress proxy, under the policy's grants.
type serverClient struct {
	*mcpclient.Client
	remote bool
	// remembered is the session that the sandbox has a note of.
	remembered []byte
	// hangUp ends the connections through the proxy, and waits for them.
	hangUp func()
}

func (c *serverClient) close() {
	c.Close()
	c.hangUp()
}

// Close ends the sandbox, and then the clients of its servers.
func (b *Box) Close() error {
	err := b.Sandbox.Close()
	for _, client := range b.servers {
		client.close()
	}
	b.servers = nil
	return err
}

// serverClient returns the box's client of a server.
func (ep *Episode) serverClient(ctx context.Context, server datasets.MCPServer, remote bool) (*serverClient, error) {
	if client := ep.box.servers[server.Name]; client != nil {
		return client, nil
	}
	client, err := ep.newServerClient(ctx, server, remote)
	if err != nil {
		return nil, err
	}
	if ep.box.servers == nil {
		ep.box.servers = map[string]*serverClient{}
	}
	ep.box.servers[server.Name] = client
	return client, nil
}

// newServerClient returns one that the caller closes. In a clone with memory, it goes on with the original's session.
func (ep *Episode) newServerClient(ctx context.Context, server datasets.MCPServer, remote bool) (_ *serverClient, err error) {
	box := ep.box
	client := &serverClient{remote: remote, hangUp: func() {}}
	transport := &http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: maxServerHeaders, DialContext: box.dial}
	var session mcpclient.Session
	if remote {
		if client.hangUp, err = ep.throughProxy(transport); err != nil {
			return nil, err
		}
	} else if ep.snapshot.KeepsMemory() {
		if client.remembered, err = box.policy.Recall(ctx, noteName(server)); err != nil && !isRefusal(err) {
			return nil, err
		}
		_ = json.Unmarshal(client.remembered, &session) // Without a note, or with one that the policy has spoilt, the session is new.
	}
	client.Client = mcpclient.New(mcpclient.Config{Server: server, Cell: box.policy, Env: box.env(), Transport: transport, Remote: remote}, session)
	return client, nil
}

// rememberSession leaves a note of the client's session in the sandbox, for its clones.
func (ep *Episode) rememberSession(ctx context.Context, server datasets.MCPServer, client *serverClient) error {
	note, _ := json.Marshal(client.Session()) // Its handshake has been parsed.
	if client.remote || !ep.snapshot.KeepsMemory() || bytes.Equal(note, client.remembered) {
		return nil
	}
	client.remembered = note
	if err := ep.box.policy.Remember(ctx, noteName(server), note); !isRefusal(err) { // The policy can fill that folder.
		return err
	}
	return nil
}

func noteName(server datasets.MCPServer) string {
	return fmt.Sprintf("mcp-%.8x", sha256.Sum256([]byte(server.Name)))
}

func (b *Box) dial(ctx context.Context, _, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address) // The transport has joined them.
	number, _ := strconv.Atoi(port)
	return b.DialHost(ctx, host, number)
}

// isRemote reports whether a server is outside a sandbox that is at the task's start. As for the policy's
// own commands, a name of the loopback interface means the host's only where --allow says so.
func (ep *Episode) isRemote(ctx context.Context, server datasets.MCPServer) bool {
	u, err := url.Parse(server.URL)
	if err != nil || server.Transport == datasets.MCPStdio {
		return false
	}
	address := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
	if ip, err := netip.ParseAddr(u.Hostname()); err == nil || u.Hostname() == "localhost" {
		rules, _ := egress.ParseRules(ep.job.Settings.Allow) // The box's own network has read them.
		return rules.Covers(address) || ip.IsGlobalUnicast() && !ip.IsPrivate()
	}
	conn, err := ep.box.dial(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, fs.ErrNotExist)
}

// throughProxy makes the egress proxy a transport's only way out. Recorded downloads play no part.
func (ep *Episode) throughProxy(transport *http.Transport) (hangUp func(), err error) {
	rules, err := egress.ParseRules(ep.job.Settings.Allow)
	if err != nil {
		return nil, err
	}
	proxy, _, err := ep.engine.proxy(ep.job.Settings)
	if err != nil {
		return nil, err
	}
	session := proxy.NewSession(rules, func(attempt egress.Attempt) error {
		ep.mu.Lock()
		attempt.Effect = attempt.Effect && ep.current != nil // Listing the tools has none.
		ep.mu.Unlock()
		return ep.egress("agent", attempt)
	})
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM(proxy.CACert())
	life, end := context.WithCancel(context.Background())
	var mu sync.Mutex
	var serving sync.WaitGroup
	transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy.invalid"})
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		mu.Lock()
		defer mu.Unlock()
		if life.Err() != nil {
			return nil, life.Err()
		}
		ours, theirs := net.Pipe()
		serving.Go(func() {
			defer func() { _ = theirs.Close() }()
			defer context.AfterFunc(life, func() { _ = theirs.Close() })()
			proxy.Serve(life, theirs, session)
		})
		return ours, nil
	}
	return func() {
		mu.Lock()
		end()
		mu.Unlock()
		serving.Wait()
	}, nil
}
