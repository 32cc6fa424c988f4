package embedded

import (
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"

	"go.temporal.io/server/common/log/tag"
)

// logger keeps the server's messages for debugging, and watches them for a full disk, which the
// server would otherwise retry for ever.
type logger struct {
	out     *slog.Logger
	dir     string
	fail    func(error)
	stopped atomic.Bool
}

func (*logger) Debug(string, ...tag.Tag) {}
func (*logger) Info(string, ...tag.Tag)  {}

func (l *logger) Warn(message string, tags ...tag.Tag)   { l.Error(message, tags...) }
func (l *logger) DPanic(message string, tags ...tag.Tag) { l.Error(message, tags...) }

func (l *logger) Error(message string, tags ...tag.Tag) {
	if l.stopped.Load() {
		return
	}
	text := describe(message, tags)
	l.out.Debug(text)
	if strings.Contains(text, "database or disk is full") {
		l.fail(fmt.Errorf("writing Temporal's database in %s: %w", l.dir, syscall.ENOSPC))
	}
}

// Panic and Fatal must not return.
func (*logger) Panic(message string, tags ...tag.Tag) { panic(describe(message, tags)) }
func (*logger) Fatal(message string, tags ...tag.Tag) { panic(describe(message, tags)) }

func describe(message string, tags []tag.Tag) string {
	var text strings.Builder
	text.WriteString("temporal: " + message)
	for _, t := range tags {
		fmt.Fprintf(&text, " %s=%v", t.Key(), t.Value())
	}
	return text.String()
}
