package datasets

import "testing"

func parseRow(t *testing.T, row string) Task {
	t.Helper()
	task, err := Parse([]byte(row))
	if err != nil {
		t.Fatal(err)
	}
	return task
}

func TestAChatKeepsItsTurnsAndHidesItsLastReply(t *testing.T) {
	const shots = `{"role":"user","content":"1+1?"},{"role":"assistant","content":"2"},{"role":"user","content":[{"type":"text","text":"2+2?"}]}`
	want := []Message{{"system", "Be brief."}, {"user", "1+1?"}, {"assistant", "2"}, {"user", "2+2?"}}
	for row, reference := range map[string]string{
		`{"prompt":[{"role":"developer","content":"Be brief."},` + shots + `],"system":"Not this."}`:          "",
		`{"messages":[` + shots + `,{"role":"assistant","content":"4"}],"System Prompt":"Be brief."}`:         "4",
		`{"messages":[{"role":"system","content":""},` + shots + `],"system":"Be brief.","reference":"four"}`: "four",
	} {
		task := parseRow(t, row)
		same(t, []any{task.Conversation(), task.Reference}, []any{want, reference})
	}
	task := parseRow(t, `{"messages":[{"role":"user","content":"2+2?"},{"role":"assistant","content":"<think>"}],"answer":"4"}`)
	if task.Answer == nil || task.Text() != "2+2?" || task.Reference == "<think>" {
		t.Errorf("a chat with an answer and a prefill gives %+v", task)
	}
}

func TestMessagesDoNotChangeADigest(t *testing.T) {
	want := parseRow(t, `{"prompt":"Be brief.\n\n2+2?","answer":"4"}`).Digest
	same(t, parseRow(t, `{"prompt":[{"role":"system","content":"Be brief."},{"role":"user","content":"2+2?"}],"answer":"4"}`).Digest, want)
	same(t, parseRow(t, `{"prompt":"Be brief.\n\n2+2?","answer":"4","system":"Count."}`).Digest, want)
}

func TestAChatThatCannotBeSentIsRefused(t *testing.T) {
	for chat, want := range map[string]string{
		`[]`:                              "none is the user's",
		`["Hi"]`:                          `a "role" and a "content"`,
		`[{"role":"user"}]`:               "message 1 has no content",
		`[{"role":"tool","content":"4"}]`: `the role "tool"`,
		`[{"role":"user","content":[{"type":"image_url","image_url":{}}]}]`:       `a part of type "image_url"`,
		`[{"role":"assistant","tool_calls":[{}]},{"role":"user","content":"Hi"}]`: `"tool_calls"`,
	} {
		_, err := Parse([]byte(`{"prompt":` + chat + `}`))
		wantError(t, err, want)
	}
}
