package viewer

import (
	"cmp"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/results/report"
)

var (
	tag         = regexp.MustCompile(`<[^>]*>`)
	episodeLink = regexp.MustCompile(`href="/episodes/([^"/]+)"`)
)

// words returns a page's text with single spaces.
func words(page string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(page, " "))), " ")
}

func shows(t *testing.T, v *Viewer, path string, phrases ...string) {
	t.Helper()
	page := words(get(t, v, path, http.StatusOK))
	for _, phrase := range phrases {
		if !strings.Contains(page, phrase) {
			t.Errorf("%s does not show %q:\n%s", path, phrase, page)
		}
	}
}

func linked(t *testing.T, v *Viewer, path string) (ids []string) {
	t.Helper()
	for _, match := range episodeLink.FindAllStringSubmatch(get(t, v, path, http.StatusOK), -1) {
		ids = append(ids, match[1])
	}
	return ids
}

func twoPolicies(t *testing.T) fixture {
	return newFixture(t, "first", 12).finish(slices.Concat(attempts("a", "PF", "FF", "PE"), attempts("b", "PP", "PP", "PF"))...)
}

func TestTheLeaderboardAgreesWithTheReport(t *testing.T) {
	f := newFixture(t, "first", 12).finish(slices.Concat(attempts("a", "PF", "FF", "PF"), attempts("b", "PP", "PP", "PF"))...)
	scores, err := report.Build(t.Context(), f.store, report.Options{K: []int{2}})
	f.ok(err)
	v := f.view()
	for i, g := range scores.Groups {
		mean, any2 := g.MeanReward, g.PassAt[2]
		shows(t, v, "/", fmt.Sprintf("%d %s %.3f %.3f–%.3f", 2-i, g.Policy, *mean.Value, mean.Low, mean.High))
		shows(t, v, "/passk", fmt.Sprintf("2 %.1f%% %.1f–%.1f", 100**any2.Value, 100*any2.Low, 100*any2.High))
	}
	shows(t, v, "/cost", "10 ms 900 ms 60 ms 30 ms 1.0 s 6.0 s", "1,000 200 2.0 3,600 7,200")
}

func TestTheHeatMapOrdersAndPages(t *testing.T) {
	v := twoPolicies(t).view()
	shows(t, v, "/tasks", "task/0 1/2 2/2 task/1 0/2 2/2 task/2 1–2/2 1/2")
	shows(t, v, "/tasks?sort=disagreement", "a b task/1")
	shows(t, v, "/tasks?q=K/2", "a b task/2", "1–1 of 1")
	v = newFixture(t, "many", 250).finish(attempts("a", slices.Repeat([]string{"P"}, 250)...)...).view()
	shows(t, v, "/tasks?page=2", "a task/100 1/1 task/101", "101–200 of 250 Previous Next")
	if page := get(t, v, "/tasks", http.StatusOK); strings.Count(page, `<span class="h5">`) != maxStripCells+1 {
		t.Errorf("the strip and the key are wrong:\n%s", page)
	}
	shows(t, v, "/tasks?page=99999999999999999999", "201–250 of 250")
	shows(t, v, "/episodes?page=-1", "1–50 of 250 Next")
}

func TestTheListFilters(t *testing.T) {
	v := twoPolicies(t).view()
	for query, want := range map[string]string{
		"verdict=error":                      "a-2-1",
		"policy=b&stop=max_steps":            "b-2-1",
		"task=task/0&verdict=pass&sort=task": "a-0-0 b-0-0 b-0-1",
		"q=/1&policy=a":                      "a-1-1 a-1-0",
		"run=other":                          "",
	} {
		if got := strings.Join(linked(t, v, "/episodes?"+query), " "); got != want {
			t.Errorf("%s lists %q, want %q", query, got, want)
		}
	}
}

func TestAnEpisodeAndAPairShowTheirSteps(t *testing.T) {
	v := twoPolicies(t).view()
	shows(t, v, "/episodes/a-0-0", "Mend the build.", "Step 0 bash exit code 2", "make no rule", "The end is pass")
	shows(t, v, "/episodes/a-2-1", "The end is error")
	shows(t, v, "/compare?id=a-0-0&id=a-0-1", "Step 0 is the same in both", "The end is pass Step 1 reply The end is fail")
	shows(t, v, "/episodes/a-0-0/record.json", `"output":"no rule"`)
	for _, path := range []string{"/episodes/none", "/episodes/none/record.json", "/compare?id=a-0-0", "/run.json"} {
		get(t, v, path, http.StatusNotFound)
	}
}

func TestBranchesFormTreesAcrossRuns(t *testing.T) {
	forks := newFixture(t, "forks", 6).finish(branch("late", "a-0-1", 3, 'F'), branch("early", "a-0-1", 1, 'P'),
		branch("deep", "late", 4, 'P'), branch("orphan", "gone", 0, 'F'), branch("x", "y", 0, 'F'), branch("y", "x", 0, 'F'))
	v := twoPolicies(t).view(forks, forks)
	if got := strings.Join(linked(t, v, "/branches"), " "); got != "a-0-1 early late deep orphan" {
		t.Errorf("the trees are %q", got)
	}
	shows(t, v, "/branches", "At step 1 1 of 1 pass", "gone is in a run that was not given")
}

func TestPagesFollowARunAndReadEachPartOnce(t *testing.T) {
	f := newFixture(t, "live", 4)
	v := f.view()
	for _, tab := range tabs {
		shows(t, v, tab.Path, "0 of 4 episodes · not finished")
	}
	before := get(t, v, "/version", http.StatusOK)
	f.finish(attempts("a", "PE", "E")...).finish(attempt("b", 0, 0, 'E'))
	shows(t, v, "/tasks", "task/0 1–2/2 error task/1 error")
	shows(t, v, "/", "– b n/a")
	if get(t, v, "/version", http.StatusOK) == before {
		t.Error("the version did not change")
	}
	f.ok(f.store.Reopen(t.Context()))
	f.finish(attempt("a", 0, 1, 'F'))
	f.ok(os.WriteFile(filepath.Join(f.store.Location(), "episodes", "part-000001.parquet"), nil, 0o644))
	shows(t, v, "/tasks", "2 of 4 episodes", "Task a task/0 1/2 1–1 of 1")
	shows(t, v, "/cost", "1.0 s 2.0 s")

	f.ok(os.WriteFile(filepath.Join(f.store.Location(), "episodes", "part-000003.parquet"), []byte("PAR1"), 0o644))
	shows(t, v, "/tasks", "Cannot read further", "part-000003.parquet: corrupt", "task/0 1/2")
}

func TestPagesCountAnEpisodeOnceAfterARepair(t *testing.T) {
	f := newFixture(t, "repaired", 2).finish(attempts("a", "PF")...)
	v := f.view()
	shows(t, v, "/tasks", "task/0 1/2")
	f.ok(os.Remove(filepath.Join(f.store.Location(), "steps", "part-000001.parquet")))
	_, err := f.store.Repair(t.Context())
	f.ok(err)
	shows(t, v, "/tasks", "0 of 2 episodes")
	f.finish(attempts("a", "PP")...)
	shows(t, v, "/tasks", "task/0 2/2")
}

func TestErrorsLeaveAScoreUnknownAndUnranked(t *testing.T) {
	f := newFixture(t, "errors", 8)
	var records []episodes.Record
	for task, verdicts := range []string{"PP", "PE", "PE", "FE"} {
		records = append(records, attempt("sound", task, 0, rune(verdicts[0])), attempt("weak", task, 0, rune(verdicts[1])))
	}
	f.ok(f.store.Commit(f.Context(), "all", records))
	_, err := f.store.Flush(f.Context()) // The run is still going, so its errors are in no table.
	f.ok(err)
	v := f.view()
	shows(t, v, "/", "1 sound 0.750", "– weak unknown 0.006–1.000")
	shows(t, v, "/episodes/weak-1-0", "error")
}

func TestOnlyKnownHostsAreAnswered(t *testing.T) {
	v := twoPolicies(t).view()
	for _, c := range []struct {
		hosts  Hosts
		header string
		status int
	}{
		{Hosts{}, "localhost:7878", 200}, {Hosts{}, "127.0.0.1", 200}, {Hosts{}, "[::1]:9", 200},
		{Hosts{}, "localhost.example.org", 403}, {Hosts{}, "192.0.2.1:7878", 403}, {Hosts{Names: []string{""}}, "", 403},
		{Hosts{AnyAddress: true}, "192.0.2.1:7878", 200}, {Hosts{AnyAddress: true}, "example.org", 403},
		{Hosts{Names: []string{"example.org"}}, "Example.org:443", 200},
	} {
		request := httptest.NewRequest(http.MethodGet, "/", nil)
		request.Host = c.header
		if response := serve(v, c.hosts, request); response.Code != c.status {
			t.Errorf("%+v answers %q with %d, want %d", c.hosts, c.header, response.Code, c.status)
		}
	}
}

func TestTextHidesNothingAndIsBounded(t *testing.T) {
	if got := text("a\r\n\tb\x1b[0m\u202e\r"); got != "a\n\tb"+`\x1b[0m\u202e\r` {
		t.Errorf("got %q", got)
	}
	if got := text("head" + strings.Repeat("€", 1<<20) + "tail"); len(got) > maxText+200 || !strings.HasSuffix(got, "€tail") {
		t.Errorf("a long text became %d bytes", len(got))
	}
}

func TestNamesSortByTheirNumbers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		prefix, n := rapid.StringMatching(`[a-c0-9]{0,4}/`).Draw(t, "prefix"), rapid.IntMin(0)
		a, b := n.Draw(t, "a"), n.Draw(t, "b")
		if got := naturally(fmt.Sprint(prefix, a), fmt.Sprint(prefix, b)); got != cmp.Compare(a, b) {
			t.Fatalf("got %d", got)
		}
	})
}
