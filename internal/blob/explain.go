package blob

import (
	"context"
	"crypto/tls"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"

	"github.com/minio/minio-go/v7"
)

// explain names the object and sorts a failure into this package's kinds.
func (b *bucket) explain(key string, err error) error {
	answer, answered := errors.AsType[minio.ErrorResponse](err)
	if err == nil || answered {
		b.answered.Store(true)
	}
	if err == nil {
		b.credentials.note(false)
		return nil
	}
	server := b.client.EndpointURL().Host
	_, checked := b.checked.Load(b.name)
	switch status := answer.StatusCode; {
	case errors.As(err, new(fetchError)):
		err = b.refusal(fmt.Errorf("%w for %s: %v", ErrCredentials, server, err), true)
	case errors.Is(err, context.Canceled), errors.As(err, new(*tls.CertificateVerificationError)):
	case answer.Code == minio.NoSuchBucket:
		err = fmt.Errorf("there is no bucket %q at %s: create it first", b.name, server)
	case answer.Code == minio.NoSuchKey:
		err = fs.ErrNotExist
	case status == http.StatusPreconditionFailed:
		err = fs.ErrExist
	case isExpiry(answer):
		err = b.refusal(fmt.Errorf("%w: %s says that they have expired (%s); renew them", ErrCredentials, server, answer.Code), true)
	case status == http.StatusUnauthorized, status == http.StatusForbidden, answer.Code == minio.AccessDenied:
		// Keys that have worked, and no longer do, are being rotated.
		err = b.refusal(fmt.Errorf("%w: %s refused the credentials (%s); check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, "+
			"or set REPRISE_S3_INSTANCE_ROLE=1 to use the host's role", ErrCredentials, server, answer.Code), checked && !b.checking)
	case status == http.StatusNotImplemented:
	case status >= 500, status == http.StatusTooManyRequests, status == http.StatusConflict, status == http.StatusRequestTimeout,
		answer.Code == "RequestTimeout", answer.Code == "IncompleteBody", answer.Code == minio.InternalError, answer.Code == "SlowDown":
		err = fmt.Errorf("%w: %s answered %d: %v", ErrUnavailable, server, status, err)
	case errors.As(err, new(*url.Error)), errors.Is(err, context.DeadlineExceeded), brokenRead(err):
		err = fmt.Errorf("%w: cannot reach %s: %w", ErrUnavailable, server, err)
	}
	return fmt.Errorf("s3://%s/%s%s: %w", b.name, b.prefix, key, err)
}

// isExpiry reports whether an answer says that a token is too old. That to a HEAD has no body, and so no code of its own.
func isExpiry(answer minio.ErrorResponse) bool {
	switch answer.Code {
	case "ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired", "InvalidToken", "400 Bad Request":
		return true
	}
	return false
}

// refusal makes a fault of the credentials Temporary if it is of a kind that passes, and they can still be renewed.
func (b *bucket) refusal(err error, passes bool) error {
	if b.credentials.note(true) && passes {
		return temporary{err}
	}
	return err
}

// temporary is an error that matches ErrUnavailable without saying so.
type temporary struct{ error }

func (t temporary) Unwrap() []error { return []error{t.error, ErrUnavailable} }

// brokenRead reports whether an answer was cut off.
func brokenRead(err error) bool {
	var network interface{ Temporary() bool }
	if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
		return syntax.Msg == "unexpected EOF"
	}
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, &network) && !errors.As(err, new(*fs.PathError))
}
