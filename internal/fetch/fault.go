// Package fetch waits out the passing faults of the HTTP servers that images and datasets come from.
package fetch

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var (
	// ErrUnavailable marks an outage that has outlasted the wait. The same call may succeed later.
	ErrUnavailable = errors.New("the server is unavailable")
	// ErrUnreachable marks a server that has never answered this process, and so was not waited for:
	// its name may be wrong, or there may be no network.
	ErrUnreachable = errors.New("the server cannot be reached")

	// errDoubtful marks a fault that is as likely to last as to pass, and errStalled a server that has fallen silent.
	errDoubtful = errors.New("a fault that may last")
	errStalled  = errors.New("it has sent nothing")
)

// fault is an error that also matches its kind, which is one of the errors above.
type fault struct {
	error
	kind error
}

func (f fault) Unwrap() []error { return []error{f.error, f.kind} }

// Transient marks an error that Retry waits out.
func Transient(err error) error { return fault{err, ErrUnavailable} }

// Unreachable marks an error that may as well come of a wrong name as of an outage. Retry does not wait for it.
func Unreachable(err error) error { return fault{err, ErrUnreachable} }

// Doubtful marks an error after which Retry tries a few times more, and which is final if it persists.
func Doubtful(err error) error { return fault{err, errDoubtful} }

// busyError is an answer that asks the client to come back, after pause if that is not zero.
type busyError struct {
	text  string
	pause time.Duration
}

func (e busyError) Error() string { return e.text }

func isBusy(status int) bool {
	const clientClosedRequest = 499 // From nginx.
	switch status {
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests, clientClosedRequest:
		return true
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported, http.StatusNetworkAuthenticationRequired:
		return false
	}
	return status >= 500
}

// busyFault quotes the start of a response whose status isBusy.
func busyFault(host string, response *http.Response) error {
	text := fmt.Sprintf("%s answered %s", host, response.Status)
	start, _ := io.ReadAll(io.LimitReader(response.Body, 300)) // The status says enough.
	if words := strings.Fields(string(start)); len(words) > 0 && start[0] != '<' {
		text += fmt.Sprintf(" (%#q)", strings.Join(words, " "))
	}
	return Transient(busyError{text, retryAfter(response.Header.Get("Retry-After"))})
}

// retryAfter reads a number of seconds or a date. It returns zero for anything else.
func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(header); err == nil {
		return max(0, time.Until(date))
	}
	return 0
}

// connectionFault sorts the error of a request that got no answer. answered says that its host has
// answered before.
func connectionFault(err error, answered bool, state *attempt) error {
	operation, _ := errors.AsType[*net.OpError](err)
	lookup, _ := errors.AsType[*net.DNSError](err)
	switch {
	case isBadCertificate(err), errors.As(err, new(tls.RecordHeaderError)):
		return err
	case answered, state.answered.Load() && (lookup == nil || !lookup.IsNotFound): // A server has sent us to this one.
		return Transient(err)
	case lookup != nil, errors.Is(err, syscall.ENETUNREACH):
		return fault{err, ErrUnreachable}
	case state.expected.Load():
		return Transient(err)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), operation != nil && (operation.Op == "read" || operation.Op == "write"):
		return Doubtful(fault{err, ErrUnreachable}) // A firewall hangs up just as a server that is restarting does.
	}
	return fault{err, ErrUnreachable}
}

func isBadCertificate(err error) bool { return errors.As(err, new(*tls.CertificateVerificationError)) }
