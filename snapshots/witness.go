package snapshots

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Witness tells cheaply whether folders of the store are still those that were handed out. Nothing
// in the store changes once it is published, but a user or a cleaner may delete it at any time.
//
// Deleting a large tree takes a while, and its top goes last. A Witness therefore watches the folder
// that `rm -r` and its like change first. It stays broken when the same files are built again.
// Witnesses can be compared, and joined with +. The empty one is always intact.
type Witness string

// NewWitness returns the Witness of one folder.
func NewWitness(dir string) Witness {
	if f, err := os.Open(dir); err == nil {
		first, _ := f.ReadDir(1) // In the file system's own order, which is that of a deletion.
		_ = f.Close()
		if len(first) > 0 && first[0].IsDir() {
			return NewWitness(filepath.Join(dir, first[0].Name()))
		}
	}
	var stat syscall.Stat_t
	_ = syscall.Stat(dir, &stat) // The Witness of a missing folder is broken from the start.
	return Witness(version(&stat) + " " + dir + "\x00")
}

func version(stat *syscall.Stat_t) string { return fmt.Sprintf("%d-%d", stat.Ino, stat.Ctim.Nano()) }

// Intact reports whether no deletion has reached the folders.
func (w Witness) Intact() bool {
	for record := range strings.FieldsFuncSeq(string(w), func(r rune) bool { return r == 0 }) {
		was, dir, _ := strings.Cut(record, " ")
		var stat syscall.Stat_t
		if syscall.Stat(dir, &stat) != nil || version(&stat) != was {
			return false
		}
	}
	return true
}
