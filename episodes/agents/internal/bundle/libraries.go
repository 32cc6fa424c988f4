package bundle

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const libraryDir = runtimeDir + "/lib"

// loadedByLibc are the libraries that glibc opens as it runs. Those of an image would not match it.
var loadedByLibc = []string{"libgcc_s.so.1", "libnss_files.so.2", "libnss_dns.so.2", "libnss_compat.so.2"}

// linkage is what an ELF file asks of the dynamic loader. It is zero for any other file.
type linkage struct {
	machine elf.Machine
	class   elf.Class
	// loader is empty for a library, and for a program that is linked statically.
	loader          string
	needed, runPath []string
}

func readLinkage(path string) (l linkage) {
	file, err := elf.Open(path)
	if err != nil {
		return l
	}
	defer func() { _ = file.Close() }()
	l.machine, l.class = file.Machine, file.Class
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(segment.Open())
			l.loader = strings.TrimRight(string(name), "\x00")
		}
	}
	// A file with a broken dynamic section could not be loaded, and so needs nothing.
	l.needed, _ = file.ImportedLibraries()
	for _, tag := range []elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
		lists, _ := file.DynString(tag)
		l.runPath = append(l.runPath, filepath.SplitList(strings.Join(lists, ":"))...)
	}
	return l
}

// libraryFinder looks for libraries where the host's loader would. It reads files and runs none, unlike ldd.
type libraryFinder struct {
	*tree
	// systemDirs are searched after a file's own run path.
	systemDirs []string
	seen       map[string]bool
}

// addLibraries adds the host's libraries that the launched programs need, and those of the modules that they may load.
func (t *tree) addLibraries(ctx context.Context) error {
	if len(t.launched) == 0 {
		return nil
	}
	f := libraryFinder{tree: t, systemDirs: systemLibraryDirs(ctx), seen: map[string]bool{}}
	for _, name := range t.launched {
		if err := f.addNeeded(name, true); err != nil {
			return err
		}
	}
	for _, soname := range loadedByLibc {
		if err := f.add(soname, t.launched[0], false); err != nil {
			return err
		}
	}
	return fs.WalkDir(os.DirFS(t.root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || !strings.Contains(entry.Name(), ".so") && filepath.Ext(name) != ".node" {
			return err
		}
		return f.addNeeded(name, false)
	})
}

// addNeeded adds the libraries of one file of the tree. Unless they are required, it passes over those that the host lacks.
func (f libraryFinder) addNeeded(name string, required bool) error {
	for _, soname := range readLinkage(f.path(name)).needed {
		if err := f.add(soname, name, required); err != nil {
			return err
		}
	}
	return nil
}

func (f libraryFinder) add(soname, neededBy string, required bool) error {
	if f.seen[soname] || strings.Contains(soname, "/") {
		return nil
	}
	source := f.find(soname, neededBy)
	if source == "" && required {
		return fmt.Errorf("%s needs the library %s, which this host lacks", neededBy, soname)
	}
	if source == "" || strings.HasPrefix(source, f.root+"/") { // The package has brought its own.
		return nil
	}
	f.seen[soname] = true
	name := filepath.Join(libraryDir, soname)
	if err := f.addHostFile(name, source); err != nil {
		return err
	}
	return f.addNeeded(name, required)
}

// find returns the host's path of a library, or "".
func (f libraryFinder) find(soname, neededBy string) string {
	user := readLinkage(f.path(neededBy))
	path, fromHost := f.origins[neededBy]
	if !fromHost {
		path = f.path(neededBy)
	}
	origin := strings.NewReplacer("$ORIGIN", filepath.Dir(path), "${ORIGIN}", filepath.Dir(path))
	for _, dir := range slices.Concat(user.runPath, f.systemDirs) {
		candidate := filepath.Join(origin.Replace(dir), soname)
		if l := readLinkage(candidate); filepath.IsAbs(candidate) && l.machine == user.machine && l.class == user.class {
			return candidate
		}
	}
	return ""
}

// cachedLibrary matches a line of ldconfig's list that is not for a particular model of CPU.
var cachedLibrary = regexp.MustCompile(`(?m)\([^:)]*(?:OS ABI:[^:)]*)?\) => (/.*)/[^/\n]+$`)

func systemLibraryDirs(ctx context.Context) []string {
	dirs := filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))
	list, _ := run(ctx, "/sbin/ldconfig", "-p") // Without it, the usual folders are left.
	for _, match := range cachedLibrary.FindAllStringSubmatch(string(list), -1) {
		if !slices.Contains(dirs, match[1]) {
			dirs = append(dirs, match[1])
		}
	}
	return append(dirs, "/lib64", "/usr/lib64", "/lib", "/usr/lib")
}
