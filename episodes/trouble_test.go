package episodes_test

import (
	"net/http"
	"sync/atomic"
	"testing"
)

func TestADownloadThatTheTasksOwnStartLacksIsAnError(t *testing.T) {
	t.Parallel()
	l, site := newLab(t), newSite(t, false)
	var down atomic.Bool
	site.mux.HandleFunc("/data", func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	fetch := "curl -fs --noproxy none " + site.URL + "/data && touch /data; true"
	started := l.task(taskFiles{"environment/Dockerfile": "FROM host\nENTRYPOINT " + fetch, "tests/test.sh": rewardIf("test -e /data -a -e done")})
	staged := l.staged("", nil, taskFiles{"steps/b/workdir/setup.sh": fetch})
	l.contains(l.ends("error error", l.job(started, running("touch done"))).Episode.Error, "--allow-build "+site.address)
	for _, want := range []string{"error error", "pass done"} {
		down.Store(want != "pass done")
		l.engine = newEngine(t)
		l.ends(want, l.withDownloads(started, running("touch done"), "", site.address))
		l.ends(want, l.withDownloads(staged, solving, "", site.address))
	}
}
