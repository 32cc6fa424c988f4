package blob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	amazon = "https://s3.amazonaws.com"
	// defaultRegion is for the servers that hand out credentials. A bucket's own region is looked up.
	defaultRegion = "us-east-1"
	// maxIdleConnections is above the number of requests that a flush has under way.
	maxIdleConnections = 256
	// stallTimeout is how long a connection may carry nothing before its request fails.
	stallTimeout = 90 * time.Second
)

// server is the S3 server that the AWS configuration names. All buckets of a process share its
// connections and its credentials, since a role or a credential_process is costly to ask.
type server struct {
	client      *minio.Client
	credentials *chain
	// checked has the names of the buckets that have passed a Check.
	checked sync.Map
	// answered says that the server has been reached.
	answered atomic.Bool
}

// servers maps the environment variables that select a configuration to its *server.
var servers sync.Map

func sharedServer(ctx context.Context) (*server, error) {
	key := strings.Join(slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return !strings.HasPrefix(setting, "AWS_") && !strings.HasPrefix(setting, "REPRISE_S3_")
	}), "\x00")
	known, ok := servers.Load(key)
	if !ok {
		made, err := newServer(ctx)
		if err != nil {
			return nil, err
		}
		known, _ = servers.LoadOrStore(key, made)
	}
	return known.(*server), nil
}

func newServer(ctx context.Context) (*server, error) {
	loaded, err := loadConfig(ctx)
	if err != nil {
		return nil, err
	}
	endpoint, err := url.Parse(s3Endpoint(ctx, loaded))
	if err != nil || endpoint.Host == "" || strings.Trim(endpoint.Path, "/") != "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, errors.New("AWS_ENDPOINT_URL, or the profile's endpoint_url, must have the form https://host:port or http://host:port")
	}
	secure := endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	if client, ok := loaded.HTTPClient.(*awshttp.BuildableClient); ok { // It has the authorities of AWS_CA_BUNDLE.
		transport.TLSClientConfig = client.GetTransport().TLSClientConfig.Clone()
	}
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = maxIdleConnections, maxIdleConnections
	dial := transport.DialContext
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return deadlineConn{conn}, nil
	}
	s := &server{credentials: &chain{provider: loaded.Credentials}}
	s.client, err = minio.New(endpoint.Host, &minio.Options{
		Creds: credentials.New(s.credentials), Secure: secure, Region: bucketRegion(loaded, endpoint), Transport: gatewayFilter{transport},
		MaxRetries: 3, // Callers decide how long to wait for a store that is down.
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", endpoint.Host, err)
	}
	return s, nil
}

// s3Endpoint follows the SDK's order: the environment before the profile, and in each S3's own before the general one.
func s3Endpoint(ctx context.Context, loaded aws.Config) string {
	if ignore, _, _ := config.GetIgnoreConfiguredEndpoints(ctx, loaded.ConfigSources); ignore {
		return amazon
	}
	var own, general [2]string
	for _, source := range loaded.ConfigSources {
		switch source := source.(type) {
		case config.EnvConfig:
			own[0], _, _ = source.GetServiceBaseEndpoint(ctx, "S3")
			general[0] = source.BaseEndpoint
		case config.SharedConfig:
			own[1], _, _ = source.GetServiceBaseEndpoint(ctx, "S3")
			general[1] = source.BaseEndpoint
		}
	}
	return cmp.Or(own[0], general[0], own[1], general[1], amazon)
}

// bucketRegion is empty where the bucket is to be asked for its own. At Amazon a profile's region is
// only the user's usual one, and a request that is signed for another than the bucket's is refused.
func bucketRegion(loaded aws.Config, endpoint *url.URL) string {
	if endpoint.String() != amazon && loaded.Region != defaultRegion {
		return loaded.Region
	}
	return cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
}

// deadlineConn fails once nothing has moved in either direction for stallTimeout.
type deadlineConn struct{ net.Conn }

func (c deadlineConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Read(p)
}

func (c deadlineConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Write(p)
}
