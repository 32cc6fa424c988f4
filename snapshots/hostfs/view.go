// Package hostfs decides what the image "host" shows of this machine's system folders, identifies
// that content, and notices when it changes.
package hostfs

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Folders are the top-level folders of the host that a sandbox sees.
var Folders = []string{"bin", "lib", "lib32", "lib64", "libx32", "sbin", "usr"}

// shared matches the folders that hold the system's own programs and libraries. Hiding one would
// break the image, so only a user's own files and folders inside them are hidden.
var shared = []string{
	"/*", "/usr/local", "/usr/local/etc", "/lib/*-linux-*", "/usr/lib/*-linux-*",
	"{}/bin", "{}/sbin", "{}/lib", "{}/lib32", "{}/lib64", "{}/libexec", "{}/include", "{}/share",
	"{}/lib*/python3*", "{}/lib*/python3*/*-packages", "{}/lib/node_modules",
}

// View says what one run's sandboxes must not see of the host, and from when changes count.
// A run stores its View, so that a resume and a fleet's workers get the same image.
type View struct {
	// Hidden holds absolute paths inside Folders, sorted, none below another.
	Hidden []string `json:"hidden,omitempty"`
	// Since is when the run began, and Boot identifies the machine and the boot in which it did.
	// In that boot a file's change time tells of an edit that kept its size and modification time.
	Since time.Time `json:"since,omitzero"`
	Boot  string    `json:"boot,omitempty"`
	// Format1 is set for a run that began in format 1, whose environments name the image by what
	// is installed and not by all of its files.
	Format1 bool `json:"format_1,omitempty"`
}

// NewView returns a View that begins now, and hides this process's working and home folders.
func NewView() View {
	home, _ := os.UserHomeDir()
	return View{Since: time.Now().UTC(), Boot: boot()}.Hiding(".", home)
}

func boot() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	name, _ := os.Hostname()
	return fmt.Sprintf("%.8x", sha256.Sum256(append(id, name...)))
}

// Equal reports whether two views give the same image.
func (v View) Equal(other View) bool {
	return slices.Equal(v.Hidden, other.Hidden) && v.Since.Equal(other.Since) && v.Boot == other.Boot && v.Format1 == other.Format1
}

// Hiding returns the view with more files or folders hidden. They need not exist yet. Empty paths,
// and those that a sandbox cannot see anyway, are passed over.
func (v View) Hiding(paths ...string) View {
	all := slices.Clone(v.Hidden)
	for _, name := range paths {
		if name = resolve(name); canHide(name) {
			all = append(all, name)
		}
	}
	slices.Sort(all)
	v.Hidden = nil
	for _, name := range all {
		if !slices.ContainsFunc(v.Hidden, func(above string) bool { return strings.HasPrefix(name+"/", above+"/") }) {
			v.Hidden = append(v.Hidden, name)
		}
	}
	return v
}

// HidingAround is Hiding for the paths and the folders that they lie in, which tend to hold more of
// the same. A folder inside an installed library stays, since graders may import it.
func (v View) HidingAround(paths ...string) View {
	for _, name := range paths {
		if name = resolve(name); name == "" {
			continue
		}
		if v = v.Hiding(name); !slices.ContainsFunc(strings.Split(path.Dir(name), "/"), isLibrary) {
			v = v.Hiding(path.Dir(name))
		}
	}
	return v
}

func isLibrary(part string) bool { return part == "lib" || part == "lib64" }

// resolve returns the absolute path without links. For one that does not exist it returns the first
// missing folder on the way there, whose making would otherwise change the image.
func resolve(name string) string {
	absolute, err := filepath.Abs(name)
	if name == "" || err != nil {
		return ""
	}
	for missing := ""; ; absolute, missing = path.Dir(absolute), path.Base(absolute) {
		if real, err := filepath.EvalSymlinks(absolute); err == nil {
			return path.Join(real, missing)
		}
	}
}

func canHide(name string) bool {
	top, _, _ := strings.Cut(strings.TrimPrefix(name, "/"), "/")
	return slices.Contains(Folders, top) && !slices.ContainsFunc(shared, func(pattern string) bool {
		return slices.ContainsFunc([]string{"/usr", "/usr/local"}, func(prefix string) bool {
			ok, _ := path.Match(strings.Replace(pattern, "{}", prefix, 1), name)
			return ok
		})
	})
}
