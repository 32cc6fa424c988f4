package blob

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	// fetchTimeout bounds one attempt to get credentials from a program or a server.
	fetchTimeout = time.Minute
	// reloadInterval is the least time between two readings of the AWS configuration.
	reloadInterval = time.Second
	// staticGrace is how long credentials in environment variables may be refused before that is final.
	staticGrace = time.Minute
)

// loadConfig reads the AWS SDK's environment variables and files.
func loadConfig(ctx context.Context) (aws.Config, error) {
	role, _ := strconv.ParseBool(os.Getenv("REPRISE_S3_INSTANCE_ROLE"))
	options := []func(*config.LoadOptions) error{config.WithDefaultRegion(defaultRegion)}
	if !role {
		options = append(options, config.WithEC2IMDSClientEnableState(imds.ClientDisabled))
	}
	loaded, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return loaded, fmt.Errorf("the AWS configuration: %w", err)
	}
	// The instance's role ends the SDK's chain, so nothing else is configured.
	if !role && aws.IsCredentialsProvider(loaded.Credentials, (*ec2rolecreds.Provider)(nil)) {
		loaded.Credentials = nil
	}
	return loaded, nil
}

// chain gives minio-go the credentials of the AWS SDK's chain. The SDK renews those whose expiry it
// knows. A file of keys says nothing of theirs, so the chain is loaded again when a server refuses them.
type chain struct {
	mu sync.Mutex
	// provider is nil if no credentials are configured. Requests are then anonymous.
	provider aws.CredentialsProvider
	loadedAt time.Time
	// failure is that of the last fetch since loadedAt, so that many requests do not each repeat it.
	failure error
	// fromEnv says that the credentials cannot change while this process lives.
	fromEnv bool
	// refusedAt is when servers began to refuse the credentials, and zero while they accept them.
	refusedAt time.Time
}

// fetchError is a configured provider's failure to give credentials.
type fetchError struct{ error }

func (c *chain) Retrieve() (credentials.Value, error) { return c.RetrieveWithCredContext(nil) }

// IsExpired leaves the caching to the SDK.
func (c *chain) IsExpired() bool { return true }

func (c *chain) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure != nil {
		return credentials.Value{}, c.failure
	}
	if c.provider == nil {
		return credentials.Value{SignerType: credentials.SignatureAnonymous}, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	got, err := c.provider.Retrieve(ctx)
	if err != nil {
		c.failure = fetchError{hideOutput(err)}
		return credentials.Value{}, c.failure
	}
	c.fromEnv = got.Source == config.CredentialsSourceName
	return credentials.Value{
		AccessKeyID: got.AccessKeyID, SecretAccessKey: got.SecretAccessKey, SessionToken: got.SessionToken, SignerType: credentials.SignatureV4,
	}, nil
}

// hideOutput drops the message for a credential_process whose output is not JSON, which may quote its keys.
func hideOutput(err error) error {
	if errors.As(err, new(*json.SyntaxError)) || errors.As(err, new(*json.UnmarshalTypeError)) {
		return errors.New("the provider's answer is not the JSON of credentials")
	}
	return err
}

// reload makes the next request use what the configuration says now. A file that is being rewritten
// may be unreadable or empty, and then the provider stays.
func (c *chain) reload(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.loadedAt) < reloadInterval {
		return
	}
	if loaded, err := loadConfig(ctx); err == nil && loaded.Credentials != nil {
		c.provider = loaded.Credentials
	}
	c.loadedAt, c.failure = time.Now(), nil
}

// note keeps track of whether the credentials are accepted, and reports whether they yet may be.
func (c *chain) note(refused bool) (mayPass bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !refused {
		c.refusedAt = time.Time{}
	} else if c.refusedAt.IsZero() {
		c.refusedAt = time.Now()
	}
	return !refused || !c.fromEnv || time.Since(c.refusedAt) < staticGrace
}
