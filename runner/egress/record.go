package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/runner/egress/downloads"
)

const (
	// heldBytes is how much of a response is received before any is passed on. One that is no larger is
	// served from the set, so that clients which fetch it at once all get the entry that was stored first.
	heldBytes = 4 << 20
	// holdTime ends that wait for a slow response, before its client gives up.
	holdTime = 3 * time.Second
	// storeTimeout limits the storing of a response that has been received.
	storeTimeout = time.Hour
)

var (
	// recordedStatuses are answers about the file itself, and not about the server's state or the client's rights.
	recordedStatuses = []int{200, 203, 204, 301, 302, 303, 307, 308, 404, 410}
	// partialHeaders ask for less than the whole file.
	partialHeaders = []string{"Range", "If-Range", "If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since"}
	// cdnCookie matches what CDNs, load balancers and GitHub set on every anonymous response. No download depends on it.
	cdnCookie = regexp.MustCompile(`^(__cf\w*|_cfuvid|AWS[AE]LB\w*|ARRAffinity\w*|GCLB|_octo|logged_in|_gh_sess)=`)
)

// recording is a download that is being fetched for the set.
type recording struct {
	*guest
	*download
	target  target
	request *http.Request
	// replaces, if set, is an entry that is of no use.
	replaces *downloads.Entry
}

// prepare makes an outbound request ask for the whole file, in the encoding that every client takes. It
// lasts for as long as the phase: a client may stop reading early, and a later one need the rest.
func (c *recording) prepare(out *http.Request) *http.Request {
	for _, name := range partialHeaders {
		out.Header.Del(name)
	}
	out.Header.Set("Accept-Encoding", "identity")
	return out.WithContext(context.WithValue(c.ctx, routeKey{}, out.Context().Value(routeKey{})))
}

// unfit returns the reason why a response cannot be recorded, or "".
func unfit(resp *http.Response) string {
	switch {
	case !slices.Contains(recordedStatuses, resp.StatusCode):
		return fmt.Sprint("the server answered ", resp.StatusCode)
	case slices.ContainsFunc(resp.Header.Values("Set-Cookie"), func(cookie string) bool { return !cdnCookie.MatchString(cookie) }):
		return "the response sets a cookie"
	case strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream"):
		return "the response is a stream of events"
	}
	return ""
}

// keep stores a response and passes it on. The guest gets its last bytes only once it is stored, since
// the sandbox may end as soon as it has them. After an error the guest's connection must be cut.
func (c *recording) keep(w http.ResponseWriter, resp *http.Response) error {
	if why := unfit(resp); why != "" {
		c.skip(why)
		return copyResponse(w, resp)
	}
	dropHopHeaders(resp.Header)
	for _, name := range []string{"Set-Cookie", "Date", "Age", "Expires", "Alt-Svc"} {
		resp.Header.Del(name)
	}
	draft, err := c.session.downloads.Set.NewDraft()
	if err != nil {
		return err
	}
	defer func() { _ = draft.Close() }()
	sent, err := c.receive(w, resp, draft)
	if err != nil {
		c.skip("the response was cut off")
		return err
	}
	entry, err := c.store(resp, draft)
	if err != nil {
		return err
	}
	if sent == 0 {
		return c.session.replay(w, c.request, entry)
	}
	_, err = io.Copy(w, draft.From(sent))
	return err
}

// receive reads the whole body into the draft. It passes on all but the latest piece of one that is large
// or slow, unless the guest wants only a part, and returns how much that was.
func (c *recording) receive(w http.ResponseWriter, resp *http.Response, draft *downloads.Draft) (sent int64, err error) {
	wantsAll := !slices.ContainsFunc(partialHeaders, func(name string) bool { return c.request.Header.Get(name) != "" })
	buffer := buffers.Get().(*[chunk]byte)
	defer buffers.Put(buffer)
	for began := time.Now(); ; {
		n, err := resp.Body.Read(buffer[:])
		if before := draft.Size(); n > 0 && before > sent && wantsAll && (sent > 0 || before > heldBytes || time.Since(began) > holdTime) {
			if sent == 0 {
				setHeader(w, resp.Header)
				w.WriteHeader(resp.StatusCode)
			}
			_, _ = io.Copy(flushing{w}, draft.From(sent)) // A guest that has gone does not end the recording.
			sent = before
		}
		if _, err := draft.Write(buffer[:n]); err != nil {
			return sent, err
		}
		if errors.Is(err, io.EOF) {
			return sent, nil
		} else if err != nil {
			return sent, err
		}
	}
}

// store returns the entry that the set then has for the request, which may be another recording's.
func (c *recording) store(resp *http.Response, body *downloads.Draft) (*downloads.Entry, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), storeTimeout)
	defer cancel()
	set, entry := c.session.downloads.Set, downloads.Entry{Accept: c.accept, Status: resp.StatusCode, Header: resp.Header.Clone()}
	if c.key.Method != http.MethodHead {
		entry.Header.Del("Content-Length")
	}
	first, err := set.Find(ctx, c.key)
	if first == nil && err == nil {
		first, err = set.Add(ctx, c.key, entry, body)
	}
	switch {
	case err != nil:
		return nil, err
	case first.Accept == c.accept && c.replaces == nil:
		return first, nil
	case first.Accept == c.accept:
		return set.Replace(ctx, c.key, entry, body)
	case c.replaces != nil:
		return set.Replace(ctx, c.keyByAccept(), entry, body)
	}
	return set.Add(ctx, c.keyByAccept(), entry, body)
}

// skip reports that the download is not recorded. It does nothing on a nil recording.
func (c *recording) skip(why string) {
	if c != nil {
		c.session.unrecorded(c.target, describe(c.request), why)
	}
}

func (s *Session) unrecorded(t target, what, why string) {
	_ = s.report(Attempt{Target: t.String(), Allowed: true, Unrecorded: true, Detail: why + ": " + what}) // It only informs.
}
