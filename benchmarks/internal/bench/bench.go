// Package bench holds what the benchmark programs share. No measurement is worth anything after an
// error, so they all handle one in the same way: Check ends the program, after its deferred cleanup.
package bench

import (
	"context"
	"flag"
	"fmt"
	"iter"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
)

// Reprise is the path of the program to measure, once Main has parsed the flags.
var Reprise = flag.String("reprise", "bin/reprise", "the program to measure")

// failure is the panic by which Check unwinds to Main.
type failure struct{ err error }

// Main parses the flags and calls measure with a scratch folder, which it then removes. The context
// ends at SIGINT or SIGTERM. If a Check fails, Main prints its error and exits with status 1.
func Main(name string, measure func(ctx context.Context, dir string)) {
	defer onFailure(func(err error) {
		fmt.Fprintln(os.Stderr, name+":", err)
		os.Exit(1)
	})
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir := Must(os.MkdirTemp("", "reprise-"+name+"-"))
	defer func() { _ = os.RemoveAll(dir) }()
	measure(ctx, dir)
}

// Part calls measure, and puts name before the error of a Check that fails in it.
func Part(name string, measure func()) {
	defer onFailure(func(err error) { Failf("%s: %w", name, err) })
	measure()
}

// onFailure must be deferred. It hands the error of a failed Check to handle, and lets other panics go on.
func onFailure(handle func(error)) {
	switch cause := recover().(type) {
	case nil:
	case failure:
		handle(cause.err)
	default:
		panic(cause)
	}
}

// Check ends the benchmark if err is not nil. Like Must and Failf, it is for Main's goroutine only.
func Check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// Must returns a call's value, and ends the benchmark if the call failed.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Failf ends the benchmark with a message.
func Failf(format string, args ...any) { Check(fmt.Errorf(format, args...)) }

// WriteFile writes a file under dir, with the folders that lead to it, and returns its path.
func WriteFile(dir, name, content string) string {
	path := filepath.Join(dir, name)
	Check(os.MkdirAll(filepath.Dir(path), 0o755))
	Check(os.WriteFile(path, []byte(content), 0o644))
	return path
}

// Rows yields the rows of all episodes that a run has committed so far.
func Rows(ctx context.Context, run string) iter.Seq[episodes.Row] {
	return func(yield func(episodes.Row) bool) {
		tables := Must(store.Open(ctx, run))
		Must(tables.Flush(ctx))
		for row, err := range tables.Episodes(ctx) {
			if !yield(Must(row, err)) {
				return
			}
		}
	}
}

// Median returns the middle value, or the higher of the middle two.
func Median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
