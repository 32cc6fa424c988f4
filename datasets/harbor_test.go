package datasets

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/testenv"
)

// harborTask writes a dataset of one task, named "job", with any more files empty.
func harborTask(t *testing.T, toml string, more ...string) string {
	files := map[string]string{
		"job/task.toml":      toml,
		"job/instruction.md": "<!-- a CANARY -->\r\n# canary 2\r\n\r\nDo it.\r\n# canary kept\r\n",
		"job/tests/test.sh":  "",
		"README.md":          "",
	}
	for _, name := range more {
		files["job/"+name] = ""
	}
	return write(t, files)
}

func TestEverySettingOfAHarborTaskIsRead(t *testing.T) {
	dir := harborTask(t, `schema_version = "1.4"
artifacts = ["/out", {source = "/log", service = "main"}]
[metadata]
difficulty = "hard"
minutes = 5
tags = ["a"]
[metadata.reprise]
setup = ["make"]
start = "serve &"
workspace = "/app"
locked = ["/app/spec"]
approve = ['^rm\b']
rubric = "Tidy?"
[agent]
timeout_sec = 1.5
user = 1000
network_mode = "no-network"
[verifier]
timeout_sec = 20
user = "root"
environment_mode = "separate"
env = {KEY = "${KEY}"}
[solution.env]
S = "1"
[environment]
docker_image = "debian:12"
workdir = "/app"
cpus = 1.5
memory_mb = 512
storage_mb = 1024
gpus = 0
env = {A = "b"}
network_mode = "allowlist"
allowed_hosts = ["*.Example.com.", "192.0.2.0/24"]
healthcheck = {command = "true", retries = 9}
`, "environment/Dockerfile")
	job, _ := filepath.EvalSymlinks(filepath.Join(dir, "job"))
	hosts := []string{"*.example.com", "192.0.2.0/24"}
	want := []Task{{
		ID: "job", Format: "harbor", Prompt: "Do it.\n# canary kept\n", Metadata: map[string]string{"difficulty": "hard", "minutes": "5"},
		// Stored runs are compared by this value, so it must never change.
		Digest: "92af9610c05545c9.6b68e5b01ea76914",
		Interactive: &Interactive{
			Dir: job, Image: "debian:12", Dockerfile: true, Workdir: "/app", CPUs: 2, Memory: 512 << 20, Disk: 1 << 30,
			Healthcheck: &Healthcheck{Command: "true", Interval: 5 * time.Second, Timeout: 30 * time.Second, Retries: 9},
			Build:       Phase{Timeout: 10 * time.Minute, Env: map[string]string{"A": "b"}, Hosts: hosts},
			Act:         Phase{Timeout: 1500 * time.Millisecond, User: "1000"},
			Verify:      Phase{Timeout: 20 * time.Second, User: "root", Env: map[string]string{"KEY": "${KEY}"}, Hosts: hosts},
			SolutionEnv: map[string]string{"S": "1", "DEBIAN_FRONTEND": "noninteractive"}, Separate: true, Artifacts: []string{"/out", "/log"},
			Setup: []string{"make"}, Start: []string{"serve &"}, Workspace: "/app",
			Locked: []string{"/app/spec"}, Approve: []string{`^rm\b`}, Rubric: "Tidy?",
		},
	}}
	t.Chdir(job)
	for _, path := range []string{dir, job, ".", "task.toml"} {
		same(t, load(t, path).Tasks, want)
	}
}

func TestOlderSpellingsAndSilence(t *testing.T) {
	old := load(t, harborTask(t, "version = '1.0'\n[environment]\nmemory = '1.5G'\nstorage = '300m'\nallow_internet = true")).Tasks[0].Interactive
	same(t, []any{old.Memory, old.Disk, old.Act.Hosts}, []any{int64(1536 << 20), int64(300 << 20), []string{"*"}})
	silent := load(t, harborTask(t, "")).Tasks[0].Interactive
	same(t, silent, &Interactive{
		Dir: silent.Dir, SolutionEnv: silent.SolutionEnv, Build: Phase{Timeout: harborTimeout},
		Act: Phase{Unstated: true}, Verify: Phase{Timeout: harborTimeout, Unstated: true},
	})
}

func TestAVerifiersOwnImageIsNamed(t *testing.T) {
	for toml, want := range map[string]*Verifier{
		"": nil,
		"verifier.environment_mode = 'separate'\nenvironment = {docker_image = 'task', workdir = '/app'}": {Workdir: "/app"},
		"verifier.environment = {docker_image = 'judge', workdir = '/j'}":                                 {Image: "judge", Workdir: "/j"},
	} {
		same(t, load(t, harborTask(t, toml, "tests/Dockerfile")).Tasks[0].Interactive.Verifier, want)
	}
}

func TestTasksThatCannotBeHonouredAreRefusedByName(t *testing.T) {
	for _, c := range []struct{ toml, file, need string }{
		{"[environment]\ngpus = 1", "x", "a GPU"},
		{"[environment.tpu]\ntype = 'v4'", "x", "a TPU"},
		{"[environment]\nos = 'Windows'", "x", "Windows"},
		{"[[environment.mcp_servers]]\nname = 'm'\nheaders.Key = '${KEY}'", "x", "a variable of the host in a header"},
		{"[[steps]]\nname = 'one'\nverifier.environment.gpus = 1", "x", `a GPU for its verifier in its step "one"`},
		{"artifacts = [{source = '/x', service = 'db'}]", "x", `a service "db"`},
		{"[[verifier.collect]]\ncommand = 'dump'\nservice = 'db'", "x", `a service "db"`},
		{"", "trajectory.json", "a conversation"},
		{"[verifier.environment]\nworkdir = '/judge'", "x", "a second workdir"},
		{"[verifier.environment]\ngpus = 1", "x", "a GPU for its verifier"},
	} {
		_, err := Load(t.Context(), harborTask(t, c.toml, c.file))
		wantError(t, err, `task "job" needs `+c.need)
		if refusal, ok := errors.AsType[*UnsupportedError](err); !ok || refusal.Task != "job" {
			t.Errorf("%v is no UnsupportedError of the task", err)
		}
	}
}

func TestBadTaskFilesNameTheLineAndCause(t *testing.T) {
	for toml, want := range map[string]string{
		"\n[agent":                        "2: ",
		"schema_version = '2.0'":          "1: schema_version is 2.0",
		"[agent]\n\ntimeout_sec = 'long'": "3: agent.timeout_sec has the wrong type",
		"[verifier]\ntimeout_sec = 1\n[agent]\ntimeout_sec = -1":     "4: agent.timeout_sec must be from 0",
		"[environment]\nmemory = '2048'":                             "2: environment.memory must be a size",
		"[environment]\nmemory = 'lots'":                             "2: environment.memory must be a size",
		"[environment]\nmemory = '1G'\nmemory_mb = 5":                "2: environment.memory disagrees",
		"[agent]\nnetwork_mode = 'open'":                             "2: agent.network_mode must be",
		"[agent]\nallowed_hosts = ['a']":                             "2: agent.allowed_hosts needs",
		"[agent]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['*']": `3: agent.allowed_hosts holds "*"`,
		"[verifier]\nenvironment_mode = 'own'":                       "2: verifier.environment_mode must be",
		"artifacts = ['/a/../b']":                                    "1: artifacts must hold paths",
		"[metadata.reprise]\nsetup = []\nlaunch = ['x']":             "3: metadata.reprise.launch is unknown",
		"[metadata]\nreprise = {locked = [1]}":                       "2: metadata.reprise.locked must be a list of strings",
		"[metadata.reprise]\napprove = ['(']":                        "2: metadata.reprise.approve must hold regular expressions",
	} {
		_, err := Load(t.Context(), harborTask(t, toml))
		wantError(t, err, "job/task.toml:"+want)
	}
}

func TestEveryIncompleteTaskIsReported(t *testing.T) {
	_, err := Load(t.Context(), write(t, map[string]string{
		"a/task.toml": "", "a/instruction.md": "", "b/instruction.md": "", "c/task.toml": "metadata.reprise.rubric = 'Good?'",
	}))
	for _, want := range []string{`task "a" has no tests/test.sh`, "b/task.toml: no such file", "c/instruction.md: no such file"} {
		wantError(t, err, want)
	}
	_, err = Load(t.Context(), t.TempDir())
	wantError(t, err, "no task.toml in this folder")
}

func TestLinksMayNotLeaveTheDataset(t *testing.T) {
	dir := harborTask(t, "")
	same(t, os.Symlink("../instruction.md", filepath.Join(dir, "job/tests/inside")), nil)
	same(t, os.Symlink("job", filepath.Join(dir, "linked")), nil)
	same(t, load(t, dir).Tasks[1].ID, "linked")
	same(t, os.Symlink("../../../README.md", filepath.Join(dir, "job/tests/outside")), nil)
	_, err := Load(t.Context(), dir)
	wantError(t, err, "tests/outside is a link to ../../../README.md, which")
}

func TestWhatHarborScaffoldsIsLoaded(t *testing.T) {
	scaffold := func(options ...string) (*Dataset, error) {
		dir := t.TempDir()
		harbor := exec.CommandContext(t.Context(), testenv.Tool(t, "harbor"),
			append([]string{"init", "--task", "example/hello", "--description", "Hello", "--output-dir", dir}, options...)...)
		harbor.Env = append(os.Environ(), "HARBOR_TELEMETRY=0", "HOME="+t.TempDir())
		if output, err := harbor.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return Load(t.Context(), dir)
	}
	set, err := scaffold("--include-canary-strings", "--include-standard-metadata")
	if err != nil {
		t.Fatal(err)
	}
	task := set.Tasks[0]
	same(t, []any{task.ID, task.Interactive.Dockerfile, task.Interactive.Separate, task.Interactive.Verifier}, []any{"hello", true, true, &Verifier{}})
	if task.Metadata["difficulty"] == "" || canary.FindString(task.Prompt) != "" {
		t.Errorf("got the metadata %v and the prompt %q", task.Metadata, task.Prompt)
	}
	if set, err = scaffold("--verifier-mode", "shared"); err != nil || set.Tasks[0].Interactive.Separate {
		t.Errorf("a shared verifier gives %+v, %v", set, err)
	}
	if set, err = scaffold("--steps", "2"); err != nil || len(set.Tasks[0].Stages()) != 2 {
		t.Errorf("two steps give %+v, %v", set, err)
	}
}

func TestMCPServersAreRead(t *testing.T) {
	const header = "[[environment.mcp_servers]]\n"
	servers := header + "name = 'a'\nurl = 'http://old/sse'\n" + header + "name = 'b'\ntransport = 'stdio'\ncommand = 'serve'\nargs = ['-v']\n"
	task := load(t, harborTask(t, servers+header+"name = 'a'\ntransport = 'http'\nurl = 'http://a:8000/mcp'")).Tasks[0]
	same(t, task.Interactive.MCPServers, []MCPServer{
		{Name: "a", Transport: MCPStreamableHTTP, URL: "http://a:8000/mcp"},
		{Name: "b", Transport: MCPStdio, Command: "serve", Args: []string{"-v"}},
	})
	for third, want := range map[string]string{
		"name = 'c'\nurl = 'c:80'":        "11: environment.mcp_servers[2].url must be an http",
		"name = 'c'\ntransport = 'stdio'": "9: environment.mcp_servers[2].command is missing",
		"name = 'c'\ntransport = 'ws'":    "11: environment.mcp_servers[2].transport must be",
	} {
		_, err := Load(t.Context(), harborTask(t, servers+header+third))
		wantError(t, err, "task.toml:"+want)
	}
}

func TestOnlyAWholeValueNamesAHostVariable(t *testing.T) {
	got := Expand(map[string]string{"SET": "v", "EMPTY": ""}, map[string]string{
		"A": "${SET}", "B": "/bin:${SET}", "C": "${UNSET:-d}", "D": "${EMPTY:-d}", "E": "${SET}${SET}", "F": "$SET",
	})
	same(t, got, []string{"A=v", "B=/bin:${SET}", "C=d", "D=", "E=${SET}${SET}", "F=$SET"})
}
