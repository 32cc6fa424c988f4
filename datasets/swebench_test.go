package datasets

import (
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

func sweBenchRow(changes map[string]any) []byte {
	row := map[string]any{
		"instance_id": "Pallets__flask-1", "repo": "pallets/flask", "version": "2.0", "base_commit": "abcdef0", "problem_statement": "p",
		"patch": "gold", "test_patch": "diff --git a/t.py b/t.py\n", "FAIL_TO_PASS": `["a"]`, "PASS_TO_PASS": []string{},
	}
	maps.Copy(row, changes)
	text, _ := json.Marshal(row)
	return text
}

const ownScript = ": '>>>>> Start Test Output'\nmake test\n: '>>>>> End Test Output'\n"

func TestSWEBenchRowsOfBothReleasesAreRead(t *testing.T) {
	old := parseRow(t, string(sweBenchRow(nil)))
	same(t, []any{old.ID, old.Format, old.Interactive.Image, old.Reference, old.Patch.Parser, old.Unread},
		[]any{"Pallets__flask-1", "swebench", "swebench/sweb.eval.x86_64.pallets_1776_flask-1:latest", "gold", "parse_log_flask", ""})
	own := parseRow(t, string(sweBenchRow(map[string]any{
		"repo": "any/other", "image": "mine:1", "eval_script": ownScript, "log_parser": "parse_log_sympy", "eval_type": "pass_and_fail",
	})))
	same(t, []any{own.Interactive.Image, own.Patch.Parser, own.Unread, strings.Contains(own.Patch.Script, "make test\nSWEBENCH_TEST_EXIT_CODE=$?\n")},
		[]any{"mine:1", "parse_log_sympy", "", true})
	same(t, parseRow(t, string(sweBenchRow(map[string]any{"PASS_TO_PASS": `["b"]`}))).Digest == old.Digest, false)
}

func TestSWEBenchRowsThatCannotBeGradedAreRefusedByName(t *testing.T) {
	for want, changes := range map[string]map[string]any{
		`needs the test command of the repository "a/b"`: {"repo": "a/b"},
		`needs the test command of version "9.9"`:        {"version": "9.9"},
		`needs the log parser "parse_log_cargo"`:         {"eval_script": ownScript, "log_parser": "parse_log_cargo"},
		`needs the eval_type "fail_only"`:                {"eval_type": "fail_only"},
		`needs the downloads in "image_assets"`:          {"image_assets": `{"test_patch":[{"path":"a.png"}]}`},
		`needs another harness`:                          {"install_config": map[string]string{"test_cmd": "x"}},
		`"version" must be text`:                         {"version": 2.1},
		`"PASS_TO_PASS" is missing`:                      {"PASS_TO_PASS": nil},
		`"FAIL_TO_PASS" is empty`:                        {"FAIL_TO_PASS": "[]"},
		`"base_commit" must be the hash`:                 {"base_commit": "main; ls"},
		`"test_patch" is not a patch`:                    {"test_patch": "text"},
		`"log_parser" is missing`:                        {"eval_script": ownScript},
		`"eval_script" must put its tests between`:       {"eval_script": "pytest", "log_parser": "parse_log_pytest"},
	} {
		_, err := Parse(sweBenchRow(changes))
		wantError(t, err, want)
		same(t, errors.As(err, new(*UnsupportedError)), strings.HasPrefix(want, "needs"))
	}
}

func TestSWEBenchLiteLoads(t *testing.T) {
	set := load(t, testenv.Shared(t, "data/swebench/lite-97.jsonl"))
	same(t, []any{len(set.Tasks), set.Tasks[0].Metadata["repo"], set.Tasks[0].CheckUnread()}, []any{97, "pallets/flask", nil})
}
