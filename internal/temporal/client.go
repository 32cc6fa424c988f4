// Package temporal connects to a Temporal server. The server that runs inside reprise is
// launch's own, so that only programs that start it have to link it.
package temporal

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/docker/go-connections/tlsconfig"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/reprise/reprise/internal/secret"
)

// DefaultNamespace is the namespace that a development server and the embedded one start with.
const DefaultNamespace = "default"

const (
	dialTimeout = 15 * time.Second
	// starting is in the answer of a server that listens and is not yet ready. Its status is also that of a wrong address.
	starting = "not healthy yet"
)

// Server says how to reach a Temporal server. It names credentials, and holds none.
type Server struct {
	Address   string `json:"address,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// TLS is implied by any of the files, and by an API key.
	TLS      bool   `json:"tls,omitempty"`
	CAFile   string `json:"ca_file,omitempty"`
	CertFile string `json:"cert_file,omitempty"`
	KeyFile  string `json:"key_file,omitempty"`
	// APIKeyEnv names the variable that holds an API key.
	APIKeyEnv string `json:"api_key_env,omitempty"`
}

// Public returns the server without its credentials and this host's files.
func (s Server) Public() Server {
	return Server{Address: s.Address, Namespace: s.Namespace, TLS: s.secure()}
}

func (s Server) secure() bool {
	return s.TLS || s.CAFile != "" || s.CertFile != "" || s.KeyFile != "" || s.APIKeyEnv != ""
}

// Dial connects to the server and checks that the namespace is there.
func (s Server) Dial(ctx context.Context, logger *slog.Logger) (client.Client, error) {
	config, err := s.tlsConfig()
	if err != nil {
		return nil, err
	}
	options := client.Options{
		HostPort:                s.Address,
		Namespace:               cmp.Or(s.Namespace, DefaultNamespace),
		Logger:                  demoted{logger},
		ConnectionOptions:       client.ConnectionOptions{TLS: config, GetSystemInfoTimeout: dialTimeout},
		WorkerHeartbeatInterval: -1,
	}
	if s.APIKeyEnv != "" {
		if key, err := secret.Lookup(s.APIKeyEnv); err != nil {
			return nil, fmt.Errorf("reading Temporal's API key: %w", err)
		} else if key == "" {
			return nil, fmt.Errorf("the variable %s, which should hold Temporal's API key, is not set", s.APIKeyEnv)
		}
		options.Credentials = client.NewAPIKeyDynamicCredentials(func(context.Context) (string, error) { return secret.Lookup(s.APIKeyEnv) })
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	c, err := backoff.Retry(ctx, func() (client.Client, error) {
		c, err := client.DialContext(ctx, options)
		if err != nil && !strings.Contains(err.Error(), starting) {
			return nil, backoff.Permanent(err)
		}
		return c, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(20*time.Millisecond)))
	if err != nil {
		return nil, fmt.Errorf("cannot reach Temporal at %s: %w", s.Address, err)
	}
	request := &workflowservice.DescribeNamespaceRequest{Namespace: options.Namespace}
	if _, err := c.WorkflowService().DescribeNamespace(ctx, request); err != nil {
		c.Close()
		return nil, fmt.Errorf("cannot use namespace %q of Temporal at %s: %w", options.Namespace, s.Address, err)
	}
	return c, nil
}

func (s Server) tlsConfig() (*tls.Config, error) {
	if !s.secure() {
		return nil, nil
	}
	if (s.CertFile == "") != (s.KeyFile == "") {
		return nil, errors.New("a client certificate for Temporal needs both --temporal-cert and --temporal-key")
	}
	config, err := tlsconfig.Client(tlsconfig.Options{CAFile: s.CAFile, CertFile: s.CertFile, KeyFile: s.KeyFile, ExclusiveRootPools: true})
	if err != nil {
		return nil, fmt.Errorf("reading the certificates for Temporal: %w", err)
	}
	return config, nil
}

// demoted turns the SDK's messages into debug ones. It logs every retry and cancellation as an
// error, and whatever matters reaches the user as the outcome of a call.
type demoted struct{ log *slog.Logger }

func (demoted) Debug(string, ...any)                 {}
func (d demoted) Info(message string, pairs ...any)  { d.log.Debug(message, pairs...) }
func (d demoted) Warn(message string, pairs ...any)  { d.log.Debug(message, pairs...) }
func (d demoted) Error(message string, pairs ...any) { d.log.Debug(message, pairs...) }
