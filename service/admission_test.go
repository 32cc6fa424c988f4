package service

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/plan"
)

// roomFor returns the options of a service whose memory holds n sandboxes.
func roomFor(n int64, limits Limits) options {
	const each = 256 << 20
	return options{
		limits: limits, settings: plan.Values{"memory": fmt.Append(nil, each)},
		capacity: capacity.Config{CPUs: 4, Memory: n*each + each/2},
	}
}

func (f *fixture) untilOpen(n int64) {
	f.Helper()
	f.eventually(fmt.Sprint(n, " episodes are open or waiting"), func() bool { return f.openEpisodes.Load() == n })
}

// sendAndLeave starts a request, and returns the function that breaks its connection.
func (f *fixture) sendAndLeave(route, body string) (leave func()) {
	method, path, _ := strings.Cut(route, " ")
	ctx, cancel := context.WithCancel(f.Context())
	request, _ := http.NewRequestWithContext(ctx, method, f.url+path, strings.NewReader(body))
	request.Header.Set("Content-Type", "application/json")
	var client sync.WaitGroup
	client.Go(func() {
		if response, err := http.DefaultClient.Do(request); err == nil {
			_ = response.Body.Close()
		}
	})
	return func() { cancel(); client.Wait() }
}

const noteTask = `{"dataset": "shell", "task_id": "note"}`

func TestOpenEpisodesWaitForMemoryAndScoringGoesOn(t *testing.T) {
	f := start(t, roomFor(2, Limits{}))
	first, second := f.openNote(), f.openNote()
	third := make(chan string, 1)
	go func() { third <- f.openNote() }()
	f.untilOpen(3)
	leave := f.sendAndLeave("POST /v1/episodes", noteTask)
	f.untilOpen(4)
	leave()
	f.untilOpen(3)

	f.says(second, 0, "echo here", "here")
	f.graded(second, nil, "fail done")
	f.expect(200, `"verdict":"pass"`, "POST /v1/score", object{"dataset": "shell", "samples": []object{{"task_id": "note", "actions": []string{"echo yes > note"}}}})
	f.expect(200, "Success", "POST /run_code", object{"language": "bash", "code": "true"})
	f.expect(200, "instruction", "POST /v1/episodes", object{"dataset": "sums", "task_id": 0}) // It keeps no sandbox.
	if len(third) > 0 {
		t.Fatal("a third episode was opened in the room of two")
	}
	f.expect(204, "", "DELETE /v1/episodes/"+first, nil)
	f.says(<-third, 0, "echo room", "room")
	if usage := f.Capacity.Usage(); usage.Held != (capacity.Need{}) || usage.Working != 0 {
		t.Errorf("idle episodes hold %+v", usage)
	}
}

func TestForksWaitForMemory(t *testing.T) {
	f := start(t, roomFor(3, Limits{}))
	parent, other := f.openNote(), f.openNote()
	forks := make(chan Forks)
	go func() { forks <- call[Forks](f, post(parent, "fork"), object{"n": 4}) }() // They are too large to be open beside any other.
	f.untilOpen(6)
	f.expect(204, "", "DELETE /v1/episodes/"+other, nil)
	for _, id := range (<-forks).EpisodeIDs {
		f.says(id, 0, "echo forked", "forked")
	}
	f.untilOpen(5)
}

func TestParentsThatWaitForEachOthersMemoryAreAnswered(t *testing.T) {
	f := start(t, roomFor(2, Limits{Idle: 10 * time.Second}))
	var clients sync.WaitGroup
	for _, id := range []string{f.openNote(), f.openNote()} {
		clients.Go(func() { f.expect(429, "too little of the host's memory", post(id, "fork"), object{"n": 1}) })
	}
	clients.Wait()
}

func TestALargeBatchDoesNotShutOthersOut(t *testing.T) {
	f := start(t, options{capacity: capacity.Config{Episodes: 1}})
	slow := `{"task_id": "note", "actions": ["sleep 1"]}`
	leave := f.sendAndLeave("POST /v1/score", `{"dataset": "shell", "samples": [`+strings.Repeat(slow+",", 9999)+slow+`]}`)
	f.eventually("the batch waits", func() bool { return f.Capacity.Usage().Waiting == 1 })
	f.says(f.openNote(), 0, "echo served", "served")
	leave()
	f.eventually("the batch has let go", func() bool { return f.Capacity.Usage() == capacity.Usage{} })
}

func TestAPanicOutsideARequestsGoroutineLeavesTheServiceUp(t *testing.T) {
	f := start(t, options{limits: Limits{Idle: 3 * time.Second}})
	// These metrics panic when the recorder counts an episode: in a batch's goroutine, or the idle timer's.
	broken := f.Config
	broken.Metrics = &telemetry.Metrics{}
	err := f.recorder.close()
	must(t, err)
	f.recorder, err = startRecorder(t.Context(), &broken, newTally(&Catalog{}))
	must(t, err)

	f.expect(500, "panic", "POST /v1/score", object{"samples": []object{{"task": object{"question": "1?", "answer": "1"}, "completion": "1"}}})
	f.says(f.openNote(), 0, "true", "")
	f.untilOpen(0)
	f.expect(200, "ok", "GET /healthz", nil)
	if usage := f.Capacity.Usage(); usage.Working != 0 {
		t.Errorf("the panics left %+v", usage)
	}
}
