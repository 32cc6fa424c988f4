package e2e

import (
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

// writeBuiltTasks writes tasks whose Dockerfiles each copy from an image of their own, and whose solutions print when
// they were built. It returns the time at which the registry was last asked for a layer, and the registry.
func (u *user) writeBuiltTasks(count int) (lastPull *atomic.Int64, server *httptest.Server) {
	lastPull, layers, handler := new(atomic.Int64), map[string]bool{}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && layers[filepath.Base(r.URL.Path)] {
			lastPull.Store(time.Now().UnixNano())
		}
		handler.ServeHTTP(w, r)
	}))
	u.Cleanup(server.Close)
	for i := range count {
		name, ref := fmt.Sprint("task", i), fmt.Sprint(server.Listener.Addr(), "/image", i)
		image, err := crane.Image(map[string][]byte{"name": []byte(name)})
		u.must(err)
		config, err := image.ConfigFile()
		u.must(err)
		image, err = mutate.ConfigFile(image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: config.RootFS})
		u.must(err)
		u.must(crane.Push(image, ref))
		manifest, err := image.Manifest()
		u.must(err)
		layers[manifest.Layers[0].Digest.String()] = true
		u.writeAgentTask(name, rewardIfDone, "cat /built && grep -q "+name+" /name && touch done")
		u.write("tasks/"+name+"/environment/Dockerfile", "FROM host\nCOPY --from="+ref+" /name /name\nRUN date +%s%N >/built\n")
	}
	return lastPull, server
}

// builds returns when each task's image was built, and when the run's first step began, in nanoseconds.
func (u *user) builds(run string) (built map[string]int64, firstStep int64) {
	built, firstStep = map[string]int64{}, time.Now().UnixNano()
	for record, err := range u.store(run).All(u.Context()) {
		u.must(err)
		var at int64
		_, err = fmt.Sscan(record.Steps[0].Output, &at)
		u.must(err)
		if was, seen := built[record.Episode.TaskID]; seen && was != at {
			u.Errorf("%s started from two builds", record.Episode.TaskID)
		}
		built[record.Episode.TaskID], firstStep = at, min(firstStep, record.Steps[0].StartedAt.UnixNano())
	}
	return built, firstStep
}

func TestEpisodesBeginBeforeAllIsPulledAndBuiltAndASecondRunBuildsNothing(t *testing.T) {
	u := newUser(t)
	u.env = append(u.env, "REPRISE_CACHE="+u.path("cache")) // The shared cache may have these images from an earlier test run.
	lastPull, _ := u.writeBuiltTasks(3)
	u.run(0, "run tasks --policy oracle --concurrency 1 --out first")
	u.allPass("first", 3)
	built, firstStep := u.builds("first")
	pulled := lastPull.Load()
	if last := max(built["task0"], built["task1"], built["task2"]); firstStep > last || firstStep > pulled {
		t.Errorf("the first step began at %d, the last pull at %d and the last build at %d", firstStep, pulled, last)
	}
	u.run(0, "run tasks --policy oracle --out second")
	if again, _ := u.builds("second"); !maps.Equal(again, built) || lastPull.Load() != pulled {
		t.Errorf("the builds were %v and are now %v, or a layer was pulled again", built, again)
	}

	id := u.rows("second")[attempt{policy: "oracle", task: "task1"}].EpisodeID
	u.run(0, "artifacts second").says(id, "verifier/reward.txt", "workspace.diff")
	if diff := u.run(0, "artifacts second "+id[:8]+" workspace.diff").stdout.String(); !strings.HasPrefix(diff, "diff --git a/done b/done\n") {
		t.Errorf("the diff is %q", diff)
	}
	u.run(0, "artifacts second --out files").says("copied 6 of the 6")
	u.run(2, "artifacts second "+id+" nothing").says(`no artifact "nothing"`)
}

func TestARunGoesThroughMoreImagesThanItsCacheHasRoomFor(t *testing.T) {
	u := newUser(t)
	u.writeBuiltTasks(4)
	u.env = append(u.env, "REPRISE_CACHE="+u.path("cache"), "REPRISE_CACHE_LIMIT=1")
	u.write("sweep.yaml", "datasets: [tasks]\npolicies: [{policy: oracle, name: a}, {policy: oracle, name: b}]\n")
	u.run(0, "run sweep.yaml --concurrency 1 --out run")
	u.builds("run")
	if kept, _ := filepath.Glob(u.path("cache/store/entries/tree/*/data/built")); len(kept) != 1 {
		t.Errorf("%d tasks' trees are left, and only the last was in use", len(kept))
	}
}
