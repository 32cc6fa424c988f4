package egress

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
)

func TestARotatedSecretIsSentAndNoValueOfItComesBack(t *testing.T) {
	const first, second = "first-value-0123", "second-value-4567"
	file := filepath.Join(t.TempDir(), "token")
	t.Setenv("TOKEN_FROM_FILE", file)
	if err := os.WriteFile(file, []byte(first+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	w := newWorld(t, Config{}, "TOKEN@a.test")
	client := w.start("a.test", func(out http.ResponseWriter, r *http.Request) {
		w.note("%s has %s;", r.URL.Path, r.Header.Get("X-Key"))
		_, _ = fmt.Fprintf(out, "<%s> <%s>", first, r.Header.Get("X-Key"))
	}).client()
	for i, value := range []string{first, second, "short"} {
		w.must(os.WriteFile(file, []byte(value+"\n"), 0o600))
		contains(t, w.get(client, fmt.Sprint("https://a.test/", i), "X-Key", placeholder), fmt.Sprintf("<%s> <%[1]s>", placeholder))
	}
	seen, _ := w.finish()
	contains(t, seen, "/0 has "+first+";", "/1 has "+second+";", "/2 has "+second+";")
}
