package datasets

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestTestsThatGoUnreadAreNamed(t *testing.T) {
	const row = `{"prompt":"def f():\n","entry_point":"f","test":"assert f()",`
	for _, name := range strings.Fields("plus_input tests test_cases unit_tests unitTests test_code hidden_tests private_test_cases Extra-Tests input_output verification_info PASS_TO_PASS") {
		task := parseRow(t, row+`"`+name+`":[[1]]}`)
		wantError(t, task.CheckUnread(), `tests in "`+name+`", which the format humaneval does not read`)
		settled, err := Options{Format: "humaneval"}.Parse(task.Row)
		same(t, []any{err, settled.CheckUnread(), settled.Digest}, []any{nil, nil, task.Digest})
	}
	for _, field := range []string{
		`"tests":[]`, `"tests":"[]"`, `"tests":" "`, `"private_tests":{"input":[],"output":[]}`, `"tests":3`, `"unit_tests":"True"`,
		`"num_tests":"many"`, `"contest":"abc"`, `"latest":"v2"`, `"test_framework":"pytest"`, `"split":"test"`,
	} {
		same(t, parseRow(t, row+field+`}`).Unread, "")
	}
	same(t, parseRow(t, `{"question":"q","answer":"1","metadata":{"test_cases":["x"]}}`).Unread, "metadata.test_cases")
	_, err := Parse([]byte(`{"problem_statement":"p","fail_to_pass":["t"]}`))
	wantError(t, err, `the tests in "fail_to_pass" cannot be run`)
}

func TestARunWithoutFormatsOnRecordIsReadAsItWas(t *testing.T) {
	task, err := Options{Legacy: true}.Parse([]byte(`{"question":[{"role":"system","content":"s"},{"role":"user","content":"u"}],
		"choices":["a","b"],"answer":1,"system":"unused","tests":["x"]}`))
	same(t, []any{err, task.Format, task.Conversation(), task.Answer.Value, task.Unread}, []any{nil, "answer", []Message{{"user", "s\n\nu"}}, "1", ""})
}

func TestATablesHeaderIsKnownByAnyFormatsFields(t *testing.T) {
	task := load(t, writeFile(t, "t.csv", "Test\nText,Test List,Label\nAdd.,\"[\"\"assert f()\"\"]\",x\n")).Tasks[0]
	same(t, []string{task.Format, string(task.Row)}, []string{"mbpp", `{"Label":"x","test_list":"[\"assert f()\"]","text":"Add."}`})
}

func TestAnyFormatGivesATaskOrAnErrorForAnyRow(t *testing.T) {
	values := rapid.SampledFrom(strings.Fields(`1 "f" "A" "" [] ["f()","g"] [[1]] [null] {} true {"input":["1"],"output":["1"]} [{"role":"user","content":"u"}]`))
	rapid.Check(t, func(t *rapid.T) {
		for _, format := range formats {
			names := rapid.SampledFrom(append([]string{"messages"}, format.Fields...))
			row, _ := json.Marshal(rapid.MapOf(names, rapid.Map(values, func(v string) json.RawMessage { return []byte(v) })).Draw(t, "row"))
			if task, err := (Options{Format: format.Name}).Parse(row); err == nil && (task.Prompt == "" || task.Format != format.Name) {
				t.Fatalf("%s gives %+v", row, task)
			}
		}
	})
}
