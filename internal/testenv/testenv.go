// Package testenv finds what tests need from outside the repository. A test is skipped when
// something is missing, unless REPRISE_TEST_REQUIRE is set, and then it fails.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// Missing skips the test for want of something, or fails it where everything is required.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("REPRISE_TEST_REQUIRE") != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Root returns the repository's top folder.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Shared returns the path of a file of public data, under REPRISE_SHARED or else ../shared.
func Shared(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("REPRISE_SHARED")
	if dir == "" {
		dir = filepath.Join(Root(), "..", "shared")
	}
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err != nil {
		Missing(t, "public data is missing: %v", err)
	}
	return path
}

// Tool returns the path of a program on PATH.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "%s is not on PATH", name)
	}
	return path
}

// Python returns an interpreter on PATH that can import the modules.
func Python(t testing.TB, modules ...string) string {
	t.Helper()
	python := Tool(t, "python3")
	if len(modules) > 0 {
		list := strings.Join(modules, ", ")
		if exec.Command(python, "-c", "import "+list).Run() != nil {
			Missing(t, "python3 cannot import %s", list)
		}
	}
	return python
}

// Cache returns a folder for images and snapshots that lasts from one test to the next.
func Cache(t testing.TB) string {
	t.Helper()
	base, err := os.UserCacheDir()
	if err != nil {
		return t.TempDir()
	}
	dir := filepath.Join(base, "reprise-test")
	Must(t, os.MkdirAll(dir, 0o700))
	return dir
}

// Guest returns the path of the guest: REPRISE_GUEST, or else one built from this checkout.
func Guest(t testing.TB) string {
	t.Helper()
	path, err := guest()
	Must(t, err)
	return path
}

var guest = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("REPRISE_GUEST"); path != "" {
		return path, nil
	}
	return Build("reprise-guest")
})
