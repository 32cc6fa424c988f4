package runnertest

import (
	"archive/tar"
	"bytes"
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/runner"
)

// agentProgram calls its model, has a command of its own call it in chunks, and leaves a process running.
const agentProgram = `
import subprocess, sys, urllib.request
url, task = sys.argv[1], sys.stdin.read()
print(urllib.request.urlopen(url + "/first?a=b", task.encode() * 100000).read().decode())
subprocess.run([sys.executable, "-c", "import sys, urllib.request as r; r.urlopen(sys.argv[1], iter([b'a', b'bc']))", url + "/other"])
subprocess.Popen(["sleep", "600"])
sys.exit(7)
`

func (s suite) agent(t *testing.T) {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	must(t, archive.WriteHeader(&tar.Header{Name: "agent.py", Mode: 0o644, Size: int64(len(agentProgram))}))
	_, err := archive.Write([]byte(agentProgram))
	must(t, err)
	must(t, archive.Close())
	env := s.environment()
	env.Warm, env.Agent = "", filepath.Join(t.TempDir(), "agent.tar")
	must(t, os.WriteFile(env.Agent, packed.Bytes(), 0o644))
	snapshot := s.prepare(t, env)

	b, ctx := s.restore(t, snapshot), t.Context()
	b.refuses("touch "+runner.AgentFiles+"/new", "echo >>"+runner.AgentFiles+"/agent.py", "mv /.agent /moved")
	b.says("echo kept >"+runner.AgentHome+"/state && cat "+runner.AgentHome+"/state", "kept")
	changes, _, err := b.Changes(ctx, 100)
	must(t, err)
	for _, change := range changes {
		if strings.HasPrefix(change.Path, "/.agent") {
			t.Errorf("%s is listed as a change", change.Path)
		}
	}
	command := runner.Command{Argv: []string{"python3", runner.AgentFiles + "/agent.py", runner.ModelURL}, Stdin: []byte("task")}
	must(t, b.policy.Agent().Start(ctx, nil, command))
	_, err = b.policy.Agent().NextCall(ctx, 0)
	must(t, err)
	if snapshot.KeepsMemory() {
		checkpoint := b.checkpoint()
		s.restore(t, checkpoint).finishAgent("for the clone")
	}
	b.finishAgent("for the original")
}

// finishAgent answers the calls of agentProgram, of which the first is waiting.
func (b box) finishAgent(answer string) {
	t, agent := b.t, b.policy.Agent()
	ctx, cancel := context.WithTimeout(t.Context(), b.timeout)
	defer cancel()
	after := 0
	for _, want := range []struct {
		target, body string
		foreign      bool
	}{{"/first?a=b", strings.Repeat("task", 100000), false}, {"/other", "abc", true}} {
		call, err := agent.NextCall(ctx, after)
		must(t, err)
		equal(t, "the call", call.Method+" "+call.Target, "POST "+want.target)
		equal(t, "its body is whole", string(call.Body) == want.body, true)
		foreign, err := agent.IsForeign(ctx, call.Number)
		must(t, err)
		equal(t, want.target+" is foreign", foreign, want.foreign)
		for _, waiting := range []bool{true, false} {
			heard, err := agent.Answer(ctx, call.Number, http.StatusOK, "text/plain", []byte(answer))
			must(t, err)
			equal(t, "the caller was waiting", heard, waiting)
		}
		after = call.Number
	}
	result, err := agent.Wait(ctx)
	must(t, err)
	equal(t, "the exit code", result.ExitCode, 7)
	result, err = agent.Stop(ctx, true)
	must(t, err)
	equal(t, "the output", result.Stdout.Text(), answer+"\n")
	b.says("grep -lx sleep /proc/[0-9]*/comm | wc -l", "1")
}
