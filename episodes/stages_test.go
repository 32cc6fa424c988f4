package episodes_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/policy"
)

// staged loads a task with the stages a, b and c, each solved by a file of its own name. The set-ups and the
// verifiers add to the file /tmp/trail. top goes above the steps in task.toml, and more[NAME] below a step's name.
func (l lab) staged(top string, more map[string]string, files taskFiles) *datasets.Task {
	l.Helper()
	all := taskFiles{"instruction.md": absent, "solution/solve.sh": absent, "task.toml": top + "\n",
		"tests/test.sh": rewardIf(`echo v$(cat /tests/name) >>/tmp/trail; test -e $(cat /tests/name)`)}
	for _, name := range []string{"a", "b", "c"} {
		all["task.toml"] += fmt.Sprintf("[[steps]]\nname = %q\n%s\n", name, more[name])
		dir := "steps/" + name + "/"
		all[dir+"instruction.md"], all[dir+"tests/name"], all[dir+"solution/solve.sh"] = name, name, "touch "+name
		all[dir+"workdir/setup.sh"] = "echo s" + name + " >>/tmp/trail"
	}
	return l.task(all.with(files))
}

// byStage is a policy with commands for each stage, which it knows by its prompt.
type byStage map[string][]string

func (p byStage) Start(_ context.Context, brief policy.Brief) (policy.Actor, error) {
	return running(p[brief.Prompt]...), nil
}

var solving = byStage{"a": {"touch a"}, "b": {"touch b"}, "c": {"touch c"}}

// scored checks the episode's reward, and those of the stages that it reached.
func (l lab) scored(record episodes.Record, reward float64, stages ...float64) {
	l.Helper()
	var got []float64
	for _, name := range []string{"a", "b", "c"} {
		if value, reached := record.Episode.Scores[name+"/reward"]; reached {
			got = append(got, value)
		}
	}
	if row := record.Episode; *row.Reward != reward || !slices.Equal(got, stages) {
		l.Errorf("got the reward %v and %v, want %v and %v\n%s", *row.Reward, row.Scores, reward, stages, row.GraderOutput)
	}
}

const showTrail = `echo $(cat /tmp/trail)`

func (l lab) stagesInOrder() {
	const look = `echo $(ls -A . /tests /logs/* | grep -v :) $PWD $SET; `
	task := l.staged("", map[string]string{"b": "healthcheck.command = 'test -e late'\nverifier.environment_mode = 'separate'"}, taskFiles{
		"steps/b/workdir/late": "", "steps/b/workdir/setup.sh": "echo sb >>/tmp/trail; rm $0", "steps/c/workdir/setup.sh": absent,
		"steps/a/tests/only": "", "steps/c/tests/test.sh": rewardIf("test ! -e /tests/only -a -e c"),
	})
	record := l.ends("pass done", l.job(task, byStage{
		"a": {look + "touch a /logs/agent/log /logs/artifacts/kept; export SET=1; cd /; sleep 600 & echo $! >/tmp/job"},
		"b": {look + "touch b"},
		"c": {showTrail + "; kill $(cat /tmp/job) && touch c"},
	}))
	l.outputs(record, "setup.sh /workspace", "", "a late /workspace", "", "sa va sb")
	l.scored(record, 1, 1, 1, 1)
	var stages string
	for _, step := range record.Steps {
		stages += step.Stage
	}
	if stages != "aabbcc" || record.Episode.Grading != "shared+separate" || hasEvent(record, "file_change", "/workspace/late", "") {
		l.Errorf("the steps are of the stages %s; the grading is %s; the events are %+v", stages, record.Episode.Grading, record.Events)
	}
	l.scored(l.ends("pass done", l.job(task, l.oracle())), 1, 1, 1, 1)
}

func TestStagesAreScoredAsByHarbor(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	play := func(want, top string, more map[string]string, files taskFiles, p policy.Policy) episodes.Record {
		t.Helper()
		return l.ends(want, l.job(l.staged(top, more, files), p))
	}
	const final = "multi_step_reward_strategy = 'final'"
	skipB := byStage{"a": {"touch a"}, "c": {"touch c"}}
	l.scored(play("fail done", "", nil, nil, skipB), 2.0/3, 1, 0, 1)
	l.scored(play("pass done", final, nil, nil, skipB), 1, 1, 0, 1)
	l.scored(play("fail min_reward", "", map[string]string{"b": "min_reward = 0.5"}, nil, skipB), 0.5, 1, 0)
	l.scored(play("fail min_reward", final, map[string]string{"b": "min_reward = 0.5"}, nil, skipB), 0, 1, 0)

	named := taskFiles{"steps/a/tests/test.sh": `echo '{"reward": 1, "style": 0.75}' >/logs/verifier/reward.json`}
	record := play("fail min_reward", "", map[string]string{"a": "min_reward.style = 0.75", "b": "min_reward.style = 0"}, named, skipB)
	if want := map[string]float64{"reward": 0.5, "style": 0.375, "a/reward": 1, "a/style": 0.75, "b/reward": 0}; !maps.Equal(record.Episode.Scores, want) {
		t.Errorf("got the scores %v", record.Episode.Scores)
	}

	// The stages that a spent budget leaves undone count.
	j := l.job(l.staged("", nil, nil), solving)
	j.Settings.MaxSteps = 1
	l.scored(l.ends("fail max_steps", j), 1.0/3, 1, 0, 0)
	// A stage's time is its own, and calls that it had no time for are not left to the next.
	late := policy.Turn{Calls: slices.Concat(running("sleep 600")[0].Calls, running("touch a b")[0].Calls)}
	l.scored(play("fail timeout", "agent.timeout_sec = 0.2", nil, nil, turns{late}), 0, 0, 0, 0)
	l.scored(play("fail done", "", map[string]string{"a": "agent.timeout_sec = 0.2"}, nil, byStage{"a": {"sleep 600"}, "b": {"touch b"}}), 1.0/3, 0, 1, 0)
}

func TestEachStageHasItsOwnUser(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("a sandbox may have only one user")
	}
	l := newLab(t)
	task := l.staged("", map[string]string{"b": "agent.user = 1234"}, taskFiles{"steps/b/workdir/setup.sh": "id -u >/tmp/setup"})
	record := l.ends("fail done", l.job(task, byStage{"a": {"id -u"}, "b": {"id -u; cat /tmp/setup"}, "c": {"id -u"}}))
	l.outputs(record, "0", "", "1234\n1234", "", "0")
}

func TestAStageThatBreaksIsBlamedRightly(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const needsA = "healthcheck = {command = 'test -f a', retries = 1}"
	// No policy gains by keeping a stage from being graded.
	l.scored(l.ends("fail setup_failed", l.job(l.staged("", map[string]string{"b": needsA}, nil), byStage{"a": {"mkdir a"}})), 1.0/3, 1, 0)
	silent := taskFiles{"steps/b/tests/test.sh": "test -f a || exit\n" + rewardIf("test -e b")}
	l.scored(l.ends("fail no_reward", l.job(l.staged("", nil, silent), byStage{"a": {"mkdir a"}})), 1.0/3, 1, 0)
	l.scored(l.ends("fail no_reward", l.job(l.staged("", nil, silent), byStage{})), 0, 0, 0)
	locked := l.staged("metadata.reprise.locked = ['/workspace/rules']", nil, nil)
	l.scored(l.ends("fail violation", l.job(locked, byStage{"a": {"touch a"}, "b": {"touch b rules"}})), 0, 1, 0)

	for _, name := range []string{"a", "b"} {
		broken := l.staged("", nil, taskFiles{"steps/" + name + "/workdir/setup.sh": "echo no luck; exit 4"})
		l.contains(l.ends("error error", l.job(broken, solving)).Episode.Error, `stage "`+name+`"`, "code 4", "no luck")
	}
	l.contains(l.ends("error error", l.job(l.staged("", nil, taskFiles{"steps/b/tests/test.sh": ":"}), solving)).Episode.Error, "no reward")

	_, err := l.engine.Open(t.Context(), l.job(locked, nil))
	l.contains(fmt.Sprint(err), `"task" has stages`)
}

func TestEachStageIsCalibratedAfterTheReferencesEarlierOnes(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const install = `test -e a && mkdir -p /usr/local/bin && printf '#!/bin/sh\necho own\n' >/usr/local/bin/sort && chmod +x /usr/local/bin/sort`
	usesSort := rewardIf(`test "$(sort </dev/null)" = own`)
	task := l.staged("", nil, taskFiles{"steps/b/solution/solve.sh": install, "steps/b/tests/test.sh": usesSort})
	record := l.ends("pass done", l.job(task, byStage{"a": {"touch a"}, "b": {install}, "c": {"touch c"}}))
	l.contains(record.Episode.Grading, "trusts")
	// What a later stage trusts is still held back from an earlier one.
	task = l.staged("", nil, taskFiles{"steps/b/solution/solve.sh": install, "steps/b/tests/test.sh": usesSort, "steps/a/tests/test.sh": usesSort})
	l.scored(l.ends("fail done", l.job(task, byStage{"a": {"touch a; " + install}})), 1.0/3, 0, 1, 0)
}

func TestAResumeBuysNoStagesRepliesTwice(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for _, c := range []struct{ first, stopAt, bought string }{
		{"touch a", "b0", "a0 a1 b0 b1 c0 c1"},
		{"touch a", "c1", "a0 a1 b0 b1 c0 c1"},
		// The replay prints something else, so all that followed is taken back.
		{"touch a; head -c9 /dev/urandom | base64", "b1", "a0 a1 b0 a1 b0 b1 c0 c1"},
	} {
		var mu sync.Mutex
		var bought []string
		ctx, stop := context.WithCancel(t.Context())
		commands := byStage{"a": {c.first}, "b": {"touch b"}, "c": {showTrail + "; touch c"}}
		model, _ := l.model(func(r modeltest.Request) modeltest.Reply {
			mu.Lock()
			defer mu.Unlock()
			stage := r.Messages[0].Content // Each stage is a conversation of its own.
			if turn := fmt.Sprint(stage, r.Turn); turn != c.stopAt || ctx.Err() != nil {
				bought = append(bought, turn)
				return modeltest.Commands(commands[stage]...)(r)
			}
			stop()
			return modeltest.Reply{Stall: true}
		})
		j := l.job(l.staged("", nil, nil), model)
		j.Log = l.log()
		if _, err := l.engine.Run(ctx, j); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		for range 2 { // The second time there is nothing left to do.
			record := l.ends("pass done", j)
			l.outputs(episodes.Record{Steps: record.Steps[4:]}, "sa va sb vb sc")
			l.scored(record, 1, 1, 1, 1)
		}
		if got := strings.Join(bought, " "); got != c.bought {
			t.Errorf("stopped at %s, the model gave %s", c.stopAt, got)
		}
		stop()
	}
}

func (l lab) stagesFromARecord() { l.branchesAndRegradesStages("final") }

func TestStagesAreBranchedAndRegradedByAReplay(t *testing.T) { newLab(t).branchesAndRegradesStages("") }

func (l lab) branchesAndRegradesStages(checkpoints string) {
	from := func(parent episodes.Record, steps int, how episodes.Parent, task *datasets.Task, p policy.Policy) episodes.Job {
		j := l.job(task, p)
		parent.Steps = parent.Steps[:steps]
		how.Load = func() (episodes.Record, error) { return parent, nil }
		j.Parent = &how
		return j
	}
	replay := checkpoints == ""
	task := l.staged("", map[string]string{"b": "min_reward = 1"}, nil)
	j := l.job(task, byStage{"a": {"touch a"}, "b": {"rm a"}})
	j.Settings.Checkpoints, j.Row.RunID = checkpoints, "stages"
	parent := l.ends("fail min_reward", j)

	// The first stage's result stands, although its file is gone by now.
	further := byStage{"b": {"", "touch b"}, "c": {showTrail + "; touch c"}}
	branch := l.ends("pass done", from(parent, 3, episodes.Parent{Replay: replay}, task, further))
	l.outputs(episodes.Record{Steps: branch.Steps[5:]}, "sa va sb vb sc")
	if replay {
		l.scored(l.ends("pass done", from(branch, 7, episodes.Parent{Regrade: true, Replay: true}, task, l.policy("nop", policy.Options{}))), 1, 1, 1, 1)
	}

	regrade := func(want string, task *datasets.Task) episodes.Record {
		l.Helper()
		j := from(parent, 4, episodes.Parent{Regrade: true, Replay: replay}, task, l.policy("nop", policy.Options{}))
		must(l, episodes.CheckRegrade(&parent, &j))
		return l.ends(want, j)
	}
	l.scored(regrade("fail min_reward", task), 0.5, 1, 0)
	other := taskFiles{"steps/a/tests/test.sh": rewardIf("test ! -e a")}
	l.scored(regrade("fail min_reward", l.staged("", map[string]string{"b": "min_reward = 1"}, other)), 0, 0, 0)
	l.contains(regrade("error error", l.staged("", nil, nil)).Episode.Error, `never given the stage "c"`)
}

func TestALaterStageDoesNotHideACutReply(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	model, _ := l.model(func(r modeltest.Request) modeltest.Reply {
		stage := r.Messages[0].Content
		reply := modeltest.Commands("touch " + stage)(r)
		if stage == "b" {
			reply.FinishReason = "length"
		}
		return reply
	})
	l.scored(l.ends("fail length", l.job(l.staged("", nil, nil), model)), 2.0/3, 1, 0, 1)
}
