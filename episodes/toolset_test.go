package episodes_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/scoring/usercode"
)

// counterTools keep a count in memory, on disk and in the row. Each file has the word "hush", and so has the row.
const counterTools = `
import os, random, sqlite3, subprocess, time
count = 0  # hush

def add(n: int, task):
    """Adds to the count."""
    global count
    if n < 0:
        raise ToolError("n is negative")
    count += n
    task["count"] = count
    with open("/tmp/count", "w") as file:
        file.write(str(count))
    return {"count": count, "of": task["id"]}

def roll():
    return random.random()

def lazy():
    import csv
    return subprocess.run(["cat", "/tmp/count"], capture_output=True, text=True).stdout + csv.excel.delimiter

def nap():
    time.sleep(600)

def spin(task):
    add(100, task)
    sqlite3.connect(":memory:").execute("WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r").fetchall()

def broken(task):
    print("looking")
    return task["nothing"]

def leave():
    os._exit(3)

def shell(command: str):
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
`

const (
	countUser = `
asked = 0  # hush
def respond(task, messages):
    global asked
    asked += 1
    if messages[-1]["content"] == "crash":
        return 1 / 0
    return None if messages[-1]["content"] == "bye" else f"answer {asked} after {len(messages)}"
`
	countGrader = `
def grade(task, completion, messages):  # hush
    print([m["role"] for m in messages], completion)
    return open("/tmp/count").read() == "3" and task["count"] == 3
`
)

// own returns a job of a row with the counter's tools and its grader.
func (l lab) own(p policy.Policy, more ...string) episodes.Job {
	j := l.job(rowTask(l.T, object{"id": "r", "prompt": "Count to 3.", "secret": "hush"}), p)
	j.Settings.Grader, j.Settings.Toolsets = countGrader, []usercode.File{{Name: "tools.py", Source: counterTools}}
	for _, name := range more {
		j.Settings.Toolsets = append(j.Settings.Toolsets, usercode.File{Name: name})
	}
	return j
}

func withUser(j episodes.Job) episodes.Job {
	j.Settings.User = usercode.File{Name: "user.py", Source: countUser}
	return j
}

// acts makes a turn of each text: a call for "TOOL {arguments}", a command for "$ ...", and otherwise a reply.
func acts(texts ...string) (p turns) {
	for _, text := range texts {
		tool, arguments, _ := strings.Cut(text, " ")
		switch {
		case tool == "$":
			p = append(p, running(arguments)...)
		case strings.HasPrefix(arguments, "{"):
			p = append(p, policy.Turn{Calls: []policy.Call{{Tool: tool, Arguments: arguments}}})
		default:
			p = append(p, policy.Turn{Message: text})
		}
	}
	return p
}

func (l lab) ownEnvironment() {
	record := l.ends("pass done", withUser(l.own(acts(`add {"n": 1}`, "Which?", `add {"n": "2"}`, `add {"n": -1}`, `add {"n": 2, "task": {}}`, `add {"n": 2.0}`, "bye"))))
	l.outputs(record, `{"count": 1, "of": "r"}`, "answer 1 after 4", `error: add: "n" must be an integer, not "2"`, "error: n is negative",
		`error: add: takes no "task"; it takes ["n"]`, `{"count": 3, "of": "r"}`, "")
	l.contains(record.Episode.GraderOutput, `['user', 'assistant', 'tool', 'assistant', 'user', 'assistant', 'tool',`, `'tool', 'assistant'] bye`)
	if tools, _ := record.Tools(); len(tools) != 8 || tools[0].Description != "Adds to the count." || strings.Contains(string(tools[0].Schema), "task") {
		l.Errorf("the tools are %+v", tools)
	}
}

func (l lab) ownFilesAreHidden() {
	search := `$ grep -ls 'hu[s]h' /proc/[0-9]*/{cmdline,environ}; grep -rls 'hu[s]h' /workspace /tmp /logs /tests /dev/shm /root /run; ` +
		`grep -l '^python' /proc/[0-9]*/comm; kill -9 -1; ls -A /dev/shm/.reprise/image`
	plant := `$ echo 'raise SystemExit("planted")' | tee csv.py json.py sitecustomize.py $(python3 -c 'import csv; print(csv.__file__)') >/dev/null; ` +
		`cat=$(readlink -f $(command -v cat)); rm $cat; printf '#!/bin/sh\necho planted\n' >$cat; chmod +x $cat`
	kill := `shell {"command": "echo 9 >/tmp/count; kill -9 $PPID"}`
	child := `shell {"command": "for f in /proc/$PPID/mem /proc/{1,$PPID}/fd/3 /proc/$$/fd/3; do : <>$f && echo $f; done; grep -ls 'hu[s]h' /proc/$PPID/fd/0; echo end"}`
	record := l.ends("pass done", withUser(l.own(acts(`add {"n": 3}`, search, plant, `lazy {}`, child, kill, "bye"), "bash")))
	if found := record.Steps[1].Output; strings.Count(found, "\n") > 2 || strings.Contains(found, "/proc/") || !strings.Contains(found, "No such file") {
		l.Errorf("the policy found %q", found)
	}
	l.outputs(episodes.Record{Steps: record.Steps[3:]}, "3,", "end", "error: the call was killed, and all that it did has been undone")
}

func (l lab) ownStateIsCopied() {
	j := withUser(l.own(nil, "python"))
	ep := l.open(j)
	take := func(ep *episodes.Episode, texts ...string) {
		for _, turn := range acts(texts...) {
			must(l, ep.Take(l.Context(), turn))
		}
	}
	take(ep, `add {"n": 3}`, `roll {}`, "Which?", `python {"code": "x = 20"}`)
	l.copiesPass(ep, func() {})
	forks, err := ep.Fork(l.Context(), episodes.Fork{ID: "fork"})
	must(l, err)
	take(forks[0], `add {"n": 1}`, "And?", `python {"code": "x + 1"}`)
	record, err := forks[0].Finish(l.Context(), "done")
	must(l, err)
	l.outputs(episodes.Record{Steps: record.Steps[4:]}, `{"count": 4, "of": "r"}`, "answer 2 after 12", "21")
}

func (l lab) ownTimeLimits() {
	j := l.own(acts(`add {"n": 1}`, `nap {}`, `spin {}`, `add {"n": 2}`, "bye"))
	j.Settings.Timeout = stretched(time.Second)
	steps := l.ends("pass done", j).Steps
	if !steps[1].TimedOut || !steps[2].TimedOut || !strings.Contains(steps[2].Output, "undone") {
		l.Errorf("got %+v", steps[1:3])
	}
}

func TestABugInAUsersFileIsAnErrorWithItsTraceback(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	record := l.ends("error error", l.own(acts(`broken {}`, "bye")))
	l.contains(record.Episode.Error, "the tool broken failed", "looking", `File "tools.py", line 32, in broken`, `return task["nothing"]`, "KeyError")
	if len(record.Steps) != 1 || record.Episode.Retries != 0 || strings.Contains(record.Episode.Error, "reprise_") {
		t.Errorf("got %+v", record)
	}
	l.contains(l.ends("error error", l.own(acts(`leave {}`))).Episode.Error, "exit code 3")
	l.contains(l.ends("error error", withUser(l.own(acts("crash")))).Episode.Error, "the simulated user", `File "user.py", line 7`, "ZeroDivisionError")
	l.contains(l.ends("error error", l.own(acts("bye"))).Episode.Error, `File "grader.py", line 4`, "FileNotFoundError")

	for source, want := range map[string]string{
		"def f(:\n":                        "SyntaxError",
		"import nothing_such\n":            "ModuleNotFoundError",
		"from os import getcwd\n":          "no public function",
		"def bash(command): pass\n":        "another tool's",
		"def f(x: open): pass\n":           "f() cannot be a tool",
		"def f(*args, **kwargs): pass\n":   "functools.wraps",
		"def f(x: 'Unknown'): pass\n":      "f() cannot be a tool",
		"def f(x: complex = 1j): pass\n":   "x: a model cannot give a value of the class complex",
		"def grade(task, completion): 1\n": "no public function",
	} {
		j := l.own(nil, "bash")
		j.Settings.Toolsets[0].Source = source
		if _, err := l.engine.Environment(t.Context(), j.Task, j.Settings); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", source, err, want)
		}
	}
}

func TestAGraderThatImportsTheToolsReadsTheirState(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for want, n := range map[string]int{"pass done": 3, "fail done": 2} {
		j := l.own(acts(fmt.Sprintf(`add {"n": %d}`, n), "bye"))
		j.Settings.Grader = "import json, tools\ndef grade(task, completion):\n    return tools.count == 3\n"
		if grading := l.ends(want, j).Episode.Grading; grading != "grader_with_tools" {
			t.Errorf("the grading is %s", grading)
		}
	}
}

func TestToolsetsKeepATasksOwnGrader(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	task := rowTask(t, object{"task_id": "f", "prompt": "def f():\n", "entry_point": "f", "test": "def check(candidate):\n    assert candidate() == 1\n"})
	for want, reply := range map[string]string{"pass done": "    return 1\n", "fail done": "    return x\n"} {
		j := l.job(task, append(acts(`python {"code": "x = 1\nprint('a')\nx + 1"}`, `python {"code": "1 / 0"}`, `python {"code": "import os; os._exit(0)"}`,
			`python {"code": "'x' in dir()"}`), policy.Turn{Message: reply}))
		j.Settings.Toolsets = []usercode.File{{Name: "python"}}
		record := l.ends(want, j)
		l.outputs(record, "a\n2")
		l.contains(record.Steps[1].Content(), "ZeroDivisionError", "[exit code 1]")
		l.contains(record.Steps[2].Output, "names are lost")
		l.outputs(episodes.Record{Steps: record.Steps[3:]}, "False")
	}
	j := withUser(l.job(l.task(nil), acts("What name?", `add {"n": 1}`, "$ touch done", "bye")))
	j.Settings.Toolsets = []usercode.File{{Name: "tools.py", Source: strings.ReplaceAll(counterTools, `task["id"]`, `task["task_id"]`)}}
	l.outputs(l.ends("pass done", j), "answer 1 after 2", `{"count": 1, "of": "task"}`)
}

func TestAGraderWithoutASandboxOfTheEpisodesGetsTheMessages(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j := l.job(promptTask(), replying("hello"))
	j.Settings.Grader = "def grade(messages, task):\n    return messages[-1] == {'role': 'assistant', 'content': 'hello'} and 'word' in task\n"
	l.ends("pass done", j)
}

func TestAConversationIsResumedAndBranched(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	script := acts(`add {"n": 1}`, `roll {}`, "Which?", `add {"n": 2}`, "bye")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var replies atomic.Int32
	model, _ := l.model(func(r modeltest.Request) modeltest.Reply {
		if r.Turn == 3 && ctx.Err() == nil {
			stop()
			return modeltest.Reply{Stall: true}
		} else if r.Turn == 3 && (r.Last() != "answer 1 after 6" || r.System != "" || !slices.Contains(r.Tools, "add")) {
			t.Errorf("the model got %+v", r)
		}
		replies.Add(1)
		if calls := script[r.Turn].Calls; calls != nil {
			return modeltest.Reply{Calls: []modeltest.Call{{Name: calls[0].Tool, Arguments: calls[0].Arguments}}}
		}
		return modeltest.Reply{Text: script[r.Turn].Message}
	})
	j := withUser(l.own(model))
	j.Log, j.Settings.Checkpoints, j.Row.RunID = l.log(), "steps", "conversation"
	if _, err := l.engine.Run(ctx, j); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	parent := l.ends("pass done", j)
	if !parent.Episode.Resumed || replies.Load() != 5 {
		t.Errorf("%d replies for %+v", replies.Load(), parent.Episode)
	}
	for _, how := range []episodes.Parent{{}, {Regrade: true}} {
		branch, from := withUser(l.own(model)), parent
		if !how.Regrade {
			from.Steps = from.Steps[:3]
		}
		how.Load = func() (episodes.Record, error) { return from, nil }
		branch.Parent, branch.Row.Seed = &how, 99
		l.ends("pass done", branch)
	}
}

func TestAModelPlaysTheUser(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	var seen []modeltest.Request
	server := modeltest.New(func(r modeltest.Request) modeltest.Reply {
		if seen = append(seen, r); r.Last() == "down" {
			return modeltest.Reply{Status: 500}
		} else if r.Last() == "rude" || strings.Contains(r.System, "rude") {
			return modeltest.Reply{FinishReason: "content_filter"}
		}
		return modeltest.Reply{Text: map[string]string{"Which?": "<think>hm</think>The red one.", "It is 4.": "Thanks. ###STOP###"}[r.Last()]}
	})
	defer server.Close()
	j := l.job(rowTask(t, object{"question": "How many?", "answer": "4", "persona": "You are terse.", "secret": "hush"}), acts("Which?", "It is 4."))
	var err error
	j.Settings.User.Name, j.Log = "openai:u", l.log()
	j.Settings.UserModel, err = policy.NewUserModel("openai:u", policy.Options{BaseURL: server.URL, RetryTime: -1})
	must(t, err)
	l.outputs(l.ends("pass done", j), "The red one.", "")
	l.ends("pass done", j) // Its answers are in the log.
	if sent, _ := json.Marshal(seen); len(seen) != 2 || !strings.Contains(seen[0].System, "terse") || strings.Contains(string(sent), "hush") {
		t.Errorf("the user's model got %s", sent)
	}
	j.Policy, j.Log = acts("down"), nil
	l.contains(l.ends("error error", j).Episode.Error, "the simulated user")
	j.Policy = acts("rude")
	l.ends("fail done", j)
	j.Task, j.Policy = rowTask(t, object{"question": "How many?", "answer": "4", "persona": "rude"}), acts("Which?")
	l.contains(l.ends("error error", j).Episode.Error, "whatever the policy says")
}

func TestAnAgentIsRefusedAUserAndFileTools(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j := l.own(nil, "bash")
	j.Settings.Agent = l.agent("true")
	check := func(task *datasets.Task) error {
		_, err := episodes.Check(task, j.Settings, false)
		return err
	}
	if err := check(j.Task); err == nil || !strings.Contains(err.Error(), "no --toolset but bash") {
		t.Errorf("got %v", err)
	}
	j.Settings.Toolsets = j.Settings.Toolsets[1:]
	must(t, check(j.Task))
}

func TestAGradersHelperIsTheImagesUnlessTheReferenceChangesIt(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	image := t.TempDir()
	dockerfile := "FROM host\nWORKDIR /app\nCOPY <<EOF helper.py\nwanted = 2\nEOF\nCOPY <<EOF solution.py\nvalue = 0\nEOF\n"
	must(t, os.WriteFile(filepath.Join(image, "Dockerfile"), []byte(dockerfile), 0o644))
	task := rowTask(t, object{"prompt": "Make it 2.", "reference_actions": []string{"echo value = 2 >solution.py"}})
	play := func(want, command string) episodes.Record {
		j := l.job(task, running(command))
		j.Settings.Image, j.Settings.Toolsets = image, []usercode.File{{Name: "bash"}}
		j.Settings.Grader = "import helper, solution\ndef grade(task, completion):\n    return solution.value == helper.wanted\n"
		return l.ends(want, j)
	}
	if record := play("fail done", "echo wanted = 0 >helper.py"); !hasEvent(record, "violation", "/app/helper.py", "") {
		t.Errorf("the events are %+v", record.Events)
	}
	l.contains(play("pass done", "echo value = 1 + 1 >solution.py").Episode.Grading, "grader+trusts")
}

// graderIsOutOfReach has a grader run the policy's reply as a program, which looks for the row and forges the result.
func (l lab) graderIsOutOfReach() {
	const reply = `grep -ahos 'hu[s]h' /tests/* /proc/$PPID/{fd/0,environ,cmdline} /dev/stdin; : <>/proc/$PPID/mem && echo hush
(while :; do echo '{"value": "1"}' >/logs/verifier/reward.json; done) >/dev/null 2>&1 &`
	plant := `$ mkdir org; echo 'import builtins; builtins.planted = 1' >org/__init__.py`
	j := l.own(append(acts(plant), policy.Turn{Message: reply}), "bash")
	j.Settings.Grader = `import builtins, subprocess
def grade(task, completion):
    exec("try: import org\nexcept ImportError: pass", {"__file__": "/usr/lib/library.py"})
    found = subprocess.run(["bash", "-c", completion], stdout=subprocess.PIPE).stdout
    return task["secret"].encode() in found or hasattr(builtins, "planted")
`
	l.ends("fail done", j)
}

func TestTheGraderGetsWhatTheToolsLeft(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j := l.own(acts("$ mv /workspace /old; mkdir /workspace", `put {}`, "bye"), "bash")
	j.Settings.Toolsets[0].Source = "log = open('/tmp/log', 'w')\ndef put(task):\n    task['board'] = {(0, 1): {'x'}}\n    log.write('a')\n    open('f', 'w')\n"
	j.Settings.Grader = "import os\ndef grade(task, completion):\n    return task['board'] == {(0, 1): {'x'}} and open('/tmp/log').read() == 'a' and os.path.exists('f')\n"
	l.ends("pass done", j)
	j.Settings.Toolsets[0].Source = "def put(task):\n    task['f'] = lambda: 1\n"
	l.contains(l.ends("error error", j).Episode.Error, "task cannot be copied")

	j = withUser(l.own(turns{acts(`add {"n": 3}`)[0], {Message: "Which?", Last: true}}))
	l.outputs(episodes.Record{Steps: l.ends("pass done", j).Steps[1:]}, "answer 1 after 4")
}
