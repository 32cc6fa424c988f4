package e2e

import (
	"math"
	"net/http"
	"testing"

	"github.com/reprise/reprise/episodes/modeltest"
)

func TestACutReplyIsGradedAsItStandsAndKeepsItsReason(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeLines("sums.jsonl", 0, 1, sum)
	u.writeAgentTask("a", rewardIfDone, "")
	server := u.model(func(r modeltest.Request) modeltest.Reply {
		reply := modeltest.Commands("touch done", "rm done")(r)
		if len(r.Tools) == 0 || r.Turn == 1 {
			reply.FinishReason = "length"
		}
		reply.CachedTokens = 6
		return reply
	})
	u.write("sweep.yaml", "datasets: [sums.jsonl, tasks]")
	u.run(0, "run sweep.yaml --policy openai:m --api responses --stream always --price 1,2,0.5 --out run --base-url", server.URL).
		says("cut at the token limit in 1 of 1", "cached", "cost")
	rows := u.rows("run")
	if row := rows[attempt{policy: "openai:m", task: "a"}]; row.Verdict+" "+row.StopReason != "pass length" || row.Cost == nil || math.Abs(*row.Cost-34e-6) > 1e-12 {
		t.Errorf("got %+v", row)
	}
	u.run(0, "regrade run --replay --out again")
	for key, row := range u.rows("again") {
		if row.StopReason != "length" || row.Verdict != rows[key].Verdict {
			t.Errorf("regraded: %+v", row)
		}
	}
}

func TestAnEmptyAccountStopsTheRunAndIsNobodysZero(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeLines("sums.jsonl", 0, 20, sum)
	server := u.model(func(modeltest.Request) modeltest.Reply {
		return modeltest.Reply{Status: http.StatusTooManyRequests, Body: `{"error": {"code": "insufficient_quota", "message": "Check your plan."}}`}
	})
	u.run(1, "run sums.jsonl --policy openai:m --out run --base-url", server.URL).says("no credit", "add credit")
	if rows := u.rows("run"); len(rows) != 0 {
		t.Errorf("got %+v", rows)
	}
}
