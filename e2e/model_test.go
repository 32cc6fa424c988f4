package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/reprise/reprise/episodes/modeltest"
)

var addend = regexp.MustCompile(`x \+ (\d+)`)

func solve(r modeltest.Request) modeltest.Reply {
	return modeltest.Reply{Text: fmt.Sprintf("```python\ndef add(x):\n    return %s\n```", addend.FindString(r.Last()))}
}

func (u *user) model(script func(modeltest.Request) modeltest.Reply) *modeltest.Server {
	server := modeltest.New(script)
	u.Cleanup(server.Close)
	return server
}

func TestErrorsAreRetriedOnResumeAndLeaveOneRowEach(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(4, 0)
	const key = "planted-key-0123456789"
	u.env = append(u.env, "OPENAI_API_KEY="+key)
	flaky := u.model(func(r modeltest.Request) modeltest.Reply {
		if addend.FindString(r.Last()) == "x + 2" || r.Key != key {
			return modeltest.Reply{Status: http.StatusInternalServerError, Text: "overloaded"}
		}
		return solve(r)
	})
	const command = "run tasks.jsonl --policy openai:m --key-env OPENAI_API_KEY --attempts 2 --retry-time 0 --json --out run --base-url"
	for range 2 {
		var printed scores
		u.run(1, command, flaky.URL).says("2 of 8 episodes ended in error").decode(&printed)
		if g := printed.Groups[0]; g.Errors != 2 || g.MeanReward.Range != [2]float64{0.75, 1} || len(u.rows("run")) != 8 {
			t.Fatalf("report: %+v", g)
		}
	}
	sound := u.model(solve)
	u.run(0, command, sound.URL)
	u.allPass("run", 8)
	if sound.Requests() != 2 {
		t.Errorf("the resume made %d requests, want 2", sound.Requests())
	}
	u.lacks("run", key)
}

func TestAWrongKeyStopsTheRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(100, 0)
	server := u.model(func(modeltest.Request) modeltest.Reply {
		return modeltest.Reply{Status: http.StatusUnauthorized, Text: "wrong key"}
	})
	u.run(1, "run tasks.jsonl --policy openai:m --concurrency 4 --out run --base-url", server.URL).says("401", "To resume")
	if rows := len(u.rows("run")); server.Requests() > 8 || rows != 0 {
		t.Errorf("%d requests and %d rows after a refused key", server.Requests(), rows)
	}
}

func TestHundredsOfModelEpisodesWaitAtOnce(t *testing.T) {
	u := newUser(t)
	u.writeTasks(50, 0)
	// No request is answered until all have come.
	var arrived atomic.Int32
	all := make(chan struct{})
	release := sync.OnceFunc(func() { close(all) })
	server := u.model(func(r modeltest.Request) modeltest.Reply {
		arrived.Add(1)
		<-all
		return solve(r)
	})
	t.Cleanup(release)
	p := u.start("run tasks.jsonl --policy openai:m --attempts 10 --concurrency 500 --out run --base-url", server.URL)
	p.until("500 requests are in flight", func() bool { return arrived.Load() == 500 })
	release()
	p.exits(0)
	u.allPass("run", 500)
}
