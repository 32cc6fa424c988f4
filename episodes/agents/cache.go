package agents

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

// layoutVersion is raised when the same Source would give another archive.
const layoutVersion = 1

// Cache is the path of Reprise's cache, as the place where agents are installed.
//
// Its folder "agents" holds each archive under its digest, and a record for each name, version and
// Source. Both appear by a rename, the record last, and an archive never changes. So a reader needs no
// lock, and a killed install leaves only a draft, which the next one removes. Nothing collects them.
type Cache string

// Installation is the record of an installed agent.
type Installation struct {
	// Definition is the one by which the agent can be named.
	Definition Definition `json:"definition"`
	// Digest is the SHA-256 of the archive, in hex, and Size is its length.
	Digest      string    `json:"sha256"`
	Size        int64     `json:"size"`
	InstalledAt time.Time `json:"installed_at"`
}

func (c Cache) dir() string { return filepath.Join(string(c), "agents") }

// Archive returns the path of the archive that has a digest, and whether it is there.
func (c Cache) Archive(digest string) (path string, ok bool) {
	path = filepath.Join(c.dir(), filepath.Base(digest)+".tar")
	_, err := os.Stat(path)
	return path, err == nil
}

// key is the same for all definitions that can share an archive.
func (s Source) key() string {
	s.Files = ""
	return shortDigest([]any{layoutVersion, runtime.GOARCH, s})
}

func (c Cache) recordPath(d Definition) string {
	return filepath.Join(c.dir(), d.Label()+"-"+d.key()+".json")
}

// Find returns the installation that has a definition's name, version and Source.
func (c Cache) Find(d Definition) (Installation, bool) { return c.read(c.recordPath(d)) }

func (c Cache) read(record string) (found Installation, ok bool) {
	data, err := os.ReadFile(record)
	if err != nil || json.Unmarshal(data, &found) != nil || record != c.recordPath(found.Definition) {
		return found, false
	}
	archive, _ := c.Archive(found.Digest)
	info, err := os.Stat(archive)
	return found, err == nil && info.Size() == found.Size
}

// List returns the installations, by name and version.
func (c Cache) List() (all []Installation) {
	entries, _ := os.ReadDir(c.dir()) // There is no folder before the first install.
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		if found, ok := c.read(filepath.Join(c.dir(), entry.Name())); ok {
			all = append(all, found)
		}
	}
	return all
}

// Resolve is Load, and also takes the NAME[@VERSION] of an agent that was installed from a file.
// Where several were installed under one version, it takes the last.
func (c Cache) Resolve(ref string) (Definition, error) {
	name, _, _ := strings.Cut(ref, "@")
	if IsFile(ref) || slices.Contains(BuiltIn(), name) {
		return Load(ref)
	}
	var newest Installation
	var labels []string
	for _, found := range c.List() {
		if d := found.Definition; d.Name == ref || d.Label() == ref {
			labels = append(labels, d.Label())
			if found.InstalledAt.After(newest.InstalledAt) {
				newest = found
			}
		}
	}
	switch labels = slices.Compact(labels); len(labels) {
	case 0:
		return Definition{}, fmt.Errorf("unknown agent %q: use %s, one of \"reprise agent ls\", or a FILE.yaml", ref, strings.Join(BuiltIn(), ", "))
	case 1:
		return newest.Definition, nil
	}
	return Definition{}, fmt.Errorf("the agent %s is installed in several versions; name one of %s", ref, strings.Join(labels, ", "))
}
