package viewer

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

func TestInABrowser(t *testing.T) {
	python, chromium := testenv.Python(t, "playwright"), testenv.Tool(t, "chromium")
	f := newFixture(t, "run", 100).finish(slices.Concat(attempts("a", slices.Repeat([]string{"PF"}, 15)...),
		attempts("b", slices.Repeat([]string{"PP"}, 15)...))...).finish(marked("one"), marked("two"))
	v := f.view()
	var summary bytes.Buffer
	f.ok(v.WriteSummary(&summary, nil))
	file := filepath.Join(t.TempDir(), "report.html")
	f.ok(os.WriteFile(file, summary.Bytes(), 0o644))

	mux := http.NewServeMux()
	mux.Handle("/", v.Handler(Hosts{}, nil))
	mux.HandleFunc("POST /record", func(http.ResponseWriter, *http.Request) { f.finish(attempt("newcomer", 0, 0, 'P')) })
	server := httptest.NewServer(mux)
	defer server.Close()
	output, err := exec.CommandContext(t.Context(), python, "testdata/browse.py", chromium, server.URL, file, markup).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
