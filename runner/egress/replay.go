package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/reprise/reprise/runner/egress/downloads"
)

// maxRedirects bounds the chain of recorded redirects that is checked for a dead end.
const maxRedirects = 10

var (
	aptIndex = regexp.MustCompile(`/(Packages|Sources|i18n/Translation-[\w@]+)(\.(gz|xz|bz2|lz4|zst))?$|/dists/.*/by-hash/SHA\d+/[0-9a-f]+$`)

	// errUnusableSet is all that a guest learns of a downloads.Set's Fault.
	errUnusableSet = errors.New("the recorded downloads cannot be used")
)

// serveDownload answers a request from the recorded downloads, or else fetches it as the rules allow.
func (g *guest) serveDownload(w http.ResponseWriter, r *http.Request, t target, scheme string) {
	s := g.session
	records := s.downloads.Record && s.rules.allow(t)
	d, whyNot := s.asDownload(r, t, scheme)
	if d == nil {
		if records {
			s.unrecorded(t, describe(r), whyNot)
		}
		g.forward(w, r, t, scheme, hasEffect(r), nil)
		return
	}
	entry, err := s.find(r.Context(), d, records)
	var deadEnd bool
	if entry != nil && records {
		deadEnd, err = s.isDeadEnd(r.Context(), entry)
	}
	switch {
	case err != nil:
		g.answer(w, t.String(), errUnusableSet)
	case entry != nil && !deadEnd:
		if s.report(Attempt{Target: t.String(), Allowed: true, Replayed: true, Detail: describe(r), Request: describe(r)}) != nil {
			g.answer(w, t.String(), errUnlogged)
		} else if s.replay(w, r, entry) != nil {
			g.answer(w, t.String(), errUnusableSet)
		}
	case records:
		g.forward(w, r, t, scheme, false, &recording{guest: g, download: d, target: t, request: r, replaces: entry})
	default:
		g.forward(w, r, t, scheme, false, nil)
	}
}

// hasRecorded reports whether the recorded downloads may answer some request for a target.
func (s *Session) hasRecorded(ctx context.Context, t target) (bool, error) {
	use := s.downloads
	if use.Set == nil {
		return false, nil
	}
	has, err := use.Set.Has(ctx, use.Phase, t.host, t.port)
	if has || err != nil || use.IndexesOf == "" {
		return has, err
	}
	return use.Set.Has(ctx, use.IndexesOf, t.host, t.port)
}

// find returns the entry that answers a download, or nil. Unless exact is set, one that was recorded for
// a similar request will do.
func (s *Session) find(ctx context.Context, d *download, exact bool) (*downloads.Entry, error) {
	entry, err := s.findByAccept(ctx, *d, exact)
	if similar := *d; entry == nil && err == nil && d.key.Method == http.MethodHead {
		similar.key.Method = http.MethodGet
		entry, err = s.findByAccept(ctx, similar, exact)
	}
	if similar := *d; entry == nil && err == nil && !exact && s.downloads.IndexesOf != "" && aptIndex.MatchString(d.key.URL) {
		similar.key.Phase = s.downloads.IndexesOf
		entry, err = s.findByAccept(ctx, similar, false)
	}
	return entry, err
}

func (s *Session) findByAccept(ctx context.Context, d download, exact bool) (*downloads.Entry, error) {
	first, err := s.downloads.Set.Find(ctx, d.key)
	if first == nil || first.Accept == d.accept {
		return first, err
	}
	entry, err := s.downloads.Set.Find(ctx, d.keyByAccept())
	if entry == nil && err == nil && !exact && accepts(d.accept, first) {
		return first, nil
	}
	return entry, err
}

// accepts reports whether a request with this Accept header can use a response that was made for another.
func accepts(accept string, entry *downloads.Entry) bool {
	if accept == "" || entry.Status != http.StatusOK {
		return true
	}
	have := mediaType(entry.Header.Get("Content-Type"))
	for part := range strings.SplitSeq(accept, ",") {
		wanted := mediaType(part)
		if kind, isRange := strings.CutSuffix(wanted, "*"); wanted == have || isRange && (kind == "*/" || strings.HasPrefix(have, kind)) {
			return true
		}
	}
	return false
}

func mediaType(text string) string {
	name, _, _ := strings.Cut(text, ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// isDeadEnd reports whether an entry from an earlier recording redirects to a URL that has a query and was
// never fetched. Such a URL is usually signed, and has expired, so only a new redirect leads to the file.
func (s *Session) isDeadEnd(ctx context.Context, entry *downloads.Entry) (bool, error) {
	if !s.downloads.Set.Inherited(entry) {
		return false, nil
	}
	for next, hops := entry, 0; next.Status/100 == 3 && hops < maxRedirects; hops++ {
		from, err := url.Parse(next.URL)
		if err != nil {
			break
		}
		to, err := from.Parse(next.Header.Get("Location"))
		if err != nil || to.RawQuery == "" {
			break
		}
		t, err := parseTarget(to.Host, defaultPorts[to.Scheme])
		if err != nil || !s.rules.allow(t) || strings.Contains(to.Path, "/info/refs") { // git's query is no signature.
			break
		}
		if next, err = s.find(ctx, &download{key: s.downloadKey(entry.Method, t, to.Scheme, to)}, false); next == nil {
			return err == nil, err
		}
	}
	return false, nil
}

// replay sends a recorded response. If it returns an error it has sent nothing.
func (s *Session) replay(w http.ResponseWriter, r *http.Request, entry *downloads.Entry) error {
	body, err := s.downloads.Set.Body(r.Context(), entry)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	setHeader(w, entry.Header)
	switch {
	case entry.Method == http.MethodHead: // Its Content-Length is that of a body which it does not have.
		w.WriteHeader(entry.Status)
	case entry.Method == http.MethodGet && entry.Status == http.StatusOK:
		modified, _ := http.ParseTime(entry.Header.Get("Last-Modified"))
		http.ServeContent(w, r, "", modified, body) // It answers requests for ranges, and conditional ones.
	default:
		w.Header().Set("Content-Length", fmt.Sprint(entry.Size))
		w.WriteHeader(entry.Status)
		_, _ = io.Copy(w, body) // The guest sees a failure as a body that is too short.
	}
	return nil
}

func setHeader(w http.ResponseWriter, header http.Header) {
	w.Header()["Content-Type"] = nil // Else Go guesses one.
	maps.Copy(w.Header(), header.Clone())
}
