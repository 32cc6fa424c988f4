package hostfs

import (
	"slices"
	"testing"
)

func TestASecretsFileIsHiddenWithItsFolder(t *testing.T) {
	t.Setenv("A_FROM_FILE", "/usr/share/reprise-test-secrets/token")
	t.Setenv("B_FROM_FILE", "/usr/lib/reprise-test-token")
	t.Setenv("C_FROM_FILE", "/run/secrets/token")
	want := []string{"/usr/lib/reprise-test-token", "/usr/share/reprise-test-secrets"}
	if got := (View{}).HidingSecrets().Hidden; !slices.Equal(got, want) {
		t.Errorf("hidden: %q, want %q", got, want)
	}
}
