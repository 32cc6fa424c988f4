package datasets

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestANearMissOfAKeyIsRefusedUnlessItIsStored(t *testing.T) {
	const mode, locked = "environment_mode under [verifier]", "locked under [metadata.reprise]"
	for _, c := range []struct{ toml, where, meant string }{
		{"[verifier]\nenviroment_mode = 'separate'", "2: verifier.enviroment_mode", mode},
		{"[verifier]\nEnvironment-Mode = 'separate'", "2: verifier.Environment-Mode", mode},
		{"[verifier]\n\n'environment mode' = 'separate'", "3: verifier.environment mode", mode},
		{"[verifier]\nmode = 'separate'", "2: verifier.mode", mode},
		{"\nenvironment_mode = 'separate'", "2: environment_mode", mode},
		{"[environment]\nenviroment_mode = 'separate'", "2: environment.enviroment_mode", mode},
		{"[verifier.env]\nenvironment_mode = 'separate'", "2: verifier.env.environment_mode", mode},
		{"[grading]\nenvironment_mode = 'separate'", "2: grading.environment_mode", mode},
		{"\n[verifer]\ntimeout_sec = 1", "2: verifer", "[verifier]"},
		{"\n\n[verifer.env]\nA = 'b'", "3: verifer", "[verifier]"},
		{"\nagnet.user = 'me'", "2: agnet", "[agent]"},
		{"[reprise]\nlocked = ['a']", "1: reprise", "[metadata.reprise]"},
		{"[metadata]\n[metadata.repris]", "2: metadata.repris", "[metadata.reprise]"},
		{"[metadata.Reprise]", "1: metadata.Reprise", "[metadata.reprise]"},
		{"[tool.reprise]", "1: tool.reprise", "[metadata.reprise]"},
		{"[metdata.reprise]", "1: metdata", "[metadata]"},
		{"[metadata]\nlocked = ['a']", "2: metadata.locked", locked},
		{"[metadata]\nlocked = 'lint.py'", "2: metadata.locked", locked},
		{"[environment]\nlocked = 'a'", "2: environment.locked", locked},
		{"[[task.authors]]\nlocked = ['a']", "2: task.authors.locked", locked},
		{"[metadata]\nworkspace = '/app'", "2: metadata.workspace", "workspace under [metadata.reprise]"},
		{"artifact = ['/out']", "1: artifact", "artifacts, above the first table"},
		{"[verifier]\nartifact = ['/out']", "2: verifier.artifact", "artifacts, above the first table"},
		{"[task]\nartifacts = ['/out']", "2: task.artifacts", "artifacts, above the first table"},
		{"[environment]\nuser = 'me'", "2: environment.user", "user under [agent]"},
		{"[environment]\ncpu = 2", "2: environment.cpu", "cpus under [environment]"},
	} {
		dir := harborTask(t, c.toml)
		_, err := Load(t.Context(), dir)
		wantError(t, err, "job/task.toml:"+c.where+" is not a key of task.toml; did you mean "+c.meant+"?")
		if _, err := (Options{Stored: true}).Load(t.Context(), dir); err != nil {
			t.Errorf("a stored %q: %v", c.toml, err)
		}
	}
}

func TestHarborsOtherKeysAndUnrelatedOnesLoad(t *testing.T) {
	load(t, harborTask(t, `source = "x"
multi_step_reward_strategy = "mean"
licence = "MIT"
[task]
name = "a/b"
version = "1"
author = "me"
[metadata]
version = "2"
environment = "linux"
verifier = "pytest"
locked = true
blocked = ["a"]
approved = ["b"]
setup = "easy"
workspace = "team"
artifacts = ["a report"]
timeout_sec = 3
surprise = {user = "me", start = 1}
[agent]
timeout_sec = 1
max_steps = 3
env = {A = "b"}
[solution]
timeout_sec = 1
[verifier.env]
WORKSPACE = "/app"
ENVIRONMENT_MODE = "shared"
[environment]
base_image = "x"
gpu_types = []
skills_dir = "/s"
healthcheck = {command = "true", start_interval_sec = 1}
`))
}

func TestOneSlipInAnyKeyIsCaught(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table := rapid.SampledFrom(schema).Draw(t, "table")
		key := rapid.SampledFrom(strings.Fields(table.read)).Filter(func(key string) bool { return len(key) > 4 }).Draw(t, "key")
		i := rapid.IntRange(0, len(key)-2).Draw(t, "place")
		slip := rapid.SampledFrom([]string{
			key[:i] + key[i+1:], key[:i] + "q" + key[i:], key[:i] + "q" + key[i+1:], key[:i] + key[i+1:i+2] + key[i:i+1] + key[i+2:],
			strings.ToUpper(key), strings.ReplaceAll(key, "_", "-"),
		}).Draw(t, "slip")
		if meant := meantKey(nil, table.name, slip, 1); (meant == "") != (slip == key) {
			t.Fatalf("%s for %s gives %q", slip, key, meant)
		}
		label := rapid.String().Draw(t, "label")
		if meant := meantKey(nil, "metadata", label, "easy"); meant != "" {
			t.Fatalf("the label %q is taken for %s", label, meant)
		}
	})
}

func TestTrustsAreReadAndCountInTheDigest(t *testing.T) {
	const table = "[metadata.reprise]\ntrusts = [%s]"
	task := load(t, harborTask(t, fmt.Sprintf(table, "'/tests', 'conftest.py'"))).Tasks[0]
	same(t, task.Interactive.Trusts, []string{"/tests", "conftest.py"})
	silent := load(t, harborTask(t, "")).Tasks[0].Digest
	same(t, []bool{task.Digest == silent, load(t, harborTask(t, fmt.Sprintf(table, ""))).Tasks[0].Digest == silent}, []bool{false, true})
	_, err := Load(t.Context(), harborTask(t, fmt.Sprintf(table, "'a/../b'")))
	wantError(t, err, `task.toml:2: metadata.reprise.trusts must hold paths that have no ".."`)
}
