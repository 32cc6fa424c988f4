package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"

	"golang.org/x/term"
)

// console is stderr. On a terminal it keeps one status line below the messages.
type console struct {
	file     *os.File
	terminal bool

	mu     sync.Mutex
	status string
}

const clearLine = "\r\x1b[K"

func newConsole(file *os.File) *console {
	return &console{file: file, terminal: term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"}
}

func (c *console) println(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.status != "" {
		line = clearLine + line
	}
	_, _ = io.WriteString(c.file, line+"\n"+c.status)
}

// setStatus replaces the status line of a terminal. An empty one removes it.
func (c *console) setStatus(line string) {
	if width, _, err := term.GetSize(int(c.file.Fd())); err == nil && width > 0 && len(line) >= width {
		line = line[:width-1]
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status = line
	_, _ = io.WriteString(c.file, clearLine+line)
}

// plainHandler writes log records as sentences for a person at a terminal.
type plainHandler struct {
	console *console
	level   slog.Level
	attrs   []slog.Attr
}

func (h plainHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }
func (h plainHandler) WithGroup(string) slog.Handler                    { return h }

func (h plainHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

func (h plainHandler) Handle(_ context.Context, record slog.Record) error {
	line := record.Message
	switch {
	case record.Level >= slog.LevelWarn:
		line = "warning: " + line
	case record.Level < slog.LevelInfo:
		line = record.Time.Format("15:04:05.000 ") + line
	}
	record = record.Clone()
	record.AddAttrs(h.attrs...)
	for attr := range record.Attrs {
		if attr.Key == "error" {
			line += ": " + attr.Value.String()
		} else {
			line += " " + attr.String()
		}
	}
	h.console.println(line)
	return nil
}

// printResult prints a command's result, as JSON or else as text.
func printResult(asJSON bool, result any, text string) error {
	if asJSON {
		return printJSON(result)
	}
	return printf("%s", text)
}

func printJSON(value any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func printf(format string, args ...any) error {
	_, err := fmt.Printf(format, args...)
	return err
}
