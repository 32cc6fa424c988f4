package wire

import "io/fs"

// Collect turns a Get into one that sends only as much as a budget allows. What follows the Response
// is not a tar but, in chunks, a message for each File, each followed by the bytes of Was and then of Now.
type Collect struct {
	// Bytes and Files bound what is sent. The smallest files go first.
	Bytes int64 `json:"bytes"`
	Files int   `json:"files"`
	// Exclude, if set, is a regular expression for what to leave alone, and all beneath it. It is matched against "./" and a Name.
	Exclude string `json:"exclude,omitempty"`
	// Changed asks only for the files and links that differ from the image's, with both versions. It is
	// for the guest itself, and not for a cell.
	Changed bool `json:"changed,omitempty"`
	// Skip lists absolute paths beneath the Get's that Changed leaves alone, as it does any ".git".
	Skip []string `json:"skip,omitempty"`
}

// File is one answer to a Collect.
type File struct {
	// Name is relative to the Get's path, and "." for that itself. It need not be UTF-8.
	Name []byte `json:"name"`
	// Was is the image's version and Now the sandbox's. Either may be missing.
	Was *FileVersion `json:"was,omitempty"`
	Now *FileVersion `json:"now,omitempty"`
	// LeftOut says why no bytes follow.
	LeftOut string `json:"left_out,omitempty"`
}

// FileVersion describes a regular file, or a link, whose bytes are then its target.
type FileVersion struct {
	Mode fs.FileMode `json:"mode"`
	Size int64       `json:"size"`
}

// Bytes returns the size of both versions together.
func (f *File) Bytes() (size int64) {
	for _, version := range []*FileVersion{f.Was, f.Now} {
		if version != nil {
			size += version.Size
		}
	}
	return size
}

// OverCap is the LeftOut of a file for which the budget has no room.
const OverCap = "over the size cap"

// MaxLeftOut is how many files an answer to a Collect names as left out. One more entry counts the rest.
const MaxLeftOut = 100
