package hostfs

import (
	"path/filepath"

	"github.com/reprise/reprise/internal/secret"
)

// HidingSecrets returns the view with this process's secret files hidden.
func (v View) HidingSecrets() View {
	for _, name := range secret.InFiles() {
		v = v.HidingRotated(secret.FileOf(name).Path())
	}
	return v
}

// HidingRotated is Hiding for a file and its folder, since a rotation puts the next version beside
// the last one, under another name.
func (v View) HidingRotated(file string) View {
	if file == "" {
		return v
	}
	return v.Hiding(filepath.Dir(file)).HidingAround(file)
}
