package models

import (
	"bytes"
	"context"
	"net/http"
)

// keys returns the keys that the client may have sent, which end with the present one.
func (c *Client) keys() []string {
	keys := []string{c.config.Key}
	if file := c.config.KeyFile; file != nil {
		keys = append(keys, file.Values()...)
	}
	return keys
}

func (c *Client) key() string {
	keys := c.keys()
	return keys[len(keys)-1]
}

// post sends a request with the present key. A refusal stops the run, so a request that was on its
// way while the key was rotated is sent once more.
func (c *Client) post(ctx context.Context, body []byte) (*http.Response, error) {
	key := c.key()
	resp, err := c.postWith(ctx, key, body)
	if err != nil || resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden || c.key() == key {
		return resp, err
	}
	_ = resp.Body.Close()
	return c.postWith(ctx, c.key(), body)
}

func (c *Client) postWith(ctx context.Context, key string, body []byte) (*http.Response, error) {
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, c.endpoint.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	post.Header = c.header.Clone()
	if key != "" && c.config.API == Anthropic {
		post.Header.Set("X-Api-Key", key)
	} else if key != "" {
		post.Header.Set("Authorization", "Bearer "+key)
	}
	return c.http.Do(post)
}
