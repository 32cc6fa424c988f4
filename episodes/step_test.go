package episodes_test

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/policy"
)

func (l lab) shellSteps() {
	record := l.play("pass done", l.task(nil),
		`sleep 600 & echo hi`, `kill -0 $! && echo alive`, `read x; echo $?`,
		`touch done /logs/artifacts/a /logs/agent/b; cd /tmp; export A=1`, `pwd; echo $A`, `exit 3`, `pwd; echo $A`, `printf '\xff\x00ok'`)
	l.outputs(record, "hi", "alive", "1", "", "/tmp\n1", "", "/tmp\n1")
	if code := record.Steps[5].ExitCode; code == nil || *code != 3 {
		l.Errorf("exit 3 gave %+v", record.Steps[5])
	}
	if step := record.Steps[7]; !utf8.ValidString(step.Output) || !strings.HasSuffix(step.Output, "ok") || step.OutputBytes != 4 {
		l.Errorf("binary output gave %+v", step)
	}
	if !hasEvent(record, "file_change", "/workspace/done", "") {
		l.Errorf("no event for the new file: %+v", record.Events)
	}
}

// sleepers prints how many processes are sleep 999.
const sleepers = `n=0; for f in /proc/[0-9]*/cmdline; do [ "$(tr '\0' ' ' 2>/dev/null <$f)" = "sleep 999 " ] && n=$((n+1)); done; echo $n`

func (l lab) stepTimeout() {
	j := l.job(l.task(nil), running(`echo a; setsid sleep 999 & sleep 999`, sleepers, `touch done`))
	j.Settings.Timeout = stretched(time.Second)
	record := l.ends("pass done", j)
	l.outputs(record, "a", "0")
	if step := record.Steps[0]; !step.TimedOut || step.ExitCode != nil {
		l.Errorf("got %+v", step)
	}
}

func (l lab) hugeOutput() {
	size := int64(1 << 30)
	if onSlowHost() {
		size = 8 << 20
	} else if os.Getenv("REPRISE_TEST_BACKEND") == "gvisor" { // Its pipes would take minutes.
		size = 64 << 20
	}
	j := l.job(l.task(nil), running(fmt.Sprintf(`printf start; head -c %d /dev/zero; printf end`, size)))
	_, err := l.engine.Prepare(l.Context(), j.Task, j.Settings)
	must(l, err)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	step := l.ends("fail done", j).Steps[0]
	runtime.ReadMemStats(&after)
	if !step.Truncated || step.OutputBytes != size+8 || len(step.Output) > 128<<10 ||
		!strings.HasPrefix(step.Output, "start") || !strings.HasSuffix(step.Output, "end") {
		l.Errorf("truncated %v, %d bytes of %d", step.Truncated, len(step.Output), step.OutputBytes)
	}
	if grown := after.TotalAlloc - before.TotalAlloc; grown > 32<<20 {
		l.Errorf("the host allocated %d bytes", grown)
	}
}

func calling(tool, arguments string) policy.Turn {
	return policy.Turn{Calls: []policy.Call{{Tool: tool, Arguments: arguments}}}
}

func (l lab) fileTools() {
	record := l.ends("pass done", l.job(l.task(taskFiles{"tests/test.sh": rewardIf(`test -s '/workspace/-a b/$(c)'`)}), turns{
		calling(policy.WriteFile, `{"path": "-a b/$(c)", "content": "é 'x' $HOME\n"}`),
		calling(policy.ReadFile, `{"path": "/workspace/-a b/$(c)"}`),
		calling(policy.ReadFile, `{"path": "missing"}`),
	}))
	l.outputs(record, "", "é 'x' $HOME")
	if step := record.Steps[2]; *step.ExitCode == 0 || !strings.Contains(step.Output, "missing") {
		l.Errorf("reading a missing file gave %+v", step)
	}
}

func (l lab) brokenLimits() {
	task := l.task(nil)
	// The neighbour's sandbox is open for as long as the others break theirs.
	neighbour := interrupted{running(`kept=1`, `test $kept && touch done`), 1, func() {
		for reason, command := range map[string]string{
			"out_of_memory": `python3 -c 'x = [b"x" * (16 << 20) for _ in range(512)]'`,
			"process_limit": `for i in {1..300}; do sleep 600 & done; wait`,
			"disk_full":     `for i in {1..64}; do head -c 4M /dev/zero >/tmp/$i; done`,
		} {
			if record := l.play("fail "+reason, task, "touch done", command, "true"); len(record.Steps) != 2 || *record.Episode.Reward != 0 {
				l.Errorf("%s: got %+v", reason, record.Episode)
			}
		}
	}}
	l.ends("pass done", l.job(task, neighbour))
}

func (l lab) attemptsApart() {
	task := l.task(nil)
	const draw = `python3 -c 'import random; print(random.random())'`
	const read = `head -c 16 /dev/urandom | od -An -tx1`
	var second episodes.Record
	began := time.Now()
	first := l.ends("fail done", l.job(task, interrupted{running(`date +%s`, draw, read, `echo one >>f`, `cat f`), 4, func() {
		second = l.play("fail done", task, `date +%s`, draw, read, `echo two >>f`, `cat f`)
	}}))
	if a, b := first.Steps, second.Steps; a[1].Output == b[1].Output || a[2].Output == b[2].Output || a[4].Output != "one\n" || b[4].Output != "two\n" {
		l.Errorf("got %+v\nand %+v", a, b)
	}
	if now, _ := strconv.ParseInt(strings.TrimSpace(first.Steps[0].Output), 10, 64); now < began.Unix()-2 || now > time.Now().Unix()+2 {
		l.Errorf("the guest's clock says %d at %d", now, began.Unix())
	}
	if a, b := first.Episode, second.Episode; a.Snapshot == "" || a.Environment == "" || a.Snapshot != b.Snapshot || a.Environment != b.Environment {
		l.Errorf("the starts differ: %+v and %+v", a, b)
	}
}

// timeBudgets also shows that the work so far is graded.
func (l lab) timeBudgets() {
	limit := stretched(time.Second)
	j := l.job(l.task(nil), running(`touch done; sleep 999`, `rm done`))
	j.Settings.MaxSandboxTime = limit
	l.ends("pass max_sandbox_time", j)

	task := l.task(taskFiles{"task.toml": fmt.Sprintf("[agent]\ntimeout_sec = %f", limit.Seconds()), "solution/solve.sh": "sleep 999"})
	l.ends("fail timeout", l.job(task, l.oracle()))
}

func TestACallThatComesTooLateIsNotRun(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	late := interrupted{running("touch done"), 0, func() { time.Sleep(20 * time.Millisecond) }}
	record := l.ends("fail timeout", l.job(l.task(taskFiles{"task.toml": "[agent]\ntimeout_sec = 0.01"}), late))
	l.outputs(record, "error: the time is up")
}

func TestBudgetsStopAModelThatNeverWould(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	model, _ := l.model(func(modeltest.Request) modeltest.Reply {
		reply := modeltest.Bash("touch done")
		reply.Calls, reply.Delay = append(reply.Calls, reply.Calls[0]), 2*time.Millisecond
		return reply
	})
	for reason, test := range map[string]struct {
		set   func(*episodes.Settings)
		steps int
	}{
		"max_steps":      {func(s *episodes.Settings) { s.MaxSteps = 3 }, 3},
		"max_tokens":     {func(s *episodes.Settings) { s.MaxTokens = 31 }, 6},
		"max_model_time": {func(s *episodes.Settings) { s.MaxModelTime = time.Millisecond }, 2},
	} {
		j := l.job(l.task(nil), model)
		test.set(&j.Settings)
		record := l.ends("pass "+reason, j)
		if len(record.Steps) != test.steps {
			t.Errorf("%s: %d steps, want %d", reason, len(record.Steps), test.steps)
		}
		l.tokensAddUp(record, (test.steps+1)/2)
	}
}

// tokensAddUp checks the row and its steps against so many of modeltest's replies.
func (l lab) tokensAddUp(record episodes.Record, replies int) {
	l.Helper()
	var input, output int64
	for _, step := range record.Steps {
		input, output = input+step.InputTokens, output+step.OutputTokens
	}
	if row := record.Episode; row.InputTokens != input || row.OutputTokens != output || input != int64(10*replies) || output != int64(5*replies) {
		l.Errorf("the row has %d and %d tokens, and its steps %d and %d, for %d replies", row.InputTokens, row.OutputTokens, input, output, replies)
	}
}

func TestMalformedCallsGoBackToTheModel(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	calls := []struct{ tool, arguments, answer string }{
		{"bash", `{"command": "ls`, "not a JSON object"},
		{"bash", `["ls"]`, "not a JSON object"},
		{"bash", `null`, `needs the argument "command"`},
		{"bash", `{"command": 7}`, `needs the argument "command"`},
		{"bash", `{"command": "a\u0000"}`, "NUL"},
		{"bash", `{"command": "` + strings.Repeat("x", 1<<20+1) + `"}`, "longer than the limit"},
		{"write_file", `{"path": "a"}`, `needs the argument "content"`},
		{"python", `{}`, "there is no tool"},
		{"solve", `{}`, "there is no tool"},
	}
	var seen sync.Map
	model, _ := l.model(func(r modeltest.Request) modeltest.Reply {
		if seen.Store(r.Turn-1, r.Last()); r.Turn == len(calls) {
			return modeltest.Reply{Text: "I give up"}
		}
		return modeltest.Reply{Calls: []modeltest.Call{{Name: calls[r.Turn].tool, Arguments: calls[r.Turn].arguments}}}
	})
	record := l.ends("fail done", l.job(l.task(nil), model))
	for i, call := range calls {
		observation, _ := seen.Load(i)
		if l.contains(fmt.Sprint(observation), call.answer); record.Steps[i].ExitCode != nil {
			t.Errorf("call %d was run", i)
		}
	}
}

func (l lab) modelEpisodes() {
	task := l.task(nil)
	after := func(second modeltest.Reply) episodes.Job {
		model, _ := l.model(func(r modeltest.Request) modeltest.Reply {
			if r.Turn == 0 {
				return modeltest.Bash("touch done; echo made")
			}
			return second
		})
		return l.job(task, model)
	}
	record := l.ends("pass done", after(modeltest.Reply{Text: "Finished.", Reasoning: "it is there"}))
	l.tokensAddUp(record, 2)
	l.contains(record.Steps[0].Prompt, task.Prompt)
	last := record.Steps[1]
	if l.contains(last.Prompt, "made"); last.Message != "Finished." || last.Reasoning != "it is there" || last.Tool != "" || last.Turn != 1 {
		l.Errorf("the reply's step is %+v", last)
	}

	l.ends("pass context_limit", after(modeltest.Reply{Status: 400, Text: "maximum context length is 8 tokens"}))
	record = l.ends("error error", after(modeltest.Reply{Status: 500, Text: "down"}))
	l.contains(record.Episode.Error, "500")
	l.tokensAddUp(record, 1)
}
