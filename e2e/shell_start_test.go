package e2e

import (
	"os"
	"testing"
)

// pipe runs "reprise shell" with a script on its standard input.
func (u *user) pipe(status int, script, line string) *process {
	u.Helper()
	return u.spawn("sh", "-c", `printf %s "$1" | "$0" shell `+line, u.binary, script).exits(status)
}

func TestShellOpensATasksStartWithoutARun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	for _, name := range []string{"one", "two", "broken"} {
		u.writeAgentTask(name, rewardIfDone, "touch done")
		u.write("tasks/"+name+"/environment/Dockerfile", "FROM host\nWORKDIR /app\nRUN echo I am "+name+" >name\nUSER user\n")
	}
	u.write("tasks/one/task.toml", "[verifier.env]\nKEY = \"${ONLY_FOR_GRADING}\"\n")
	u.write("tasks/broken/task.toml", "[")
	u.write("envs.yaml", "datasets: [{name: a, path: tasks/two}, {name: b, path: tasks/two, cpus: 2}, tasks/one]")

	u.pipe(0, "echo $(cat name) as $(id -un) in $PWD, with $(find /tests /solution -type f 2>&- | wc -l) secrets", "tasks/one").
		says("I am one as user in /app, with 0 secrets")
	u.pipe(1, "cat name; exit 3", "tasks two").says("I am two", "exit code 3")
	u.pipe(0, "cat name", "envs.yaml one").says("I am one")
	u.pipe(0, "echo $(nproc) CPUs", "envs.yaml --dataset b").says("2 CPUs")
	if left, _ := os.ReadDir(u.dir); len(left) != 2 {
		t.Errorf("the folder now holds %v", left)
	}

	u.write("old/run.json", "{}")
	for line, want := range map[string]string{
		"tasks":                 `add the id of one: it has "broken", "one", "two"`,
		"tasks three":           `there is no task "three"`,
		"tasks broken":          "broken/task.toml",
		"task":                  "task: no such file",
		"envs.yaml two":         "choose a dataset with --dataset: a, b\n",
		"envs.yaml --dataset c": `there is no dataset "c", only a, b, one`,
		"tasks one --step 0":    "--step is for an episode",
		"old":                   "old is a run, so add one of its episodes",
		"old x --split test":    "--split is for a dataset",
	} {
		u.run(2, "shell "+line).says(want)
	}
}

func TestShellOpensARowsEnvironmentWithoutItsSecrets(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("own/rows.jsonl", `{"prompt": "One."}`+"\n"+`{"prompt": "Two."}`)
	u.write("own/env/Dockerfile", "FROM host\nWORKDIR /app\nRUN echo built >note\n")
	u.write("own/tools.py", "def ping() -> str:\n    'Answer.'\n    return 'pong'\n")
	u.write("own/own.yaml", "datasets: [{path: rows.jsonl, image: env, toolset: tools.py}]")
	u.pipe(0, "echo $(ls) is $(cat note)", "own/rows.jsonl --image own/env").says("note is built")
	u.pipe(0, "echo $(ls) is $(cat note)", "own/own.yaml 1").says("note is built")

	u.write("own/Dockerfile", "FROM host\nCOPY rows.jsonl /\n")
	u.run(2, "shell own/rows.jsonl --image own").says("puts rows.jsonl in the image")
}
