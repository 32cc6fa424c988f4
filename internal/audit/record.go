// Package audit keeps a run's audit trail: hash-chained JSON Lines, one log for each process.
//
// A chain shows a changed, removed or reordered record, but not that its end was cut off. For that
// each log has a head file, heads/NAME.json, that says how far the log had come at the last Commit.
// A log's first and last records name the heads of the other logs, which ties them all together.
//
// None of this uses a key, so whoever can write the folder can also rewrite it consistently. Only a
// digest that is kept elsewhere shows that: see Log.Head and Run.Verify.
package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"github.com/reprise/reprise/internal/textfile"
)

const version = 1

// The actions of the records that a log writes about itself.
const (
	opened    = "audit.open"
	closed    = "audit.close"
	recovered = "audit.recover"
)

const (
	// maxField bounds the parameters and the result of a record, each.
	maxField = 64 << 10
	maxLine  = 16 << 20
)

// Entry is what happened.
type Entry struct {
	// Agent is the policy that acts. User is the person, and defaults to the one who runs this process.
	Agent string `json:"agent"`
	User  string `json:"user"`
	// Source is agent, user or system.
	Source  string `json:"source"`
	Episode string `json:"episode_id,omitempty"`
	Step    *int   `json:"step,omitempty"`
	Action  string `json:"action"`
	// Parameters and Result may be anything that encodes as JSON. Past 64 KiB, the start, the size
	// and the SHA-256 of that JSON stand in for it.
	Parameters any    `json:"parameters"`
	Result     any    `json:"result"`
	Approval   string `json:"approval"`
	Sandbox    string `json:"sandbox"`
	// Controls are those in force.
	Controls any `json:"controls"`
}

// anchor says that a log has at least so many records, and what the hash of the last of them is.
type anchor struct {
	Log     string `json:"log"`
	Records int    `json:"records"`
	Hash    string `json:"hash"`
}

// ownParameters are the parameters of the records that a log writes about itself.
type ownParameters struct {
	Log    string   `json:"log"`
	Others []anchor `json:"others,omitempty"`
	// Torn is the size of a half-written record that was dropped.
	Torn int64 `json:"torn_bytes,omitempty"`
}

// A line is {"version":1,"seq":N,"time":T, the entry's fields, "prev":H,"hash":H}. Its hash is the
// SHA-256 of all that comes before hashField, and prev is the hash of the line before, or "".
const (
	hashField = `,"hash":"`
	lineEnd   = "\"}\n"
	hashTail  = len(hashField) + 2*sha256.Size + len(lineEnd)
)

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// record is what a reader needs of a line.
type record struct {
	Version    int             `json:"version"`
	Seq        int             `json:"seq"`
	Action     string          `json:"action"`
	Parameters json.RawMessage `json:"parameters"`
	Prev       string          `json:"prev"`
	Hash       string          `json:"hash"`
}

// intact reports whether a line, with its newline, ends in the hash of its own bytes.
func intact(line []byte) bool {
	body := len(line) - hashTail
	return body > 0 && string(line[body:]) == hashField+digest(line[:body])+lineEnd
}

// encode returns JSON with <, > and & as they are, so that a search of the log finds a command.
func encode(value any) ([]byte, error) {
	text, err := textfile.Marshal(value)
	return bytes.ToValidUTF8(text, []byte("\uFFFD")), err
}

func errNewer(found int) error {
	return fmt.Errorf("it has format version %d, and this build reads version %d: use a newer reprise", found, version)
}
