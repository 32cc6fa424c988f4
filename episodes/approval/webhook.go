package approval

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/reprise/reprise/internal/secret"
)

const (
	defaultKeyVariable = "REPRISE_APPROVAL_KEY"
	keyPrefix          = "whsec_"
	minKey             = 24
	deliveries         = 5
)

// Options are a run's choices about approvals. They hold no key, so they are safe to store.
type Options struct {
	// Webhook is the URL that is told of each request, if any, and KeyEnv names the variable with its key.
	Webhook, KeyEnv string
	Timeout         time.Duration
}

// Wait is how long an action waits.
func (o Options) Wait() time.Duration { return min(cmp.Or(o.Timeout, MaxWait), MaxWait) }

// KeyVariable names the variable that holds the webhook's key. It is empty without a webhook.
func (o Options) KeyVariable() string {
	if o.Webhook == "" {
		return ""
	}
	return cmp.Or(o.KeyEnv, defaultKeyVariable)
}

// Key reads the webhook's key from its variable or its file. It is nil without a webhook.
func (o Options) Key() ([]byte, error) {
	name := o.KeyVariable()
	if name == "" {
		return nil, nil
	}
	value, err := secret.Lookup(name)
	if err != nil {
		return nil, fmt.Errorf("--approval-webhook: %w", err)
	}
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(value, keyPrefix))
	if err != nil || len(key) < minKey {
		return nil, fmt.Errorf("--approval-webhook: the variable %s must hold the signing key, %d bytes or more in base64, such as %s$(openssl rand -base64 32)",
			name, minKey, keyPrefix)
	}
	return key, nil
}

var client = &http.Client{
	Timeout:       15 * time.Second,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Announce sends a request to the webhook, if there is one, and tries again after a transient error.
func (o Options) Announce(ctx context.Context, r Request) error {
	key, err := o.Key()
	if key == nil {
		return err
	}
	body, err := json.Marshal(map[string]any{"type": "approval.requested", "timestamp": r.AskedAt, "data": r})
	if err != nil {
		return err
	}
	pauses := backoff.NewExponentialBackOff()
	pauses.Multiplier = 3
	_, err = backoff.Retry(ctx, func() (any, error) { return nil, o.deliver(ctx, key, r.ID, body) },
		backoff.WithBackOff(pauses), backoff.WithMaxTries(deliveries))
	return err
}

// deliver posts one signed request. An error that another try would not mend is backoff.Permanent.
// Each *url.Error is unwrapped, which keeps a token in the webhook's address out of logs.
func (o Options) deliver(ctx context.Context, key []byte, id string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, o.Webhook, bytes.NewReader(body))
	if err != nil {
		return backoff.Permanent(errors.Unwrap(err))
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Webhook-Id", id)
	request.Header.Set("Webhook-Timestamp", timestamp)
	request.Header.Set("Webhook-Signature", sign(key, id, timestamp, body))
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err)
	}
	_ = response.Body.Close()
	switch status := response.StatusCode; {
	case status/100 == 2:
		return nil
	case status/100 == 3:
		return backoff.Permanent(fmt.Errorf("it answered %d, and redirects are not followed", status))
	case status >= 500, status == http.StatusTooManyRequests:
		return fmt.Errorf("it answered %d", status)
	}
	return backoff.Permanent(fmt.Errorf("it answered %d", response.StatusCode))
}

func sign(key []byte, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}
