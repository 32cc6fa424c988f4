package redact

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

const secret = `k3y/+"<é> &~?>>>end`

func mustNew(t *testing.T, patterns ...string) *Redactor {
	t.Helper()
	r, err := New([]string{secret, "EMPTY", ""}, patterns)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestEncodedSecretsAreReplaced(t *testing.T) {
	r := mustNew(t)
	for _, form := range []string{
		secret, url.QueryEscape(secret), url.PathEscape(secret), base64.StdEncoding.EncodeToString([]byte(secret)),
		`k3y/%2B%22%3C%C3%A9%3E%20%26~%3F%3E%3E%3Eend`, // Python's quote
		`k3y/+\"<\u00e9> &~?>>>end`,                    // Python's json.dumps
		`k3y\/+\"<\u00e9> &~?>>>end`,                   // PHP's json_encode
	} {
		if got := r.String("a " + form + " EMPTY"); got != "a "+Mark+" EMPTY" {
			t.Errorf("%q became %q", form, got)
		}
	}
}

func TestSecretInsideLongerBase64IsReplaced(t *testing.T) {
	r := mustNew(t)
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "before") + secret + rapid.String().Draw(t, "after")
		encoding := rapid.SampledFrom([]*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding}).Draw(t, "encoding")
		if got := r.String(encoding.EncodeToString([]byte(text))); !strings.Contains(got, Mark) {
			t.Fatalf("nothing was replaced in %q", got)
		}
	})
}

func TestStreamMatchesTextHoweverItIsCut(t *testing.T) {
	r := mustNew(t)
	piece := rapid.OneOf(rapid.SampledFrom(append(forms(secret), "\n", secret[:9], strings.Repeat("x", 33000))), rapid.String())
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(piece, 0, 8).Draw(t, "pieces"), "")
		var readers []io.Reader
		rest := text
		for _, size := range rapid.SliceOf(rapid.IntRange(0, 30)).Draw(t, "sizes") {
			size = min(size, len(rest))
			readers, rest = append(readers, strings.NewReader(rest[:size])), rest[size:]
		}
		got, err := io.ReadAll(r.Reader(io.MultiReader(append(readers, strings.NewReader(rest))...)))
		if err != nil || string(got) != r.String(text) || strings.Contains(string(got), secret) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestBrokenStreamGivesWholeLinesButNoPieceOfASecret(t *testing.T) {
	broken := errors.New("broken")
	got, err := io.ReadAll(mustNew(t).Reader(io.MultiReader(strings.NewReader("line\n"+secret[:12]), iotest.ErrReader(broken))))
	if string(got) != "line\n" || !errors.Is(err, broken) {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestJSONStaysValid(t *testing.T) {
	in, _ := json.Marshal([]any{secret, `x\`, "call 555-0100\"", 5550100})
	got := string(mustNew(t, `555.*`).JSON(in))
	if want := `["[REDACTED]","x\\","call [REDACTED]",5550100]`; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestBadPatternsAreRefused(t *testing.T) {
	for _, pattern := range []string{"(", "a*"} {
		if _, err := New(nil, []string{pattern}); err == nil || !strings.Contains(err.Error(), pattern) {
			t.Errorf("%q: %v", pattern, err)
		}
	}
}

func TestNothingToRedactCostsNothing(t *testing.T) {
	r, err := New([]string{"short"}, nil)
	if r != nil || err != nil {
		t.Fatalf("got %v, %v", r, err)
	}
	data := []byte(`"short"`)
	if n := testing.AllocsPerRun(10, func() { _, _ = r.String("short"), r.JSON(data) }); n != 0 || r.String("short") != "short" {
		t.Fatalf("%v allocations", n)
	}
}
