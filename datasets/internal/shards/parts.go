package shards

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/textfile"
)

// splitWords are those by which Hugging Face's library knows a split in a file's name.
const splitWords = `train|training|validation|valid|val|dev|test|testing|eval|evaluation`

var (
	splitFolder = regexp.MustCompile(`^(?:partial-)?(` + splitWords + `)$`)
	splitInName = regexp.MustCompile(`^(?:.*[-._ \d])?(` + splitWords + `)(?:[-._ \d].*)?$`)
	// splitAtEnd matches the names in the library's cache, such as "gsm8k-test".
	splitAtEnd = regexp.MustCompile(`-(` + splitWords + `)$`)
)

// Part is one split of one config. Either name may be empty.
type Part struct {
	Config, Split string
	Files         []string
}

// Name is what chooses the part and no other.
func (p Part) Name() string { return path.Join(p.Config, p.Split) }

// Parts lists the splits and configs of a folder, or the splits of a pattern: one that matches several configs
// asks for them together. skip is asked about each folder below.
func Parts(folderOrPattern string, skip func(dir string) bool) (parts []Part, err error) {
	l, root := &lister{skip: skip}, Root(folderOrPattern)
	isFolder := root == folderOrPattern
	if isFolder {
		root = snapshot(root)
		err = l.walk(root)
	} else {
		err = l.glob(folderOrPattern)
	}
	if err != nil {
		return nil, err
	}
	files := l.sorted()
	if isFolder {
		if parts := declaredParts(root, files); len(parts) > 0 {
			return parts, nil
		}
	}
	named := map[string]bool{}
	places := make([]Part, len(files))
	for i, file := range files {
		if places[i] = Place(root, file); !isFolder {
			places[i].Config = ""
		}
		named[places[i].Config] = named[places[i].Config] || places[i].Split != ""
	}
	for i, place := range places {
		if place.Split == "" && named[place.Config] { // Beside splits, a file is one of its own.
			prefix, _ := Prefix(files[i])
			place.Split = cmp.Or(prefix, "data")
		}
		parts = add(parts, place)
	}
	return parts, nil
}

func add(parts []Part, more Part) []Part {
	i := slices.IndexFunc(parts, func(p Part) bool { return p.Config == more.Config && p.Split == more.Split })
	if i < 0 {
		return append(parts, more)
	}
	parts[i].Files = append(parts[i].Files, more.Files...)
	return parts
}

// Place returns the part that a file below root is of, as its path says.
func Place(root, file string) Part {
	part := Part{Files: []string{file}}
	relative, _ := filepath.Rel(root, filepath.Dir(file)) // It lies below.
	dir := root
	for name := range strings.SplitSeq(relative, "/") {
		dir = filepath.Join(dir, name)
		if split := folderSplit(dir); split != "" && name != "." {
			part.Split = split
		} else if name != "." && name != "data" {
			part.Config = path.Join(part.Config, name)
		}
	}
	part.Split = cmp.Or(part.Split, fileSplit(file), savedSplit(filepath.Dir(file)), folderSplit(root))
	return part
}

func folderSplit(dir string) string {
	dir, _ = filepath.Abs(dir) // Without a working folder, it names no split.
	if _, err := os.Stat(filepath.Join(filepath.Dir(dir), "dataset_dict.json")); err == nil {
		return filepath.Base(dir)
	}
	return submatch(splitFolder, filepath.Base(dir))
}

func fileSplit(file string) string {
	match := numbered.FindStringSubmatch(Stem(file))
	switch {
	case match == nil:
		return submatch(splitInName, strings.ToLower(Stem(file)))
	case generic.MatchString(match[1]):
		return ""
	}
	return cmp.Or(submatch(splitAtEnd, match[1]), match[1])
}

// savedSplit returns the split of a folder that save_to_disk wrote, if it has one on record.
func savedSplit(dir string) string {
	var state struct {
		Split string `json:"_split"`
	}
	_ = json.Unmarshal(smallFile(dir, "state.json"), &state) // Most folders have no such file.
	return state.Split
}

// smallFile returns the text of a regular file, or nothing.
func smallFile(dir, name string) []byte {
	if info, err := os.Stat(filepath.Join(dir, name)); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	text, _ := textfile.ReadAll(filepath.Join(dir, name))
	return text
}

func submatch(pattern *regexp.Regexp, text string) string {
	if match := pattern.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

// snapshot returns the files of a repository in Hugging Face's cache, and any other folder as it is.
func snapshot(dir string) string {
	revision := strings.TrimSpace(string(smallFile(dir, "refs/main")))
	if all, _ := os.ReadDir(filepath.Join(dir, "snapshots")); len(all) == 1 && strings.HasPrefix(filepath.Base(dir), hubPrefix) {
		revision = all[0].Name()
	}
	if _, err := os.Stat(filepath.Join(dir, "snapshots", revision)); err != nil || !filepath.IsLocal(revision) {
		return dir
	}
	return filepath.Join(dir, "snapshots", revision)
}

const hubPrefix = "datasets--"

// Name returns that of the dataset in a folder, or in some files of a pattern.
func Name(folderOrPattern string, files []string) string {
	if prefix, _ := Prefix(files[0]); IsPattern(folderOrPattern) && !generic.MatchString(prefix) && Family(files[0]) == Family(files[len(files)-1]) {
		return prefix
	}
	dir, _ := filepath.Abs(Root(folderOrPattern)) // The files have been found from it.
	if above := filepath.Dir(dir); filepath.Base(above) == "snapshots" && strings.HasPrefix(filepath.Base(filepath.Dir(above)), hubPrefix) {
		dir = filepath.Dir(above)
	}
	if name := filepath.Base(dir); strings.HasPrefix(name, hubPrefix) {
		return name[strings.LastIndex(name, "--")+2:]
	}
	return filepath.Base(dir)
}

// Choose returns the parts that a name stands for: one's whole name, or else a split, or else a config.
func Choose(parts []Part, name string) []Part {
	for _, key := range []func(Part) string{Part.Name, func(p Part) string { return p.Split }, func(p Part) string { return p.Config }} {
		if chosen := slices.DeleteFunc(slices.Clone(parts), func(p Part) bool { return key(p) != name }); len(chosen) > 0 {
			return chosen
		}
	}
	return nil
}

// Check refuses a part that has too many files, or lacks some.
func (p Part) Check() error {
	if len(p.Files) > maxFiles {
		return fmt.Errorf("%s is one of %d files, and a dataset may have %d", p.Files[0], len(p.Files), maxFiles)
	}
	return checkWhole(p.Files)
}
