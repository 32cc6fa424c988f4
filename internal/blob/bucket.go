package blob

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"golang.org/x/sync/errgroup"
)

const (
	// uploadPartSize is what an Upload holds in memory; 10,000 such parts make the largest object.
	uploadPartSize = 16 << 20
	checkTimeout   = 30 * time.Second
)

type bucket struct {
	client *minio.Client
	name   string
	prefix string // Empty, or ends in a slash.
}

func openBucket(location string) (Store, error) {
	name, prefix, _ := strings.Cut(strings.TrimPrefix(location, "s3://"), "/")
	if err := s3utils.CheckValidBucketName(name); err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		if err := checkKey(prefix); err != nil {
			return nil, fmt.Errorf("%s: %w", location, err)
		}
		prefix += "/"
	}
	address := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com")
	endpoint, err := url.Parse(address)
	if err != nil || endpoint.Host == "" || strings.Trim(endpoint.Path, "/") != "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, errors.New("AWS_ENDPOINT_URL must have the form https://host:port or http://host:port")
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds:      credentials.NewChainCredentials(providers()),
		Secure:     endpoint.Scheme == "https",
		Region:     cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		MaxRetries: 3, // Callers decide how long to wait for a store that is down.
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	return &bucket{client, name, prefix}, nil
}

func providers() []credentials.Provider {
	list := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	if role, _ := strconv.ParseBool(os.Getenv("REPRISE_S3_INSTANCE_ROLE")); role {
		list = append(list, &credentials.IAM{})
	}
	return list
}

// explain names the object and sorts a failure into this package's kinds.
func (b *bucket) explain(key string, err error) error {
	if err == nil {
		return nil
	}
	var answer minio.ErrorResponse
	var transport *url.Error
	var certificate *tls.CertificateVerificationError
	errors.As(err, &answer)
	server := b.client.EndpointURL().Host
	switch status := answer.StatusCode; {
	case errors.Is(err, context.Canceled), errors.As(err, &certificate):
	case answer.Code == minio.NoSuchBucket:
		err = fmt.Errorf("there is no bucket %q at %s: create it first", b.name, server)
	case answer.Code == minio.NoSuchKey:
		err = fs.ErrNotExist
	case status == http.StatusPreconditionFailed:
		err = fs.ErrExist
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		err = fmt.Errorf("%s refused the credentials (%s); check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "+
			"or set REPRISE_S3_INSTANCE_ROLE=1 to use the host's role: %w", server, answer.Code, fs.ErrPermission)
	case status == http.StatusNotImplemented:
	case status >= 500, status == http.StatusTooManyRequests, status == http.StatusConflict,
		status == http.StatusRequestTimeout, answer.Code == "RequestTimeout":
		err = fmt.Errorf("%w: %s answered %d: %v", ErrUnavailable, server, status, err)
	case errors.As(err, &transport), errors.Is(err, context.DeadlineExceeded), brokenRead(err):
		err = fmt.Errorf("%w: cannot reach %s: %w", ErrUnavailable, server, err)
	}
	return fmt.Errorf("s3://%s/%s%s: %w", b.name, b.prefix, key, err)
}

func brokenRead(err error) bool {
	var network interface{ Temporary() bool }
	var local *fs.PathError
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, &network) && !errors.As(err, &local)
}

type object struct {
	*minio.Object
	bucket *bucket
	key    string
}

func (o object) Read(p []byte) (int, error) {
	n, err := o.Object.Read(p)
	if err == io.EOF {
		return n, err
	}
	if minio.ToErrorResponse(err).StatusCode == http.StatusPreconditionFailed {
		err = fmt.Errorf("%w: the object was replaced while it was read", ErrUnavailable)
	}
	return n, o.bucket.explain(o.key, err)
}

func (b *bucket) Get(ctx context.Context, key string) (io.ReadSeekCloser, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	opened, err := b.client.GetObject(ctx, b.name, b.prefix+key, minio.GetObjectOptions{})
	if err != nil {
		return nil, b.explain(key, err)
	}
	if _, err := opened.Stat(); err != nil {
		_ = opened.Close()
		return nil, b.explain(key, err)
	}
	return object{opened, b, key}, nil
}

func (b *bucket) ReadFile(ctx context.Context, key string) ([]byte, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	body, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.prefix+key, minio.GetObjectOptions{})
	if err != nil {
		return nil, b.explain(key, err)
	}
	defer func() { _ = body.Close() }()
	data, err := io.ReadAll(body)
	return data, b.explain(key, err)
}

func (b *bucket) Exists(ctx context.Context, key string) (bool, error) {
	if err := checkKey(key); err != nil {
		return false, err
	}
	_, err := b.client.StatObject(ctx, b.name, b.prefix+key, minio.StatObjectOptions{})
	if err = b.explain(key, err); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (b *bucket) Create(ctx context.Context, key string, data []byte) error {
	options := minio.PutObjectOptions{DisableMultipart: true}
	options.SetMatchETagExcept("*")
	return b.put(ctx, key, bytes.NewReader(data), int64(len(data)), options)
}

func (b *bucket) Put(ctx context.Context, key string, data []byte) error {
	return b.Upload(ctx, key, bytes.NewReader(data), int64(len(data)))
}

func (b *bucket) Upload(ctx context.Context, key string, r io.Reader, size int64) error {
	return b.put(ctx, key, r, size, minio.PutObjectOptions{PartSize: uploadPartSize})
}

func (b *bucket) put(ctx context.Context, key string, r io.Reader, size int64, options minio.PutObjectOptions) error {
	if err := checkKey(key); err != nil {
		return err
	}
	options.SendContentMd5 = true
	options.DisableContentSha256 = true
	_, err := b.client.PutObject(ctx, b.name, b.prefix+key, r, size, options)
	return b.explain(key, err)
}

func (b *bucket) List(ctx context.Context, prefix string) ([]Entry, error) {
	var entries []Entry
	for info := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + prefix, Recursive: true}) {
		if info.Err != nil {
			return nil, b.explain(prefix, info.Err)
		}
		key := strings.TrimPrefix(info.Key, b.prefix)
		if !strings.HasSuffix(info.Key, "/") && !strings.HasPrefix(key, tempDir+"/") {
			entries = append(entries, Entry{key, info.Size, info.LastModified})
		}
	}
	// A cancelled listing just ends.
	if err := ctx.Err(); err != nil {
		return nil, b.explain(prefix, err)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries, nil
}

func (b *bucket) Delete(ctx context.Context, keys ...string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, key := range keys {
		group.Go(func() error {
			if err := checkKey(key); err != nil {
				return err
			}
			err := b.explain(key, b.client.RemoveObject(ctx, b.name, b.prefix+key, minio.RemoveObjectOptions{}))
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		})
	}
	return group.Wait()
}

func (b *bucket) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	// Some servers create a bucket on its first write, which would hide a misspelt name.
	for info := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + tempDir + "/"}) {
		if info.Err != nil {
			return b.explain("", info.Err)
		}
	}
	if err := probe(ctx, b); err != nil {
		return fmt.Errorf("bucket %s at %s cannot be used: %w", b.name, b.client.EndpointURL().Host, err)
	}
	return nil
}
