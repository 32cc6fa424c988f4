package audit

import (
	"sync/atomic"
	"time"
)

// Written is a record that has just been added to a log.
type Written struct {
	RunID, Log string
	Seq        int
	Time       time.Time
	// Action and Episode are as in the Entry, and Prev and Hash as in the line.
	Action, Episode, Prev, Hash string
	// Line is the record exactly as the log has it, and so redacted, without its newline.
	Line string
}

// Sink is given each log's records in order. The log waits for it, so it must not block.
type Sink func(Written)

var defaultSink atomic.Value

// SetDefaultSink makes sink that of every log that Run.Open starts in this process from now on.
func SetDefaultSink(sink Sink) { defaultSink.Store(sink) }
