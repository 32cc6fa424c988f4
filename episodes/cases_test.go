package episodes_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/policy"
)

// TestCases holds all that depends on the backend. It needs only python3, bash and coreutils in the
// image, and five environments: a plain one, one with a service, one with a user's files, a verifier's own, and a grader's.
func TestCases(t *testing.T) {
	engine := newEngine(t)
	for _, test := range []struct {
		name string
		run  func(lab)
	}{
		{"ShellSteps", lab.shellSteps},
		{"TimedOutStepKeepsItsOutput", lab.stepTimeout},
		{"HugeOutputIsClipped", lab.hugeOutput},
		{"FileTools", lab.fileTools},
		{"BrokenLimitsFailOnlyTheirEpisode", lab.brokenLimits},
		{"AttemptsAreApart", lab.attemptsApart},
		{"TimeBudgets", lab.timeBudgets},
		{"TestsAndSolutionAreHidden", lab.hidden},
		{"RewardCannotBeForged", lab.forgery},
		{"CheatsEarnNothing", lab.basicCheats},
		{"OpenFilesAreNotInherited", lab.openFilesAreNotInherited},
		{"BlameForAMissingReward", lab.missingReward},
		{"SharedVerifierMeetsTheServices", lab.services},
		{"SeparateVerifierIsPristine", lab.separate},
		{"SeparateVerifierTakesOnlyArtifacts", lab.artifacts},
		{"VerifierHasItsOwnImage", lab.verifierImage},
		{"NetworkIsGrantedByPhase", lab.networkWishes},
		{"FilesArePlacedAsByHarbor", lab.harborFiles},
		{"StagesFollowOneAnother", lab.stagesInOrder},
		{"StagesAreBranchedAndRegraded", lab.stagesFromARecord},
		{"OwnGrader", lab.ownGrader},
		{"OwnEnvironment", lab.ownEnvironment},
		{"OwnFilesAreHidden", lab.ownFilesAreHidden},
		{"OwnGraderIsOutOfReach", lab.graderIsOutOfReach},
		{"OwnStateIsCopied", lab.ownStateIsCopied},
		{"OwnToolsHaveTimeLimits", lab.ownTimeLimits},
		{"ModelActsAndItsFaultsAreNotZeros", lab.modelEpisodes},
		{"ResumeAsksForNoReplyTwice", lab.resume},
		{"UnfaithfulReplayStartsAfresh", lab.afresh},
		{"KilledSandboxIsRetried", lab.killedSandbox},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(lab{t, engine}) })
	}
}

// lab is a test with an engine.
type lab struct {
	*testing.T
	engine *episodes.Engine
}

func newLab(t *testing.T) lab { return lab{t, newEngine(t)} }

func onSlowHost() bool { return os.Getenv("REPRISE_TEST_SLOW") != "" }

// stretched is a time limit as an emulated host needs it.
func stretched(d time.Duration) time.Duration {
	if onSlowHost() {
		return 8 * d
	}
	return d
}

// rewardIf is a test.sh that gives 1 if a shell command succeeds.
func rewardIf(command string) string {
	return "#!/bin/bash\nif " + command + "; then r=1; else r=0; fi\necho $r >/logs/verifier/reward.txt\n"
}

// taskFiles are a task's files by name.
type taskFiles map[string]string

// absent is the content of a file that a task lacks.
const absent = "\x00"

// task loads a Harbor task. By default it is solved by a file named done.
func (l lab) task(files taskFiles) *datasets.Task {
	l.Helper()
	dir := filepath.Join(l.TempDir(), "task")
	usual := taskFiles{
		"task.toml": "", "instruction.md": "Make a file named done.",
		"tests/test.sh": rewardIf("test -e done"), "solution/solve.sh": "touch done",
	}
	for name, text := range usual.with(files) {
		if text != absent {
			must(l, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
			must(l, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
		}
	}
	set, err := datasets.Load(l.Context(), dir)
	must(l, err)
	return &set.Tasks[0]
}

// job has small limits, the same in every test so that they share snapshots.
func (l lab) job(task *datasets.Task, p policy.Policy) episodes.Job {
	j := job(task, p)
	j.Settings.Memory, j.Settings.Disk, j.Settings.Processes = 256<<20, 32<<20, 64
	return j
}

// ends runs a job and checks its "verdict stop_reason".
func (l lab) ends(want string, j episodes.Job) episodes.Record {
	l.Helper()
	record := run(l, l.engine, j)
	if expect(l, record, want); record.Episode.Steps != len(record.Steps) {
		l.Errorf("the row counts %d steps of %d", record.Episode.Steps, len(record.Steps))
	}
	if row := record.Episode; row.Verdict+" "+row.StopReason != want {
		for _, step := range record.Steps {
			l.Logf("%.200s\n%.500s", step.Arguments, step.Output)
		}
		l.FailNow()
	}
	return record
}

func (l lab) play(want string, task *datasets.Task, commands ...string) episodes.Record {
	l.Helper()
	return l.ends(want, l.job(task, running(commands...)))
}

func (l lab) policy(spec string, options policy.Options) policy.Policy {
	l.Helper()
	p, err := policy.New(spec, options)
	must(l, err)
	return p
}

func (l lab) oracle() policy.Policy { return l.policy("oracle", policy.Options{}) }

// model is a policy behind a scripted server, whose faults are not retried.
func (l lab) model(script func(modeltest.Request) modeltest.Reply) (policy.Policy, *modeltest.Server) {
	server := modeltest.New(script)
	l.Cleanup(server.Close)
	return l.policy("openai:m", policy.Options{BaseURL: server.URL, NoKey: true, RetryTime: -1}), server
}

// outputs checks what the first steps printed, less the white space around it.
func (l lab) outputs(record episodes.Record, want ...string) {
	l.Helper()
	for i, text := range want {
		if got := strings.TrimSpace(record.Steps[i].Output); got != text {
			l.Errorf("step %d, %s\nprinted %q, want %q", i, record.Steps[i].Arguments, got, text)
		}
	}
}

func (l lab) contains(text string, phrases ...string) {
	l.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			l.Errorf("%q is not in %q", phrase, text)
		}
	}
}

func hasEvent(record episodes.Record, kind, target, decision string) bool {
	return slices.ContainsFunc(record.Events, func(e episodes.Event) bool {
		return e.Kind == kind && e.Target == target && e.Decision == decision
	})
}
