package runner

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/runner/egress"
)

func TestDownloadReachesOnlyWhatTheBuildMay(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/moved" {
			http.Redirect(w, r, "/file", http.StatusFound)
			return
		}
		_, _ = io.WriteString(w, "content of "+r.URL.Path)
	}))
	defer server.Close()
	proxy, err := egress.New(egress.Config{})
	if err != nil {
		t.Fatal(err)
	}
	fetch := func(allowed ...string) (string, error) {
		rules, err := egress.ParseRules(allowed)
		if err != nil {
			t.Fatal(err)
		}
		session := proxy.NewSession(rules, func(egress.Attempt) error { return nil })
		network := &Network{Serve: func(ctx context.Context, conn net.Conn) { proxy.Serve(ctx, conn, session) }}
		var body strings.Builder
		err = download(t.Context(), Environment{BuildNetwork: network, BuildTimeout: time.Minute}, server.URL+"/moved", &body)
		return body.String(), err
	}
	if body, err := fetch(server.Listener.Addr().String()); err != nil || body != "content of /file" {
		t.Errorf("with a grant: got %q, %v", body, err)
	}
	if body, err := fetch(); err == nil || !strings.Contains(err.Error(), "403") || body != "" {
		t.Errorf("without one: got %q, %v", body, err)
	}
}
