package access

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"
)

func TestTokensFollowTheirFile(t *testing.T) {
	t.Parallel()
	const first, second = "first-0123456789abcdef", "second-0123456789abcdef"
	file := filepath.Join(t.TempDir(), "tokens")
	var tokens Tokens
	for _, step := range []struct{ text, first, second string }{
		{"run " + first, Run, ""}, {"", Run, ""}, {"read " + second, "", Read},
	} {
		err := os.WriteFile(file, []byte(step.text), 0o600)
		if err == nil && tokens == nil {
			tokens, err = ReadTokens(file)
		}
		if err != nil {
			t.Fatal(err)
		}
		for token, want := range map[string]string{first: step.first, second: step.second} {
			if got := tokens.Scope(&http.Request{Header: http.Header{"Authorization": {"Bearer " + token}}}); got != want {
				t.Errorf("with %q, %s has the scope %q, want %q", step.text, token, got, want)
			}
		}
	}
}
