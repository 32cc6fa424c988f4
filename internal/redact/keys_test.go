package redact

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestPlaceholdersAreNotSecrets(t *testing.T) {
	for _, value := range strings.Fields("EMPTY placeholder not-needed sk-no-key-required token-abc123 YOUR_API_KEY_HERE lm-studio sk-xxxxxxxx whatever") {
		if !IsPlaceholderKey(value) {
			t.Errorf("%s is taken for a key", value)
		}
	}
	for _, value := range strings.Fields("sk-test-0a1b2c3d4e my-secret-key hunter2hunter2 supersecret kXqPzRwLmN") {
		if IsPlaceholderKey(value) {
			t.Errorf("%s is taken for a placeholder", value)
		}
	}
}

func TestCredentialsAreKnownByNameAndForm(t *testing.T) {
	for pair, want := range map[string]bool{
		"GROQ_API_KEY=abcd1234": true, "--api-key=Zx81kkQ0": true, "HF_TOKEN=q8Zr0Lm2Xw7Yt5Vb": true, "key=AbCd-0123": true,
		"SORT_KEY=created_at": false, "SSH_KEY=/home/me/.ssh/id_ed25519": false, "--api-key=$OPENAI_API_KEY": false,
		"prompt_cache_key=run-2026-01-01-a": false, "eos_token=<|end_of_text_1|>": false, "api_key=EMPTY": false,
	} {
		if name, value, _ := strings.Cut(pair, "="); IsCredential(name, value) != want {
			t.Errorf("%s: want %t", pair, want)
		}
	}
}

func TestWhatIsLeftOfACutSecretIsRedacted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`[A-Z]{30,60}`).Draw(t, "secret")
		r, _ := New([]string{secret}, nil)
		head, tail := rapid.IntRange(minCut, len(secret)-1).Draw(t, "head"), rapid.IntRange(1, len(secret)-minCut).Draw(t, "tail")
		text := fmt.Sprintf("a %s\n[... 9 bytes left out ...]\n%s b", secret[:head], secret[tail:])
		if head >= minPiece {
			text += fmt.Sprintf(" %q %s", secret[:head], secret[len(secret)-head:])
		}
		if left := strings.ReplaceAll(r.String(text), Mark, ""); left != strings.ToLower(left) {
			t.Fatalf("%q is left", left)
		}
	})
}

func TestWhatAllKeysShareIsNotRedacted(t *testing.T) {
	r, _ := New([]string{"sk-ant-api03-Q8zR0lM2xW7yT5vB1nK4", "https://internal.example.com/v1"}, nil)
	if text := "Keys start with sk-ant-api03-, see https://internal.example.org"; r.String(text) != text {
		t.Error(r.String(text))
	}
}
