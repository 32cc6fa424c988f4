package blob

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"golang.org/x/sync/errgroup"
)

const (
	// uploadPartSize is what an Upload holds in memory; 10,000 such parts make the largest object.
	uploadPartSize = 16 << 20
	checkTimeout   = 30 * time.Second
	// A Delete has deleteWidth requests under way, each for at most maxDeleteKeys, which is S3's limit.
	deleteWidth   = 8
	maxDeleteKeys = 1000
)

type bucket struct {
	*server
	name   string
	prefix string // Empty, or ends in a slash.
	// checking says that a refusal of the credentials is final, although they have worked before.
	checking bool
}

func openBucket(ctx context.Context, location string) (Store, error) {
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
	server, err := sharedServer(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	return &bucket{server: server, name: name, prefix: prefix}, nil
}

type object struct {
	*minio.Object
	bucket *bucket
	key    string
}

func (o object) Read(p []byte) (int, error) {
	n, err := o.Object.Read(p)
	if err == nil || err == io.EOF {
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
	var opened *minio.Object
	err := b.request(ctx, key, func() (err error) {
		if opened, err = b.client.GetObject(ctx, b.name, b.prefix+key, minio.GetObjectOptions{}); err != nil {
			return err
		}
		if _, err = opened.Stat(); err != nil {
			_ = opened.Close()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return object{opened, b, key}, nil
}

func (b *bucket) ReadFile(ctx context.Context, key string) (data []byte, err error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	err = b.request(ctx, key, func() error {
		body, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.prefix+key, minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		data, err = io.ReadAll(body)
		return err
	})
	return data, err
}

func (b *bucket) Exists(ctx context.Context, key string) (bool, error) {
	if err := checkKey(key); err != nil {
		return false, err
	}
	err := b.request(ctx, key, func() error {
		_, err := b.client.StatObject(ctx, b.name, b.prefix+key, minio.StatObjectOptions{})
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (b *bucket) Create(ctx context.Context, key string, data []byte) error {
	options := minio.PutObjectOptions{DisableMultipart: true}
	options.SetMatchETagExcept("*")
	return b.request(ctx, key, func() error { return b.put(ctx, key, bytes.NewReader(data), int64(len(data)), options) })
}

func (b *bucket) Put(ctx context.Context, key string, data []byte) error {
	return b.Upload(ctx, key, bytes.NewReader(data), int64(len(data)))
}

// Upload repeats its request only if r can be read again. Otherwise its caller's next try has the new credentials.
func (b *bucket) Upload(ctx context.Context, key string, r io.Reader, size int64) error {
	options := minio.PutObjectOptions{PartSize: uploadPartSize}
	if whole, ok := r.(io.ReaderAt); ok && size >= 0 {
		return b.request(ctx, key, func() error { return b.put(ctx, key, io.NewSectionReader(whole, 0, size), size, options) })
	}
	err := b.explain(key, b.put(ctx, key, r, size, options))
	if errors.Is(err, ErrCredentials) {
		b.credentials.reload(ctx)
	}
	return err
}

func (b *bucket) put(ctx context.Context, key string, r io.Reader, size int64, options minio.PutObjectOptions) error {
	if err := checkKey(key); err != nil {
		return err
	}
	options.SendContentMd5 = true
	options.DisableContentSha256 = true
	_, err := b.client.PutObject(ctx, b.name, b.prefix+key, r, size, options)
	return err
}

func (b *bucket) List(ctx context.Context, prefix string) (entries []Entry, err error) {
	err = b.request(ctx, prefix, func() error {
		entries = nil
		for info := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix + prefix, Recursive: true}) {
			if info.Err != nil {
				return info.Err
			}
			key := strings.TrimPrefix(info.Key, b.prefix)
			if !strings.HasSuffix(info.Key, "/") && !strings.HasPrefix(key, tempDir+"/") {
				entries = append(entries, Entry{key, info.Size, info.LastModified})
			}
		}
		return ctx.Err() // A cancelled listing just ends.
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries, nil
}

func (b *bucket) Delete(ctx context.Context, keys ...string) error {
	for _, key := range keys {
		if err := checkKey(key); err != nil {
			return err
		}
	}
	size := 1
	if len(keys) > deleteWidth {
		size = min(len(keys)/deleteWidth+1, maxDeleteKeys)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(deleteWidth)
	for some := range slices.Chunk(keys, size) {
		group.Go(func() error { return b.request(ctx, some[0], func() error { return b.remove(ctx, some) }) })
	}
	return group.Wait()
}

// remove deletes objects with one request.
func (b *bucket) remove(ctx context.Context, keys []string) error {
	ignoreMissing := func(err error) error {
		if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
			return nil
		}
		return err
	}
	if len(keys) == 1 {
		return ignoreMissing(b.client.RemoveObject(ctx, b.name, b.prefix+keys[0], minio.RemoveObjectOptions{}))
	}
	objects := make([]minio.ObjectInfo, len(keys))
	for i, key := range keys {
		objects[i].Key = b.prefix + key
	}
	results, err := b.client.RemoveObjectsWithIter(ctx, b.name, slices.Values(objects), minio.RemoveObjectsOptions{})
	if err != nil {
		return err
	}
	for result := range results {
		err = cmp.Or(err, ignoreMissing(result.Err))
	}
	return cmp.Or(err, ctx.Err())
}

func (b *bucket) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	checker := *b
	checker.checking = true
	// Some servers create a bucket on its first write, which would hide a misspelt name.
	if _, err := checker.List(ctx, tempDir+"/"); err != nil {
		return err
	}
	if err := probe(ctx, &checker); err != nil {
		return fmt.Errorf("bucket %s at %s cannot be used: %w", b.name, b.client.EndpointURL().Host, err)
	}
	b.checked.Store(b.name, true)
	return nil
}
