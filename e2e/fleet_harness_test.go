//go:build fleet

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/blob/blobtest"
	"github.com/reprise/reprise/internal/testenv"
)

// TestFleet runs its scenarios side by side, since they mostly wait.
func TestFleet(t *testing.T) {
	bucket := blobtest.Start(t)
	for name, scenario := range map[string]func(*testing.T){
		"Bucket": func(t *testing.T) { // Both stop the one S3 server.
			t.Run("LosesNothing", func(t *testing.T) { fleetLosesNothing(t, bucket) })
			t.Run("Store", func(t *testing.T) { fleetStore(t, bucket) })
		},
		"BehindTLSAndAKey":                  fleetBehindTLSAndAKey,
		"BuildsOnceAndIsObserved":           fleetBuildsOnceAndIsObserved,
		"GivesWorkOnlyToWorkersThatCanDoIt": fleetGivesWorkOnlyToWorkersThatCanDoIt,
		"HandsBackWhatASignalSpoiled":       fleetHandsBackWhatASignalSpoiled,
		"IsShared":                          fleetIsShared,
		"LosesOnlyAWorkerThatIsBroken":      fleetLosesOnlyAWorkerThatIsBroken,
		"WeighsEpisodesAndDrains":           fleetWeighsEpisodesAndDrains,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t)
		})
	}
}

// fleet is a user with a Temporal server whose database outlasts a restart.
type fleet struct {
	*user
	server *process
	// address is the server's, and flags lead a command to it.
	address, flags string
}

func newFleet(t *testing.T) *fleet { return newUser(t).withFleet() }

func (u *user) withFleet() *fleet {
	f := &fleet{user: u}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	f.address, f.flags = listener.Addr().String(), " --temporal "+listener.Addr().String()
	f.must(listener.Close())
	f.env = append(f.env, "HOME="+f.dir, "TEMPORAL_VERSION_CHECK_DISABLED=1")
	f.startServer()
	return f
}

func (f *fleet) startServer() {
	_, port, _ := net.SplitHostPort(f.address)
	f.server = f.spawn(testenv.Tool(f, "temporal"), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port,
		"--db-filename", f.path("temporal.db"), "--dynamic-config-value", "matching.enableFairness=true")
	f.server.untilSaid(":" + port)
}

func (p *process) untilSaid(phrase string) {
	p.Helper()
	p.until("it says "+phrase, func() bool { return strings.Contains(p.stdout.String()+p.stderr.String(), phrase) })
}

// elsewhere returns the same user on a host that has its own folder and cache, and any further variables.
func (u *user) elsewhere(env ...string) *user {
	other := *u
	other.dir = u.TempDir()
	other.env = slices.Concat(u.env, env, []string{"REPRISE_CACHE=" + other.path("cache")})
	return &other
}

// worker starts a worker on a host of its own, and waits until it asks for work.
func (f *fleet) worker(flags string, env ...string) *process {
	f.Helper()
	w := f.elsewhere(env...).start("worker --metrics-listen 127.0.0.1:0 " + flags + f.flags)
	f.Cleanup(func() {
		if log := w.stderr.String(); f.Failed() {
			f.Logf("worker %d:\n%s", w.cmd.Process.Pid, log[max(0, len(log)-3000):])
		}
	})
	w.untilSaid("waiting for work")
	return w
}

var metricsAddress = regexp.MustCompile(`metrics are at (http://[^/]+)`)

func (p *process) get(path string) (status int, body string) {
	p.Helper()
	response, err := http.Get(metricsAddress.FindStringSubmatch(p.stderr.String())[1] + path)
	p.must(err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	p.must(err)
	return response.StatusCode, string(text)
}

// metric returns the sum of the series that start with a name, which must be there.
func (p *process) metric(name string) (sum float64) {
	p.Helper()
	_, text := p.get("/metrics")
	series := regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(name)+`(?:\{.*\})? (.*)$`).FindAllStringSubmatch(text, -1)
	if len(series) == 0 {
		p.Fatalf("there is no metric %s", name)
	}
	for _, match := range series {
		value, err := strconv.ParseFloat(match[1], 64)
		p.must(err)
		sum += value
	}
	return sum
}

// untilBusier waits until a worker has committed one more episode.
func (p *process) untilBusier() {
	p.Helper()
	before := p.metric("reprise_episodes_total")
	p.until("it commits an episode", func() bool { return p.metric("reprise_episodes_total") > before })
}

func (p *process) ran(row episodes.Row) bool {
	return strings.HasSuffix(row.Worker, fmt.Sprint(":", p.cmd.Process.Pid))
}

// outcomes reads the run at a location, and fails if an attempt or a step is in it twice or a step is missing.
func (u *user) outcomes(location string) map[attempt]string {
	u.Helper()
	s, err := store.Open(u.Context(), location)
	u.must(err)
	steps, outcomes := map[string]int{}, map[attempt]string{}
	for item, err := range s.Records(u.Context(), store.Cursor{}) {
		u.must(err)
		steps[item.Episode.EpisodeID] = len(item.Steps)
	}
	for row, err := range s.Episodes(u.Context()) {
		u.must(err)
		key := attempt{row.Policy, row.Variant, row.TaskID, row.Attempt}
		if outcomes[key] != "" || steps[row.EpisodeID] != row.Steps {
			u.Fatalf("%v is recorded twice, or has %d of %d steps", key, steps[row.EpisodeID], row.Steps)
		}
		outcomes[key] = row.Verdict + " " + row.StopReason + row.Error
	}
	return outcomes
}

// withKeyFile returns the variables that lead a process through a front, with the keys in a file.
func withKeyFile(front *blobtest.Front, file string) []string {
	return []string{"AWS_ENDPOINT_URL=" + front.URL, "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_SHARED_CREDENTIALS_FILE=" + file}
}
