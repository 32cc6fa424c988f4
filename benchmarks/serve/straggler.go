package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
)

const (
	groupSize = 8
	replyTime = 100 * time.Millisecond
	// stragglerTime is how long the slow episode would take. The rollout is cancelled once the other groups are complete.
	stragglerTime = time.Hour
	// giveUpRatio is the ratio past which the other groups are taken to be waiting for the straggler.
	giveUpRatio = 10
	// maxTasks is the most that a rollout may have.
	maxTasks = 16384
	// slowQuestion is the task of which one episode is slow.
	slowQuestion = "Slow?"
)

// stragglerModel answers in replyTime, except that arming it makes one reply to slowQuestion take stragglerTime.
type stragglerModel struct {
	*modeltest.Server
	armed atomic.Bool
}

func newStragglerModel() *stragglerModel {
	m := &stragglerModel{}
	m.Server = modeltest.New(func(r modeltest.Request) modeltest.Reply {
		if strings.Contains(r.Last(), slowQuestion) && m.armed.Swap(false) {
			return modeltest.Reply{Text: "4", Delay: stragglerTime}
		}
		return modeltest.Reply{Text: "4", Delay: replyTime}
	})
	return m
}

// stragglers measures rollouts of a model, each of whose episodes is a batch, and of the oracle, whose
// episodes share batches. The slow episode is in the first group, so that all others start beside it or after it.
func (s *service) stragglers(ctx context.Context, model *stragglerModel) {
	s.straggler(ctx, "a model", groupSize, func(slow bool) object {
		tasks := []object{{"id": 0, "question": slowQuestion, "answer": "4"}}
		for i := 1; i < *groups; i++ {
			tasks = append(tasks, object{"id": i, "question": fmt.Sprintf("%d - %d?", i+4, i), "answer": "4"})
		}
		model.armed.Store(slow)
		return object{"dataset": "sums", "tasks": tasks, "n": groupSize, "policy": "openai:scripted", "base_url": model.URL}
	})
	s.straggler(ctx, "the oracle", 1, func(slow bool) object {
		var tasks []object
		for i := range min(groupSize**groups, maxTasks) {
			tasks = append(tasks, sumTask(i))
			tasks[i]["id"] = i
		}
		if slow {
			tasks[0]["canonical_solution"] = fmt.Sprintf("    import time\n    time.sleep(%g)\n", stragglerTime.Seconds())
		}
		return object{"dataset": "sums", "tasks": tasks, "policy": "oracle", "timeout": stragglerTime.String()}
	})
}

// straggler times a rollout without a slow episode and with one, in turns, after one that is not timed.
func (s *service) straggler(ctx context.Context, policy string, size int, request func(slow bool) object) {
	bench.Must(s.timeOtherGroups(ctx, request(false)))
	var without, with []float64
	for range *rollouts {
		even := bench.Must(s.timeOtherGroups(ctx, request(false)))
		limited, cancel := context.WithTimeout(ctx, giveUpRatio*even)
		uneven, err := s.timeOtherGroups(limited, request(true))
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			bench.Failf("with %s, a straggler held back other groups for %d times as long as they take without it", policy, giveUpRatio)
		}
		bench.Check(err)
		without, with = append(without, even.Seconds()), append(with, uneven.Seconds())
	}
	fmt.Printf("straggler  %s, %d other groups of %d complete after: %.2f s; without it: %.2f s; ratio %.2f (goal: 1)\n",
		policy, otherGroups(request(false)), size, bench.Median(with), bench.Median(without), bench.Median(with)/bench.Median(without))
}

func otherGroups(request object) int { return len(request["tasks"].([]object)) - 1 }

// timeOtherGroups returns the time from a rollout's request until its stream has completed every group but task 0's.
func (s *service) timeOtherGroups(ctx context.Context, request object) (took time.Duration, err error) {
	began := time.Now()
	var rollout struct{ ID string }
	if err := s.post("/v1/rollouts", request, &rollout); err != nil {
		return 0, err
	}
	address := s.url + "/v1/rollouts/" + rollout.ID
	defer func() { err = errors.Join(err, s.cancel(address)) }()
	response, err := s.client.Do(bench.Must(http.NewRequestWithContext(ctx, http.MethodGet, address+"/episodes", nil)))
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	lines, members := json.NewDecoder(response.Body), map[string]int{}
	for complete := 0; complete < otherGroups(request); {
		var line struct {
			episodes.Row
			GroupSize int `json:"group_size"`
		}
		if err := lines.Decode(&line); err != nil {
			return 0, err
		}
		if line.Verdict != episodes.Pass {
			return 0, fmt.Errorf("task %s did not pass: %s %s", line.TaskID, line.Verdict, line.Error)
		}
		members[line.GroupID]++
		if members[line.GroupID] == line.GroupSize && line.TaskID != "0" {
			complete++
		}
	}
	return time.Since(began), nil
}

// cancel returns when the rollout at an address has stopped.
func (s *service) cancel(address string) error {
	response, err := s.client.Do(bench.Must(http.NewRequest(http.MethodDelete, address, nil)))
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("cancelling a rollout: %s", response.Status)
	}
	return errors.Join(err, response.Body.Close())
}
