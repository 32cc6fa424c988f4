package datasets

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets/swebench"
)

// sweBenchFormat is an issue in a repository, which a patch must resolve. Rows for swebench 5 bring their
// image, script and parser, and for older ones those follow from the repository and its version.
var sweBenchFormat = Format{
	Name: "swebench",
	Fields: []string{
		"instance_id", "repo", "version", "base_commit", "problem_statement", "patch", "test_patch", "FAIL_TO_PASS", "PASS_TO_PASS",
		"image", "eval_script", "log_parser", "eval_type", "image_assets", "fail_to_pass", "pass_to_pass",
	},
	Recognizes: func(f *Row) bool { return f.has("base_commit") && f.First("FAIL_TO_PASS", "fail_to_pass") != "" },
	Read:       readSWEBench,
}

const (
	// sweBenchTimeout is the official harness's limit for an instance's script.
	sweBenchTimeout = 30 * time.Minute
	sweBenchMemory  = 4 << 30
)

var commitID = regexp.MustCompile(`^[0-9a-f]{7,64}$`)

func readSWEBench(f *Row, task *Task) {
	id := strings.TrimSpace(f.required("instance_id"))
	if id != "" {
		task.ID = id
	}
	if name := f.First("install_config", "test_cmds"); name != "" && !f.has("eval_script") {
		f.fail(&UnsupportedError{Task: task.ID, Need: fmt.Sprintf("another harness than SWE-bench's for its %q", name)})
	}
	in := &swebench.Instance{
		BaseCommit: strings.TrimSpace(f.required("base_commit")), TestPatch: f.text("test_patch"),
		FailToPass: sweBenchList(f, "FAIL_TO_PASS"), PassToPass: sweBenchList(f, "PASS_TO_PASS"),
	}
	if !commitID.MatchString(in.BaseCommit) {
		f.fail(fmt.Errorf(`"base_commit" must be the hash of a commit, not %.40q`, in.BaseCommit))
	}
	task.Prompt, task.Reference, task.Patch = f.required("problem_statement"), f.text("patch"), in
	err := readSWEBenchScript(f, in)
	if unknown, ok := errors.AsType[swebench.UnknownError](err); ok {
		err = &UnsupportedError{Task: task.ID, Need: string(unknown)}
	}
	f.fail(err)
	if len(in.FailToPass) == 0 {
		f.fail(fmt.Errorf(`%w: "FAIL_TO_PASS" is empty, so no test tells a fix from none`, errUngradable))
	}
	task.Interactive = &Interactive{
		Image: cmp.Or(strings.TrimSpace(f.text("image")), swebench.Image(id)), Workdir: swebench.Dir, Memory: sweBenchMemory,
		Setup: []string{in.Setup()}, Verify: Phase{Timeout: sweBenchTimeout},
	}
	if repo := strings.TrimSpace(f.text("repo")); repo != "" && len(repo) <= 200 {
		if task.Metadata == nil {
			task.Metadata = map[string]string{}
		}
		task.Metadata["repo"] = repo
	}
}

// sweBenchList reads a list that may be empty, but not missing: a patch would pass without its tests.
func sweBenchList(f *Row, name string) []string {
	list := f.list(f.First(name, strings.ToLower(name)))
	if list == nil {
		f.fail(fmt.Errorf("%q is missing", name))
	}
	return list
}

func readSWEBenchScript(f *Row, in *swebench.Instance) error {
	if kind := f.text("eval_type"); kind != "" && kind != "pass_and_fail" {
		return swebench.UnknownError(fmt.Sprintf("the eval_type %.40q", kind))
	}
	var assets struct {
		Patch     []any `json:"patch"`
		TestPatch []any `json:"test_patch"`
	}
	_ = json.Unmarshal(f.Unwrapped("image_assets"), &assets) // Most rows have none.
	if len(assets.Patch)+len(assets.TestPatch) > 0 {
		return swebench.UnknownError(`the downloads in "image_assets"`)
	}
	if f.text("eval_script")+f.text("log_parser") != "" {
		return in.Adopt(f.required("eval_script"), f.required("log_parser"))
	}
	// The version must be text: as a number, 1.10 may have become 1.1.
	return in.Derive(strings.TrimSpace(f.required("repo")), strings.TrimSpace(f.required("version")))
}

func digestedPatch(in *swebench.Instance) []string {
	return []string{"patch", in.BaseCommit, in.TestPatch, in.Parser, in.Tests(), fmt.Sprintf("%q %q", in.FailToPass, in.PassToPass)}
}
