package e2e

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/results/export"
)

// realAgents are those that REPRISE_TEST_AGENTS names. Each is a download of over 100 MB, so by default only one is.
func realAgents() []string { return strings.Fields(cmp.Or(os.Getenv("REPRISE_TEST_AGENTS"), "codex")) }

func (u *user) install(agent string) {
	u.Helper()
	testenv.Tool(u, "npm")
	installer := u.within(u.T)
	installer.env = append(os.Environ(), u.env...) // npm and pip need the user's own settings.
	p := installer.start("agent install", agent)
	if <-p.done; !p.cmd.ProcessState.Success() {
		testenv.Missing(u, "%s cannot be installed: %s", agent, &p.stderr)
	}
}

func TestRealAgentsSolveATaskWithNoNetworkAndNoKey(t *testing.T) {
	t.Parallel()
	const key = "sk-test-0c6f2a9d41b7e835"
	// The pattern does not match itself.
	search := "grep -rlsa 'sk-test-0c6f[2]a9d41b7e835' /proc/[0-9]*/environ /proc/[0-9]*/cmdline /.agent/home /tmp /logs /root /etc; echo searched"
	for _, agent := range realAgents() {
		for _, backend := range []string{"container", "gvisor"} {
			t.Run(agent+" on "+backend, func(t *testing.T) {
				if backend == "gvisor" {
					testenv.Tool(t, "runsc")
				}
				u := newUser(t)
				u.install(agent)
				u.env = append(u.env, "MODEL_KEY="+key)
				u.writeAgentTask("t", rewardIfDone, "")
				u.write("tasks/t/task.toml", "[environment.env]\nOPENAI_BASE_URL = 'http://own.test'\nANTHROPIC_API_KEY = 'own'")
				script := modeltest.AgentCommands(search, `test "$OPENAI_BASE_URL $ANTHROPIC_API_KEY" = "http://own.test own" && touch done`)
				server := u.model(func(r modeltest.Request) modeltest.Reply {
					if r.Key != key {
						t.Errorf("the server was sent the key %q", r.Key)
					}
					return script(r)
				})
				u.run(0, "run tasks --policy openai:m --key-env MODEL_KEY --out run --agent "+agent+" --backend "+backend, "--base-url", server.URL)
				row := u.allPass("run", 1)[attempt{"openai:m", "", "t", 0}]
				record, err := u.store("run").Record(t.Context(), row.EpisodeID)
				u.must(err)
				main := mainThread(record.Steps)
				if row.StopReason != "done" || !strings.HasPrefix(row.Agent, agent+"@") || !strings.Contains(main[0].Output, "searched") || strings.Contains(main[0].Output, "/") {
					t.Errorf("the search for the key gave %q in %+v", main[0].Output, row)
				}
				for _, e := range record.Events {
					if e.Kind == "egress" || e.Kind == "violation" || e.Kind == "file_change" && e.Target != "/workspace/done" && strings.HasPrefix(e.Target, "/workspace/") {
						t.Errorf("the agent left the event %+v", e)
					}
				}
				if sequences := export.Sequences(main); len(sequences) != 1 || len(sequences[0].Turns) != 3 {
					t.Errorf("the turns do not join: %+v", sequences)
				}
				for _, format := range []string{"chat", "atif", "tokens"} {
					u.run(0, "export run --format "+format+" --out "+format)
				}
				u.nowhere(key, "run")
			})
		}
	}
}

func mainThread(steps []episodes.Step) []episodes.Step {
	return slices.DeleteFunc(slices.Clone(steps), func(s episodes.Step) bool { return s.Thread != "" })
}

// nowhere checks that no file in a folder has the text.
func (u *user) nowhere(text, dir string) {
	u.must(filepath.WalkDir(u.path(dir), func(path string, entry fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); strings.Contains(string(content), text) {
			u.Errorf("%s holds %s", path, text)
		}
		return err
	}))
}

// The first command prints what no replay could bring back, so only the agent's memory lets an episode go on.
func TestARunningAgentSurvivesItsWorkerAndIsBranched(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "runsc")
	for _, agent := range realAgents() {
		t.Run(agent, func(t *testing.T) {
			u := newUser(t)
			u.install(agent)
			u.writeAgentTask("t", rewardIfDone, "")
			const random = "$(bash -c 'echo $RANDOM$RANDOM')" // An agent's shell may be sh.
			script := modeltest.AgentCommands("echo word-"+random+" | tee word", "echo own-"+random+"; cat word", "touch done")
			var mu sync.Mutex
			var stalled atomic.Bool
			bought := map[int]int{}
			server := u.model(func(r modeltest.Request) modeltest.Reply {
				if r.Turn == 2 && !stalled.Swap(true) {
					return modeltest.Reply{Stall: true}
				}
				mu.Lock()
				defer mu.Unlock()
				if len(r.Tools) > 0 {
					bought[r.Turn]++
				}
				return script(r)
			})
			line := "run tasks --policy openai:m --backend gvisor --checkpoints steps --out run --agent " + agent + " --base-url " + server.URL
			first := u.start(line)
			first.until("the model has the third request", stalled.Load)
			u.must(syscall.Kill(first.cmd.Process.Pid, syscall.SIGKILL))
			<-first.done
			u.run(0, line)
			parent := u.allPass("run", 1)[attempt{"openai:m", "", "t", 0}]
			defer u.run(0, "snapshot rm "+parent.RunID) // The cache never drops checkpoints.
			if mu.Lock(); !parent.Resumed || bought[0] != 1 || bought[1] != 1 {
				t.Errorf("the turns were bought %v times for %+v", bought, parent)
			}
			mu.Unlock()

			at := mainThread(u.steps("run", parent))[0]
			word := at.Output[strings.Index(at.Output, "word-"):][:8]
			u.run(0, fmt.Sprintf("branch run %s --step %d --policy openai:m --attempts 2 --backend gvisor --out next", parent.EpisodeID, at.Step))
			outputs := map[string]bool{}
			for _, row := range u.allPass("next", 2) {
				output := mainThread(u.steps("next", row))[1].Output
				if outputs[output[strings.Index(output, "own-"):]] = true; !strings.Contains(output, word) {
					t.Errorf("a branch saw %q, and its parent wrote %q", output, word)
				}
			}
			if mu.Lock(); len(outputs) != 2 || bought[0] != 1 {
				t.Errorf("the branches saw %v, and the turns were bought %v times", outputs, bought)
			}
			mu.Unlock()
		})
	}
}
