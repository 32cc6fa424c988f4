package datasets

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// stagedTask writes a task with the steps a and b. Each file holds its own name.
func stagedTask(t *testing.T, toml string, more ...string) string {
	files := map[string]string{"job/task.toml": toml}
	for _, name := range append(more, "steps/a/instruction.md", "steps/b/instruction.md", "tests/test.sh") {
		files["job/"+name] = name
	}
	return write(t, files)
}

const twoSteps = "[[steps]]\nname = 'a'\n[[steps]]\nname = 'b'\n"

func TestAStepsSettingsAreLaidOverTheTasks(t *testing.T) {
	task := load(t, stagedTask(t, `multi_step_reward_strategy = "final"
artifacts = ["/all"]
environment.network_mode = "no-network"
agent = {timeout_sec = 5, user = "ann", network_mode = "public"}
verifier = {timeout_sec = 7, user = "root", env = {A = "task", B = "task"}}
[[steps]]
name = "a"
min_reward = 1
[[steps]]
name = "b"
min_reward = {style = 0.5}
artifacts = ["/own"]
healthcheck = {command = "true"}
agent = {timeout_sec = 6, user = 7, network_mode = "no-network"}
verifier = {timeout_sec = 8, env = {B = "step"}, environment_mode = "separate"}
`)).Tasks[0]
	a, b := task.Stages()[0], task.Stages()[1]
	same(t, []any{task.Prompt, b.Task.Prompt, task.Interactive.FinalReward}, []any{"steps/a/instruction.md", "steps/b/instruction.md", true})
	same(t, []any{a.MinReward, b.MinReward}, []any{map[string]float64{"reward": 1}, map[string]float64{"style": 0.5}})
	same(t, []any{a.Healthcheck == nil, b.Healthcheck.Command}, []any{true, "true"})
	first, second := a.Task.Interactive, b.Task.Interactive
	same(t, []Phase{first.Act, first.Verify, second.Act, second.Verify}, []Phase{
		{Timeout: 5 * time.Second, User: "ann", Hosts: []string{"*"}},
		{Timeout: harborTimeout, User: "root", Env: map[string]string{"A": "task", "B": "task"}},
		{Timeout: 6 * time.Second, User: "7"},
		{Timeout: 8 * time.Second, User: "root", Env: map[string]string{"A": "task", "B": "step"}},
	})
	same(t, []any{first.Separate, second.Separate, second.Artifacts}, []any{false, true, []string{"/all", "/own"}})
}

func TestAStepsVerifierImageGoesBeforeTheTasks(t *testing.T) {
	const shared = "verifier.environment.docker_image = 'shared'\n"
	for _, c := range []struct {
		toml string
		want *Verifier
	}{
		{twoSteps, nil},
		{shared + twoSteps + "verifier.environment_mode = 'shared'", nil},
		{shared + twoSteps, &Verifier{Parent: "steps/b"}},
		{shared + twoSteps + "verifier.environment.docker_image = 'own'", &Verifier{Image: "own"}},
	} {
		stages := load(t, stagedTask(t, c.toml, "steps/b/tests/Dockerfile")).Tasks[0].Stages()
		if same(t, stages[1].Task.Interactive.Verifier, c.want); strings.HasPrefix(c.toml, shared) {
			same(t, stages[0].Task.Interactive.Verifier, &Verifier{Image: "shared"})
		}
	}
}

func TestBadStepsNameTheLineAndCause(t *testing.T) {
	for toml, want := range map[string]string{
		twoSteps + "[[steps]]\nname = '../a'":                     "task.toml:6: steps[2].name must be the name of a folder",
		twoSteps + "[[steps]]\nname = 'A'":                        `task.toml:6: steps[2].name is "A", as an earlier`,
		twoSteps + "[[steps]]\nname = 'c'":                        "steps/c/instruction.md: no such file",
		twoSteps + "min_reward = 'high'":                          "task.toml:5: steps[1].min_reward must be a number",
		twoSteps + "min_rewrad = 1":                               "task.toml:5: steps.min_rewrad is not a key of task.toml; did you mean min_reward",
		twoSteps + "[steps.agent]\ntimeout_sec = -1":              "task.toml:6: steps[1].agent.timeout_sec must be from 0",
		twoSteps + "[steps.verifier]\nenvironment_mod = 'shared'": "task.toml:6: steps.verifier.environment_mod is not a key",
		"multi_step_reward_strategy = 'sum'\n" + twoSteps:         `task.toml:1: multi_step_reward_strategy must be "mean" or "final"`,
	} {
		_, err := Load(t.Context(), stagedTask(t, toml))
		wantError(t, err, want)
	}
	dir := stagedTask(t, twoSteps, "steps/a/tests/test.sh")
	same(t, os.Symlink("/etc/passwd", filepath.Join(dir, "job/steps/b/link")), nil)
	_, err := Load(t.Context(), dir)
	wantError(t, err, "steps/b/link is a link")
	same(t, []error{os.Remove(filepath.Join(dir, "job/steps/b/link")), os.RemoveAll(filepath.Join(dir, "job/tests"))}, []error{nil, nil})
	_, err = Load(t.Context(), dir)
	wantError(t, err, "neither steps/b/tests/test.sh nor tests/test.sh")
}

func TestTheDigestCoversEveryStep(t *testing.T) {
	digest := func(toml string, more ...string) []string {
		question, tests := SplitDigest(load(t, stagedTask(t, toml, more...)).Tasks[0].Digest)
		return []string{question, tests}
	}
	plain := digest(twoSteps)
	same(t, digest(twoSteps, "steps/b/solution/solve.sh"), plain)
	for _, other := range [][]string{
		digest(twoSteps, "steps/b/tests/more"), digest(twoSteps + "min_reward = 1"), digest("multi_step_reward_strategy = 'final'\n" + twoSteps),
	} {
		same(t, []bool{other[0] == plain[0], other[1] == plain[1]}, []bool{true, false})
	}
	same(t, digest("[[steps]]\nname = 'a'")[0] == plain[0], false)
}

// A stage's tests are what copying the task's folder, and then the step's, would leave.
func TestAStageHasItsOwnFilesAndNoOtherStages(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		names := rapid.SliceOfN(rapid.StringMatching(`(d/)?(e/)?[xy]`), 0, 4)
		want, written := map[string]string{"tests/test.sh": "tests/test.sh"}, []string{"steps/b/tests/x", "steps/b/workdir/y"}
		for _, folder := range []string{"solution", "steps/a/solution", "tests", "steps/a/tests", "steps/a/workdir"} {
			for i, name := range names.Draw(r, folder) {
				if i == 0 && folder == "steps/a/solution" {
					maps.DeleteFunc(want, func(name, _ string) bool { return strings.HasPrefix(name, "solution/") })
				}
				name = folder + "/" + name
				want[strings.TrimPrefix(name, "steps/a/")], written = name, append(written, name)
			}
		}
		files, got := load(t, stagedTask(t, twoSteps, slices.Clip(written)...)).Tasks[0].Stages()[0].Task.Files(), map[string]string{}
		for _, folder := range []string{"solution", "tests", "workdir", "steps"} {
			_ = fs.WalkDir(files, folder, func(name string, entry fs.DirEntry, err error) error {
				if err == nil && !entry.IsDir() {
					text, _ := fs.ReadFile(files, name)
					got[name] += string(text)
				}
				return nil
			})
		}
		if !maps.Equal(got, want) {
			r.Fatalf("got %v, want %v", got, want)
		}
	})
}
