package e2e

import (
	"html"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/reprise/reprise/episodes/modeltest"
)

// page returns the body at a URL of a viewer.
func (u *user) page(url string) string {
	u.Helper()
	response, err := http.Get(url)
	u.must(err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if u.must(err); response.StatusCode != http.StatusOK {
		u.Fatalf("%s: %s\n%s", url, response.Status, body)
	}
	return string(body)
}

func TestTheViewerFollowsARunToItsEnd(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(2, 0)
	const markup = `<script>alert(1)</script>`
	held := make(chan struct{})
	release := sync.OnceFunc(func() { close(held) })
	server := u.model(func(r modeltest.Request) modeltest.Reply {
		if addend.FindString(r.Last()) == "x + 1" {
			<-held
		}
		return modeltest.Reply{Text: markup + "\n" + solve(r).Text}
	})
	t.Cleanup(release)
	run := u.start("run tasks.jsonl --policy openai:m --policy oracle --out run --base-url", server.URL)
	run.untilCommitted("run", 1)
	view := u.start("view run --listen 127.0.0.1:0")
	view.until("it prints its address", func() bool { return strings.HasSuffix(view.stdout.String(), "/\n") })
	url := strings.TrimSpace(view.stdout.String())
	run.until("the page shows three episodes", func() bool { return strings.Contains(u.page(url), "3 of 4 episodes") })
	u.run(0, "export run --format atif").says("the run is not finished: its tables hold 3 of its 4 episodes")
	u.run(0, "compare run").says("not finished: these are 3 of its 4 episodes")
	release()
	run.exits(0)

	for key, row := range u.allPass("run", 4) {
		page := u.page(url + "episodes/" + row.EpisodeID)
		if !strings.Contains(page, "Return x") || strings.Contains(page, markup) || strings.Contains(page, "not finished") ||
			strings.Contains(page, html.EscapeString(markup)) != (key.policy == "openai:m") {
			t.Errorf("%v:\n%s", key, page)
		}
	}
	u.must(view.cmd.Process.Signal(os.Interrupt))
	view.exits(0)

	u.run(0, "report run --html report.html")
	if file, err := os.ReadFile(u.path("report.html")); err != nil || !strings.Contains(string(file), "openai:m") || strings.Contains(string(file), "href=") {
		t.Errorf("report.html (%v):\n%s", err, file)
	}
}

func TestEveryReadingCommandExplainsARunThatItCannotRead(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("newer/run.json", `{"format_version": 99}`)
	u.write("cut/run.json", `{"format_version": 1, "run`)
	u.write("none/notes.txt", "")
	u.write("damaged/run.json", `{"format_version": 1, "episodes": 1}`)
	u.write("damaged/episodes/part-000001.parquet", "PAR1")
	for _, command := range []string{"report", "report --html -", "compare", "view --listen 127.0.0.1:0", "export --format chat"} {
		u.run(2, command, "newer").says("format version 99", "upgrade")
		u.run(2, command, "cut").says("run.json", "damaged")
		u.run(2, command, "none").says("none is not a run")
		u.run(1, command, "damaged").says("part-000001.parquet", "cut off")
	}
}
