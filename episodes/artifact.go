package episodes

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// artifactEvent is the kind of the event that names an Artifact. Its target is the Path, and its detail the JSON of the rest.
const artifactEvent = "artifact"

// Artifact is a file that an episode has left with its run, or the note that one was left out.
type Artifact struct {
	// Path is relative, has no "..", and is the only one of its episode with a Digest.
	Path string `json:"-"`
	// Size is that of the stored file, or else of the one that was left out.
	Size int64 `json:"size"`
	// Digest is "sha256:HEX" of the stored file. It is empty if nothing was stored.
	Digest string `json:"digest,omitempty"`
	// Redacted says that something was taken out of the file.
	Redacted bool `json:"redacted,omitempty"`
	// LeftOut says why the file was not stored, or what the stored one lacks.
	LeftOut string `json:"left_out,omitempty"`
}

// ArtifactDigest returns the Digest of a file with that content.
func ArtifactDigest(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

// Artifacts returns what the record's events name, sorted by path. Of an episode that took its files
// more than once, because it lost its sandbox, they are the last.
func (r *Record) Artifacts() (artifacts []Artifact) {
	for _, event := range slices.Backward(r.Events) {
		if artifact, ok := event.Artifact(); ok {
			artifacts = append(artifacts, artifact)
		}
	}
	slices.SortStableFunc(artifacts, func(a, b Artifact) int { return strings.Compare(a.Path, b.Path) })
	return slices.CompactFunc(artifacts, func(a, b Artifact) bool { return a.Path == b.Path })
}

// Artifact returns the one with that path, if it was stored.
func (r *Record) Artifact(path string) (Artifact, bool) {
	for _, artifact := range r.Artifacts() {
		if artifact.Path == path && artifact.Digest != "" {
			return artifact, true
		}
	}
	return Artifact{}, false
}

// Artifact returns what the event names, if it is of that kind.
func (e *Event) Artifact() (artifact Artifact, ok bool) {
	ok = e.Kind == artifactEvent && json.Unmarshal([]byte(e.Detail), &artifact) == nil
	artifact.Path = e.Target
	return artifact, ok
}

func (a Artifact) event(source string) Event {
	detail, _ := json.Marshal(a) // Plain data always encodes.
	return Event{Source: source, Kind: artifactEvent, Target: a.Path, Detail: string(detail)}
}

// maxElement is the length of the longest name that file systems take, with room for a suffix.
const maxElement = 240

// plainPath returns a name from a sandbox as a relative path that is safe to print and to create. Bytes
// that are not printable UTF-8 become %XX, as do backslashes and the dots of "..".
func plainPath(name string) string {
	var elements []string
	for element := range strings.SplitSeq(name, "/") {
		var plain strings.Builder
		for rest := element; rest != ""; {
			r, size := utf8.DecodeRuneInString(rest)
			if plain.Len() > maxElement-32 && len(rest) > 8 {
				fmt.Fprintf(&plain, "~%.4x", sha256.Sum256([]byte(element)))
				break
			}
			if r != utf8.RuneError && r != '\\' && unicode.IsGraphic(r) && element != ".." {
				plain.WriteRune(r)
			} else {
				size = 1
				fmt.Fprintf(&plain, "%%%02X", rest[0])
			}
			rest = rest[size:]
		}
		if element != "" && element != "." {
			elements = append(elements, plain.String())
		}
	}
	return strings.Join(elements, "/")
}
