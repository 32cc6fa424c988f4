package models

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/secret"
)

func TestARequestThatCrossesARotationIsSentAgainWithTheNewKey(t *testing.T) {
	const first, second = "first-key-0123", "second-key-4567"
	file := filepath.Join(t.TempDir(), "key")
	t.Setenv("KEY_FROM_FILE", file)
	for _, api := range everyAPI {
		var sent []string
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			sent = append(sent, r.Header.Get("X-Api-Key")+strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
			_ = os.WriteFile(file, []byte(second), 0o600) // The keys that were sent show a failure.
			http.Error(w, fmt.Sprint("revoked: ", sent), http.StatusUnauthorized)
		}))
		if err := os.WriteFile(file, []byte(first), 0o600); err != nil {
			t.Fatal(err)
		}
		client, err := New(Config{API: api, Model: "m", BaseURL: server.URL, Key: first, KeyFile: secret.FileOf("KEY")})
		if err != nil {
			t.Fatal(err)
		}
		_, err = client.Complete(t.Context(), hello)
		server.Close()
		if !slices.Equal(sent, []string{first, second}) || !strings.Contains(fmt.Sprint(err), "revoked: [[REDACTED] [REDACTED]]") {
			t.Errorf("%s sent %q, and got %v", api, sent, err)
		}
	}
}
