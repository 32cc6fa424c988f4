package models

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/reprise/reprise/internal/redact"
)

const (
	maxReplyBytes = 64 << 20
	maxErrorBytes = 64 << 10
)

// Client asks one model. It is safe for concurrent use.
type Client struct {
	// told holds the statuses of the faults that the user has been warned of.
	told sync.Map

	config   Config
	dialect  dialect
	endpoint *url.URL
	header   http.Header
	http     *http.Client
	redactor *redact.Redactor
	slots    chan struct{}
	optional optionalFields
}

// dialect is what differs between the APIs.
type dialect interface {
	// fields returns the body of a request.
	fields(req *Request) map[string]any
	parse(body []byte) (Reply, error)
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
	if config.Extra["stream"] == true {
		return nil, errors.New("extra request fields: replies cannot be streamed")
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
	c.redactor, _ = redact.New([]string{config.Key}, nil) // Only a pattern can be malformed.
	if config.API == Anthropic {
		c.dialect, c.endpoint = newAnthropic(&c.config, base, c.header)
	} else {
		c.dialect, c.endpoint = newOpenAI(&c.config, base, c.header)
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

// Complete returns the model's next message. It retries every fault but ErrRefused, ErrContextLimit,
// ErrMaxTokens and a redirect. Its errors never hold the key.
func (c *Client) Complete(ctx context.Context, req Request) (Reply, error) {
	began := time.Now()
	req.Messages = withLatestImages(req.Messages, maxImages)
	trial := c.optional.begin(c.dialect.fields(&req))
	pauses := newRetryPauses(c.config.RetryTime)
	reply, err := backoff.Retry(ctx, func() (Reply, error) {
		reply, took, failure := c.send(ctx, &req, trial.fields)
		for failure != nil && !failure.final() && trial.adapt(failure) {
			reply, took, failure = c.send(ctx, &req, trial.fields)
		}
		if failure != nil && failure.refusesImages() && hasImages(req.Messages) {
			if _, told := c.told.LoadOrStore("images", true); !told {
				slog.Warn(fmt.Sprintf("going on without the images that tools gave: %v", c.explain(failure)))
			}
			req.Messages = withLatestImages(req.Messages, 0)
			trial.fields["messages"] = c.dialect.fields(&req)["messages"]
			reply, took, failure = c.send(ctx, &req, trial.fields)
		}
		if failure == nil {
			trial.succeeded()
			reply.Retries, reply.Waited = pauses.retries, time.Since(began)-took
			return reply, nil
		}
		pauses.failed(failure, took)
		return Reply{}, c.explain(failure)
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, _ time.Duration) {
		if _, told := c.told.LoadOrStore(pauses.last.status, true); !told {
			slog.Warn(fmt.Sprintf("retrying for up to %v: %v", c.config.RetryTime, err))
		}
	}))
	switch {
	case err == nil:
		return reply, nil
	case ctx.Err() != nil:
		return Reply{}, ctx.Err()
	case pauses.last.final():
		return Reply{}, err
	}
	return Reply{}, fmt.Errorf("%v (gave up after %d retries)", err, pauses.retries)
}

func (c *Client) encode(fields map[string]any) ([]byte, error) {
	if len(c.config.Extra) > 0 {
		fields = maps.Clone(fields)
		maps.Copy(fields, c.config.Extra)
		maps.DeleteFunc(fields, func(_ string, value any) bool { return value == nil })
	}
	return json.Marshal(fields)
}

// send makes one request as soon as a slot is free, and says how long it took from then.
func (c *Client) send(ctx context.Context, req *Request, fields map[string]any) (Reply, time.Duration, *fault) {
	body, err := c.encode(fields)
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
	reply, failure := c.exchange(ctx, req, body)
	if failure != nil && failure.status == 0 && ctx.Err() != nil {
		failure.text = fmt.Sprintf("no reply within %v", c.config.RequestTimeout)
	}
	return reply, time.Since(start), failure
}

func (c *Client) exchange(ctx context.Context, req *Request, body []byte) (Reply, *fault) {
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, c.endpoint.String(), bytes.NewReader(body))
	if err != nil {
		return Reply{}, &fault{text: err.Error()}
	}
	post.Header = c.header
	resp, err := c.http.Do(post)
	if err != nil {
		// The outer error only repeats the address.
		return Reply{}, &fault{text: cmp.Or(errors.Unwrap(err), err).Error()}
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode/100 != 2 {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes))
		return Reply{}, c.newFault(req, resp, text)
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes+1))
	if err != nil {
		return Reply{}, &fault{text: "the reply was cut off: " + err.Error()}
	}
	if len(data) > maxReplyBytes {
		return Reply{}, &fault{text: fmt.Sprintf("the reply is longer than %d MiB", maxReplyBytes>>20)}
	}
	reply, err := c.dialect.parse(data)
	switch {
	case errors.Is(err, errNoMessage): // Some gateways report an error with status 200.
		return Reply{}, c.newFault(req, resp, data[:min(len(data), maxErrorBytes)])
	case errors.Is(err, ErrContextLimit):
		return Reply{}, &fault{kind: ErrContextLimit, text: "it filled before the reply ended"}
	case err != nil:
		return Reply{}, &fault{text: "the reply is malformed: " + err.Error()}
	}
	reply.Role = "assistant"
	return reply, nil
}

// explain turns a fault into an error that is short and free of the key.
func (c *Client) explain(f *fault) error {
	text := redact.WithoutProviderKeys(c.redactor.String(f.text))
	if key := c.config.Key; key != "" && len(key) < redact.MinLength {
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
