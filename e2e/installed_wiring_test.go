package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
)

// tinyAgent is a program that runs its model's commands until it gets none. It signs its prompt with its argument.
const tinyAgent = `import json, os, subprocess, sys, urllib.request

messages = [{"role": "user", "content": sys.argv[1] + ": " + sys.stdin.read()}]
tools = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
while True:
    body = json.dumps({"model": "any", "messages": messages, "tools": tools}).encode()
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, {"Content-Type": "application/json"})
    messages.append(json.load(urllib.request.urlopen(request))["choices"][0]["message"])
    for call in messages[-1].get("tool_calls") or sys.exit():
        output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
`

// withTinyAgents writes a task, and the agents "able" and "idle" in the folder agents. It returns
// the flag for a model that solves the task only for "able", and the user gets a cache with no agent.
func (u *user) withTinyAgents() string {
	u.env = append(u.env, "REPRISE_CACHE="+u.path("cache"))
	u.writeAgentTask("touch", rewardIfDone, "touch done")
	u.write("agents/tiny.py", tinyAgent)
	for _, name := range []string{"able", "idle"} {
		u.write("agents/"+name+".yaml", "version: 1\nfiles: tiny.py\nstdin: '{{prompt}}'\ncommand: python3 {{files}}/tiny.py "+name+"\n")
	}
	return " --base-url " + u.model(func(r modeltest.Request) modeltest.Reply {
		if strings.HasPrefix(r.Messages[0].Content, "able: ") {
			return modeltest.Commands("true", "touch done")(r)
		}
		return modeltest.Reply{Text: "I will not."}
	}).URL
}

func TestASweepOfAgentsIsPinnedForEveryLaterCommand(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	run := "run agents/sweep.yaml --checkpoints steps --out run" + u.withTinyAgents()
	u.write("agents/sweep.yaml", "datasets: [../tasks]\nagent: able.yaml\npolicies:\n  - oracle\n  - openai:m\n"+
		"  - {policy: 'openai:m', agent: idle.yaml}\n  - {name: own, policy: 'openai:m', agent: none}\n")
	u.run(0, run+" --dry-run").says("openai:m in able@1")
	if listed := u.run(0, "agent ls").stdout.String(); strings.Contains(listed, "able") {
		t.Errorf("--dry-run has installed an agent:\n%s", listed)
	}

	u.run(0, run).says("installing the agent able@1", "openai:m in able@1", "in idle@1")
	ahead := u.run(0, "snapshot build tasks --agent agents/able.yaml")
	rows := u.rows("run")
	if snapshot := rows[attempt{"openai:m", "", "touch", 0}].Snapshot; snapshot == "" || !strings.Contains(ahead.stdout.String(), snapshot) {
		t.Errorf("the run started from %q, and snapshot build gives: %s", snapshot, &ahead.stdout)
	}
	for policy, want := range map[string]episodes.Row{
		"oracle": {Verdict: episodes.Pass}, "own": {Verdict: episodes.Fail},
		"openai:m": {Agent: "able@1", Verdict: episodes.Pass}, "openai:m+idle.yaml": {Agent: "idle@1", Verdict: episodes.Fail},
	} {
		if row := rows[attempt{policy, "", "touch", 0}]; row.Agent != want.Agent || row.Verdict != want.Verdict {
			t.Errorf("%s: agent %q, verdict %q (%s)", policy, row.Agent, row.Verdict, row.Error)
		}
	}
	u.run(0, "compare run --policy-a openai:m --policy-b openai:m+idle.yaml").says("in able@1", "in idle@1")

	u.write("agents/tiny.py", "raise SystemExit(1)")
	u.run(2, run).says("--agent was able@1#")
	episode := rows[attempt{"openai:m", "", "touch", 0}].EpisodeID
	u.run(2, "branch run "+episode+" --step 0 --policy openai:m --agent none").says("keep their agent")
	u.run(0, "snapshot gc --max-size 0")
	u.run(0, "branch run "+episode+" --step 0 --policy openai:m --out branch")
	u.allPass("branch", 1)
	u.run(0, "regrade run --out again")
	if row := u.rows("again")[attempt{"openai:m", "", "touch", 0}]; row.Agent != "able@1" || row.Verdict != episodes.Pass {
		t.Errorf("graded again: agent %q, verdict %q (%s)", row.Agent, row.Verdict, row.Error)
	}
	u.spawn("sh", "-c", "echo 'ls . /.agent/files' | \"$0\" shell run "+episode, u.binary).exits(0).says("done", "tiny.py")

	u.must(os.RemoveAll(u.path("cache/agents")))
	u.run(0, "report run").says("able@1")
	u.run(0, "export run --format chat --out chat.jsonl")
}

func TestARolloutNamesAnInstalledAgentAndAWorkerNeedsNoInstall(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	model, server := u.withTinyAgents(), " --temporal "+u.temporal("default")
	u.run(0, "agent install agents/idle.yaml").says("idle@1 is installed")
	s := u.serve("tasks --agent agents/able.yaml" + model + server)
	u.start("worker --cache elsewhere" + server)
	const request = `{"task_ids": ["touch"], "policy": "openai:m", "agent": `
	s.open(403, "POST /v1/rollouts", request+`"agents/idle.yaml"}`)
	s.open(422, "POST /v1/rollouts", request+`"codex"}`)
	for agent, want := range map[string]episodes.Row{
		`""`: {Agent: "able@1", Verdict: episodes.Pass}, `"idle@1"`: {Agent: "idle@1", Verdict: episodes.Fail}, `"none"`: {Verdict: episodes.Fail},
	} {
		lines, _ := s.stream(s.rollout("POST /v1/rollouts", request+agent+"}").ID, 0, nil)
		if len(lines) != 1 || lines[0].Agent != want.Agent || lines[0].Verdict != want.Verdict {
			t.Errorf("agent %s: %+v", agent, lines)
		}
	}
	s.stop()
	u.run(0, "run tasks --policy openai:m --agent able --out run"+model+server)
	u.allPass("run", 1)
	if _, err := os.Stat(u.path("elsewhere/agents")); err == nil {
		t.Error("the worker has installed an agent")
	}
	u.run(0, "report served").says("in able@1", "in idle@1")
	u.run(0, "regrade served --replay --out again")
	if row := u.rows("again")[attempt{"openai:m", "agent=able@1", "touch", 0}]; row.Verdict != episodes.Pass {
		t.Errorf("graded again: verdict %q (%s)", row.Verdict, row.Error)
	}
}
