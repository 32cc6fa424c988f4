package downloads

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/reprise/reprise/internal/blob"
)

const (
	entriesPrefix = "entries/"
	// maxEntryBytes is well above what the proxy's limits on headers let into an entry.
	maxEntryBytes = 4 << 20
)

var entryName = regexp.MustCompile(`^entries/[a-z]+/[^/]+/[0-9]+/[0-9a-f]{64}\.json$`)

// Key is all that tells one recorded request from another.
type Key struct {
	// Phase is a word in lower case, and Host a valid name or address.
	Phase, Host string
	Port        uint16
	Method, URL string
	// Variant stands for whatever else chooses the response, such as the request's body.
	Variant string
}

func (k Key) name() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", k.Method, k.URL, k.Variant))
	return fmt.Sprintf("%s%d/%x.json", hostPrefix(k.Phase, k.Host), k.Port, sum)
}

func hostPrefix(phase, host string) string {
	return entriesPrefix + phase + "/" + strings.ReplaceAll(host, ":", "+") + "/"
}

// Entry is a recorded response.
type Entry struct {
	// Method, URL and Accept are the request's.
	Method string      `json:"method"`
	URL    string      `json:"url"`
	Accept string      `json:"accept,omitempty"`
	Status int         `json:"status"`
	Header http.Header `json:"header"`
	// SHA256 and Size are the body's.
	SHA256   string    `json:"sha256"`
	Size     int64     `json:"size"`
	Recorded time.Time `json:"recorded"`
	// Check is the SHA-256 of the entry's name and its other fields.
	Check string `json:"check"`

	name string
}

func (e Entry) sum(name string) [sha256.Size]byte {
	e.Check = ""
	data, _ := json.Marshal(e) // Plain data always encodes.
	return sha256.Sum256(append([]byte(name+"\n"), data...))
}

// Find returns nil if there is no entry for the key.
func (s *Set) Find(ctx context.Context, key Key) (*Entry, error) {
	entry, err := s.read(ctx, key.name())
	return entry, s.failed(ctx, err)
}

func (s *Set) read(ctx context.Context, name string) (*Entry, error) {
	data, err := s.store.ReadFile(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		// A set that has been deleted or unmounted must not pass for one that lacks an entry.
		if _, err = s.store.ReadFile(ctx, markerKey); errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%s has gone: put the set back", blob.Join(s.location, markerKey))
		}
		return nil, err
	} else if err != nil {
		return nil, err
	}
	entry, err := parseEntry(name, data)
	if err != nil {
		return nil, s.damaged(name, err)
	}
	return entry, nil
}

var bodyDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)

func parseEntry(name string, data []byte) (*Entry, error) {
	e := &Entry{name: name}
	if len(data) > maxEntryBytes {
		return nil, fmt.Errorf("it has more than %d bytes", maxEntryBytes)
	}
	if err := json.Unmarshal(data, e); err != nil {
		return nil, fmt.Errorf("it is not an entry's JSON (%v)", err)
	}
	if e.Check != fmt.Sprintf("%x", e.sum(name)) || !bodyDigest.MatchString(e.SHA256) || e.Status < 200 || e.Status > 599 {
		return nil, errors.New("it has been changed or moved since it was recorded")
	}
	return e, nil
}

func (s *Set) damaged(entry string, why error) error {
	return fmt.Errorf("%s is damaged: %v. Restore it, or delete it and record it again with: reprise validate --downloads %s",
		blob.Join(s.location, entry), why, s.location)
}

// Has reports whether a phase has any entry for a host and port. Port 0 stands for any.
func (s *Set) Has(ctx context.Context, phase, host string, port uint16) (bool, error) {
	prefix := hostPrefix(phase, host)
	if port != 0 {
		prefix += fmt.Sprint(port, "/")
	}
	if _, found := s.found.Load(prefix); found {
		return true, nil
	}
	listed, err := s.store.List(ctx, prefix)
	if len(listed) > 0 {
		s.found.Store(prefix, true)
	}
	return len(listed) > 0, s.failed(ctx, err)
}

// Add stores a response unless the key has one, and returns the entry that the key then has. It fills in
// the entry's request, digest, size and time.
func (s *Set) Add(ctx context.Context, key Key, entry Entry, body *Draft) (*Entry, error) {
	stored, err := s.write(ctx, key, entry, body, s.store.Create)
	if errors.Is(err, fs.ErrExist) {
		if stored, err = s.read(ctx, key.name()); stored == nil && err == nil {
			err = fmt.Errorf("%s was deleted while it was being recorded", blob.Join(s.location, key.name()))
		}
	}
	return stored, s.failed(ctx, err)
}

// Replace is Add for a key whose entry is of no use, and takes that entry's place.
func (s *Set) Replace(ctx context.Context, key Key, entry Entry, body *Draft) (*Entry, error) {
	stored, err := s.write(ctx, key, entry, body, s.store.Put)
	return stored, s.failed(ctx, err)
}

// Inherited reports whether an entry was recorded before the set was opened.
func (s *Set) Inherited(entry *Entry) bool { return entry.Recorded.Before(s.opened) }

func (s *Set) write(ctx context.Context, key Key, entry Entry, body *Draft, put func(context.Context, string, []byte) error) (*Entry, error) {
	entry.Method, entry.URL, entry.Recorded = key.Method, key.URL, time.Now().UTC()
	entry.SHA256, entry.Size = body.SHA256(), body.size
	// Written even if it is there, which mends a body that was damaged.
	if err := s.store.Upload(ctx, bodyKey(entry.SHA256), io.NewSectionReader(body.file, 0, body.size), body.size); err != nil {
		return nil, err
	}
	// JSON replaces what is not UTF-8, and the check must be of what is read back.
	stored := Entry{name: key.name()}
	data, _ := json.Marshal(entry)
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, err
	}
	stored.Check = fmt.Sprintf("%x", stored.sum(stored.name))
	data, _ = json.Marshal(stored)
	return &stored, put(ctx, stored.name, append(data, '\n'))
}
