package viewer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/access"
)

var (
	//go:embed pages/*.html
	pageFiles embed.FS
	//go:embed assets
	assets embed.FS
	//go:embed assets/style.css
	style string
)

const pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// Hosts says which Host headers a server answers, so that another site cannot read it by pointing
// a name of its own at this address. Loopback's are always among them.
type Hosts struct {
	Names []string
	// AnyAddress admits every IP address, for a server that listens beyond loopback.
	AnyAddress bool
}

func (h Hosts) admit(header string) bool {
	name := (&url.URL{Host: header}).Hostname()
	if address, err := netip.ParseAddr(name); err == nil && (h.AnyAddress || address.IsLoopback()) {
		return true
	}
	is := func(other string) bool { return strings.EqualFold(name, other) }
	return name != "" && (is("localhost") || slices.ContainsFunc(h.Names, is))
}

// notFound is the error of a URL that names nothing.
type notFound string

func (n notFound) Error() string { return string(n) }

// view is one kind of page.
type view struct {
	Path, Title, template string
	// build returns the page's data. It is called with the Viewer locked and fresh.
	build func(*Viewer, *http.Request) (any, error)
}

// tabs are the views in the header. All of them are live.
var tabs = []view{
	{"/", "Leaderboard", "leaderboard", (*Viewer).summaryPage},
	{"/passk", "pass@k", "passk", (*Viewer).summaryPage},
	{"/tasks", "Tasks", "tasks", (*Viewer).tasksPage},
	{"/cost", "Time and tokens", "cost", (*Viewer).summaryPage},
	{"/episodes", "Episodes", "episodes", (*Viewer).episodesPage},
	{"/branches", "Branches", "branches", (*Viewer).branchesPage},
}

// frame is what every page is set in.
type frame struct {
	view
	Tabs []view
	Runs []*run
	// Version is empty for a page that does not change.
	Version string
	Body    template.HTML
}

// Handler serves the pages to this process's own account, and to the holders of tokens.
func (v *Viewer) Handler(hosts Hosts, tokens access.Tokens) http.Handler {
	mux := http.NewServeMux()
	for _, tab := range tabs {
		pattern := "GET " + tab.Path
		if tab.Path == "/" {
			pattern += "{$}"
		}
		mux.Handle(pattern, v.page(tab, true))
	}
	mux.Handle("GET /episodes/{id}", v.page(view{"/episodes", "Episode", "episode", (*Viewer).episodePage}, false))
	mux.Handle("GET /compare", v.page(view{"/episodes", "Side by side", "compare", (*Viewer).comparePage}, false))
	mux.Handle("GET /", v.page(view{build: func(*Viewer, *http.Request) (any, error) { return nil, notFound("There is no such page.") }}, false))
	mux.HandleFunc("GET /episodes/{id}/record.json", v.serveRecord)
	mux.HandleFunc("GET /episodes/{id}/artifact", v.serveArtifact)
	mux.Handle("GET /assets/", http.FileServerFS(assets))
	mux.HandleFunc("GET /version", func(w http.ResponseWriter, r *http.Request) {
		var version string
		v.fresh(r.Context(), func() { version = v.version() })
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, version)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !hosts.admit(r.Host) {
			http.Error(w, "This viewer does not answer to that host name. To let it, give the name to --host.", http.StatusForbidden)
			return
		}
		header := w.Header()
		if tokens.Scope(r) == "" && !access.FromOwner(r) {
			header.Set("WWW-Authenticate", `Basic realm="Reprise"`)
			http.Error(w, "This viewer answers the account that started it. Anyone else needs a token, as the password: see --tokens.", http.StatusUnauthorized)
			return
		}
		header.Set("Content-Security-Policy", pagePolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-cache")
		mux.ServeHTTP(w, r)
	})
}

// fresh calls use with the runs up to date, and no other request at them.
func (v *Viewer) fresh(ctx context.Context, use func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.refresh(ctx)
	use()
}

func (v *Viewer) page(shown view, live bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var page bytes.Buffer
		var err error
		status := http.StatusOK
		v.fresh(r.Context(), func() {
			f := frame{view: shown, Tabs: tabs, Runs: v.runs}
			data, fault := shown.build(v, r)
			if fault != nil {
				status, f.Title, f.template, data = statusOf(fault), "Nothing to show", "fault", fault.Error()
			} else if live {
				f.Version = v.version()
			}
			err = v.render(&page, "frame", &f, data)
		})
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(status)
		_, _ = page.WriteTo(w)
	})
}

func statusOf(err error) int {
	if errors.As(err, new(notFound)) {
		return http.StatusNotFound
	}
	return http.StatusInternalServerError
}

// render writes a view's page inside the template outer.
func (v *Viewer) render(w io.Writer, outer string, f *frame, data any) error {
	var body strings.Builder
	if err := v.pages.ExecuteTemplate(&body, f.template, data); err != nil {
		return err
	}
	f.Body = template.HTML(body.String()) // It is a template's own output.
	return v.pages.ExecuteTemplate(w, outer, f)
}

// record reads the episode that a request names, and returns it with its run's store.
func (v *Viewer) record(r *http.Request) (run *store.Store, record episodes.Record, err error) {
	var e *row
	v.fresh(r.Context(), func() { e, err = v.find(r.PathValue("id")) })
	if err != nil {
		return nil, record, err
	}
	run = e.Group.Run.source.Store
	record, err = run.Record(r.Context(), e.ID)
	return run, record, err
}

func (v *Viewer) serveRecord(w http.ResponseWriter, r *http.Request) {
	_, record, err := v.record(r)
	if err != nil {
		http.Error(w, err.Error(), statusOf(err))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(record)
}

// WriteSummary writes the leaderboard, the pass@k curves and the costs as one HTML file, which has
// no script and loads nothing. ks lists the k of pass@k, and is empty for all that there are attempts for.
func (v *Viewer) WriteSummary(w io.Writer, ks []int) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	s := v.summarize(ks)
	s.Standalone = true
	return v.render(w, "file", &frame{view: view{Title: "Report", template: "report"}, Runs: v.runs}, s)
}

// filePolicy lets a summary use its own style sheet, and nothing else.
func filePolicy() string {
	sum := sha256.Sum256([]byte(style))
	return fmt.Sprintf("default-src 'none'; style-src 'sha256-%s'", base64.StdEncoding.EncodeToString(sum[:]))
}
