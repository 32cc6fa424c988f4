package plan

import (
	"os"
	"testing"
)

func TestEveryValueOfASecretsFileIsRedacted(t *testing.T) {
	workspace(t, map[string]string{"token": "first-token-0123\n", "key": "first-key-4567\n", "other": "other-key-8901\n"})
	t.Setenv("TOKEN_FROM_FILE", "token")
	t.Setenv("KEY_FROM_FILE", "key")
	t.Setenv("OTHER_FROM_FILE", "other")
	spec := Spec{Settings: flagValues(t, "secret", "TOKEN@a.test", "judge-key-env", "KEY")}
	redactor, err := spec.Redactor()
	must(t, err)
	must(t, os.WriteFile("token", []byte("second-token-2345\n"), 0o600))
	must(t, os.WriteFile("key", []byte("second-key-6789\n"), 0o600))
	got := redactor.String("first-token-0123 second-token-2345 first-key-4567 second-key-6789 other-key-8901")
	if want := "[REDACTED] [REDACTED] [REDACTED] [REDACTED] other-key-8901"; got != want {
		t.Errorf("got %q", got)
	}
	redactor, err = Spec{Policies: []Policy{{Spec: "exec:./agent"}}}.Redactor()
	must(t, err)
	if got := redactor.String("other-key-8901"); got != "[REDACTED]" {
		t.Errorf("with a program that can read every file: %q", got)
	}
}

func TestAKeysFileIsCheckedWhereTheEpisodesRun(t *testing.T) {
	workspace(t, map[string]string{"rows.jsonl": `{"question": "1+1?", "answer": "#### 2"}`, "empty": "\n"})
	t.Setenv("KEY_FROM_FILE", "empty")
	r := Request{Source: "rows.jsonl", Policies: []string{"openai:m"}, Settings: flagValues(t, "key-env", "KEY")}
	_, _, err := r.Plan(t.Context(), t.TempDir(), false)
	wantRefusal(t, err, "KEY_FROM_FILE: empty: the file is empty")
	_, _, err = r.Plan(t.Context(), t.TempDir(), true)
	must(t, err)
}
