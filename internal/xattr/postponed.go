package xattr

import (
	"encoding/json"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// An ordinary user can give a file a capability only from inside a user namespace. Until then the
// capabilities of a tree wait in this attribute of its top folder, which holds those of some 50 files.
const postponed = "user.reprise.capabilities"

// Postpone notes the capabilities that files of a tree are to have, by their paths in it.
func Postpone(tree string, capabilities map[string][]byte) {
	if len(capabilities) > 0 {
		text, _ := json.Marshal(capabilities) // Such a map always marshals.
		_ = unix.Setxattr(tree, postponed, text, 0)
	}
}

// WritePostponed gives the files of a tree their capabilities, unless they have them.
func WritePostponed(tree string) {
	var capabilities map[string][]byte
	_ = json.Unmarshal([]byte(Read(tree)[postponed]), &capabilities) // Most trees have none.
	for name, value := range capabilities {
		if file := filepath.Join(tree, name); filepath.IsLocal(name) && Read(file)[Capability] == "" {
			Set{Capability: string(value)}.Write(file)
		}
	}
}
