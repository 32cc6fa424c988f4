package viewer

import (
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
)

func TestAnArtifactIsLinkedAndServedAsADownload(t *testing.T) {
	f, record, digest := newFixture(t, "run", 1), attempt("a", 0, 0, 'P'), episodes.ArtifactDigest([]byte(markup))
	f.ok(f.store.PutArtifact(t.Context(), digest, []byte(markup)))
	record.Events = []episodes.Event{
		{Kind: "artifact", Target: "artifacts/" + markup + "#?é.html", Detail: fmt.Sprintf(`{"size":%d,"digest":%q}`, len(markup), digest)},
		{Kind: "artifact", Target: "big", Detail: `{"size":5000,"left_out":"over the size cap"}`},
		{Kind: "artifact", Target: "forged", Detail: `{"digest":"../run.json"}`},
	}
	v := f.finish(record).view()
	shows(t, v, "/episodes/a-0-0", "big 5,000 bytes", "left out: over the size cap")
	page := get(t, v, "/episodes/a-0-0", http.StatusOK)
	link := regexp.MustCompile(`href="([^"]*/artifact\?[^"]*)"`).FindStringSubmatch(page)
	if link == nil || strings.Contains(page, `class="injected"`) {
		t.Fatal(page)
	}
	response := serve(v, Hosts{}, httptest.NewRequest(http.MethodGet, "http://localhost"+html.UnescapeString(link[1]), nil))
	if header := response.Header(); response.Body.String() != markup || header.Get("Content-Type") != "application/octet-stream" ||
		!strings.HasPrefix(header.Get("Content-Disposition"), "attachment") || header.Get("X-Content-Type-Options") != "nosniff" {
		t.Errorf("got %v\n%s", header, response.Body)
	}
	get(t, v, "/episodes/a-0-0/artifact?path=big", http.StatusNotFound)
	get(t, v, "/episodes/a-0-0/artifact?path=forged", http.StatusInternalServerError)
}
