package testenv

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// OpenFiles counts this process's open files in a folder, with or without names.
func OpenFiles(dir string) (count int) {
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, dir+"/") {
			count++
		}
	}
	return count
}

// WithFileLimit calls f while no file can grow past size bytes, as if its disk were full. The limit is
// the process's, so the test must not be parallel.
func WithFileLimit(t testing.TB, size uint64, f func()) {
	var usual syscall.Rlimit
	Must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	Must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: usual.Max}))
	defer func() { Must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }()
	f()
}
