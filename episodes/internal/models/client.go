package models

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/internal/redact"
)

const (
	maxReplyBytes = 64 << 20
	// A stream wraps each token in an event of its own.
	maxStreamBytes = 8 * maxReplyBytes
	maxErrorBytes  = 64 << 10
)

// Client asks one model. It is safe for concurrent use.
type Client struct {
	// told holds a key for each kind of warning that the user has had.
	told sync.Map
	// accepted maps the key of a concession to whether the server takes requests without it. It has no entry until that is known.
	accepted sync.Map
	// answered is set once the server has given a reply, and so has taken the Config's values.
	answered atomic.Bool
	sizes    promptSizes

	config   Config
	dialect  dialect
	endpoint *url.URL
	header   http.Header
	http     *http.Client
	redactor *redact.Redactor
	slots    chan struct{}
}

// dialect is what differs between the APIs.
type dialect interface {
	// fields returns the body of a request.
	fields(d *draft) map[string]any
	// parse and parseStream read a reply. Beside an error they return the usage that was reported.
	parse(body []byte) (Reply, error)
	parseStream(events iter.Seq[[]byte]) (Reply, error)
}

// New checks the configuration and returns a Client. It makes no request.
func New(config Config) (*Client, error) {
	config.MaxRequests = cmp.Or(config.MaxRequests, 512)
	config.RetryTime = cmp.Or(config.RetryTime, 2*time.Minute)
	config.RequestTimeout = cmp.Or(config.RequestTimeout, 10*time.Minute)
	if strings.ContainsFunc(config.Key, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, errors.New("the key holds a character that cannot be sent in a header")
	}
	if _, err := json.Marshal(config.Extra); err != nil {
		return nil, fmt.Errorf("extra request fields: %w", err)
	}
	if value, set := config.Extra["stream"]; set {
		config.Stream = new(value == true)
	}
	if config.API == Responses && len(config.Stop) > 0 {
		return nil, errors.New("the Responses API has no stop sequences: remove --stop, or pass --api chat")
	}
	base, err := parseBaseURL(config.BaseURL)
	if err != nil {
		return nil, err
	}
	c := &Client{
		config: config,
		header: http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json"}, "User-Agent": {"reprise"}},
		http:   newHTTPClient(config.MaxRequests),
		slots:  make(chan struct{}, config.MaxRequests),
	}
	c.redactor = redact.Rotating(c.keys, func(keys []string) *redact.Redactor {
		redactor, _ := redact.New(keys, nil) // Only a pattern can be malformed.
		return redactor
	})
	c.endpoint = base
	if config.API == Anthropic {
		c.header.Set("Anthropic-Version", "2023-06-01")
		base.Path = strings.TrimSuffix(strings.TrimSuffix(base.Path, "/messages"), "/v1") + "/v1/messages"
		c.dialect = messagesAPI{&c.config}
		return c, nil
	}
	root := cmp.Or(strings.TrimSuffix(strings.TrimSuffix(base.Path, "/chat/completions"), "/responses"), "/v1")
	if config.API == Responses {
		c.dialect, base.Path = responsesAPI{&c.config}, root+"/responses"
	} else {
		host := base.Hostname()
		strict := config.FirstParty || strings.HasSuffix(host, ".openai.com") || strings.HasSuffix(host, ".openai.azure.com")
		c.dialect, base.Path = chatAPI{&c.config, strict}, root+"/chat/completions"
	}
	return c, nil
}

// parseBaseURL never quotes the address in an error, since it may hold a password.
func parseBaseURL(address string) (*url.URL, error) {
	base, err := url.Parse(address)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" {
		return nil, errors.New("the base URL must look like http://localhost:8000/v1")
	}
	if base.User != nil {
		return nil, errors.New("the base URL is stored with the run, so it cannot hold a user or password: put the key in a variable")
	}
	base.Path = strings.TrimRight(base.Path, "/")
	return base, nil
}

func newHTTPClient(connections int) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
			TLSHandshakeTimeout: 30 * time.Second,
			MaxIdleConnsPerHost: connections,
			IdleConnTimeout:     90 * time.Second,
		},
		// The key goes to the address that the user gave, and nowhere else.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// warnOnce logs the first warning that has the given key.
func (c *Client) warnOnce(key any, format string, args ...any) {
	if _, told := c.told.LoadOrStore(key, true); !told {
		slog.Warn(fmt.Sprintf(format, args...))
	}
}

func (c *Client) encode(d *draft) ([]byte, error) {
	fields := c.dialect.fields(d)
	maps.Copy(fields, c.config.Extra)
	maps.DeleteFunc(fields, func(_ string, value any) bool { return value == nil })
	return marshal(fields)
}

// marshal is json.Marshal, except that it leaves <, > and & as the model wrote them.
func marshal(value any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

// send makes one request as soon as a slot is free, and says how long it took from then. Beside a fault, the
// reply holds the usage that the server reported.
func (c *Client) send(ctx context.Context, d *draft) (Reply, time.Duration, *fault) {
	body, err := c.encode(d)
	if err != nil {
		return Reply{}, 0, &fault{kind: errUnsendable, text: err.Error()}
	}
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return Reply{}, 0, &fault{text: ctx.Err().Error()}
	}
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, c.config.RequestTimeout)
	defer cancel()
	reply, failure := c.exchange(ctx, d, body)
	if failure != nil && failure.status == 0 && ctx.Err() != nil {
		failure.text = fmt.Sprintf("no reply within %v", c.config.RequestTimeout)
	}
	return reply, time.Since(start), failure
}

func (c *Client) exchange(ctx context.Context, d *draft, body []byte) (Reply, *fault) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	resp, err := c.post(ctx, body)
	if err != nil {
		// The outer error only repeats the address.
		return Reply{}, &fault{text: cmp.Or(errors.Unwrap(err), err).Error()}
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode/100 != 2 {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes))
		return Reply{}, c.newFault(d, resp, text)
	}
	reply, err := c.read(bufio.NewReader(resp.Body))
	if reported, ok := errors.AsType[reportedError](err); ok {
		return reply, c.newFault(d, resp, reported[:min(len(reported), maxErrorBytes)])
	} else if err != nil {
		return reply, &fault{text: err.Error()}
	}
	// The connection is reused only if its body is read to the end, but a server may leave a finished stream open.
	defer time.AfterFunc(time.Second, cancel).Stop()
	_, _ = io.Copy(io.Discard, resp.Body)
	return reply, d.finish(&reply)
}

// read goes by what the body is, since a server may ignore a request for a stream, or stream unasked.
func (c *Client) read(body *bufio.Reader) (Reply, error) {
	if isStream(body) {
		return c.dialect.parseStream(events(io.LimitReader(body, maxStreamBytes)))
	}
	data, err := io.ReadAll(io.LimitReader(body, maxReplyBytes+1))
	switch {
	case err != nil:
		return Reply{}, fmt.Errorf("the reply was cut off: %w", err)
	case len(data) > maxReplyBytes:
		return Reply{}, fmt.Errorf("the reply is longer than %d MiB", maxReplyBytes>>20)
	}
	return c.dialect.parse(data)
}

// explain turns a fault into an error that is short and free of the key.
func (c *Client) explain(f *fault) error {
	text := redact.WithoutProviderKeys(c.redactor.String(f.text))
	if key := c.key(); key != "" && len(key) < redact.MinLength {
		text = strings.ReplaceAll(text, key, redact.Mark)
	}
	text = strings.Join(strings.Fields(text), " ")
	if len(text) > 600 {
		text = text[:600] + "..."
	}
	if f.status != 0 {
		text = fmt.Sprintf("status %d: %s", f.status, text)
	}
	if f.retryAfter > 0 {
		text += fmt.Sprintf(" (asked to wait %v)", f.retryAfter.Round(time.Millisecond))
	}
	text = fmt.Sprintf("%s at %s%s: %s", c.config.Model, c.endpoint.Host, redact.WithoutGenerated(c.endpoint.Path), strings.ToValidUTF8(text, ""))
	if f.kind != nil {
		return fmt.Errorf("%w: %s", f.kind, text)
	}
	return errors.New(text)
}

// Model returns the name that the client asks for.
func (c *Client) Model() string { return c.config.Model }
