package shards

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// card is the front matter of a README.md on Hugging Face, which may say which files are of which split.
type card struct {
	Configs []struct {
		Name  string    `yaml:"config_name"`
		Dir   string    `yaml:"data_dir"`
		Files yaml.Node `yaml:"data_files"`
	}
}

// declaredParts returns those parts of a folder's card that have any of the files. It returns none unless
// the card names the files of every config.
func declaredParts(root string, files []string) (parts []Part) {
	var c card
	rest, hasCard := strings.CutPrefix(string(smallFile(root, "README.md")), "---\n")
	if front, _, _ := strings.Cut(rest, "\n---"); !hasCard || yaml.Unmarshal([]byte(front), &c) != nil {
		return nil
	}
	for _, config := range c.Configs {
		var splits []struct {
			Split string
			Path  yaml.Node
		}
		if config.Files.IsZero() {
			return nil
		}
		if config.Files.Decode(&splits) != nil {
			parts = append(parts, Part{config.Name, "train", matching(root, config.Dir, &config.Files, files)})
			continue
		}
		for _, split := range splits {
			parts = append(parts, Part{config.Name, split.Split, matching(root, config.Dir, &split.Path, files)})
		}
	}
	return slices.DeleteFunc(parts, func(p Part) bool { return len(p.Files) == 0 })
}

// matching returns the files that a pattern or a list of them matches, in the list's order.
func matching(root, dir string, node *yaml.Node, files []string) (found []string) {
	var patterns []string
	if node.Decode(&patterns) != nil {
		patterns = []string{cmp.Or(node.Alias, node).Value}
	}
	taken := map[string]bool{}
	for _, pattern := range patterns {
		pattern = path.Join(dir, pattern)
		literal := pattern[:strings.IndexAny(pattern+"*", `*?[\`)]
		for _, file := range files {
			relative, _ := filepath.Rel(root, file) // It lies below.
			if !taken[file] && strings.HasPrefix(relative, literal) && matches(pattern, relative) {
				taken[file], found = true, append(found, file)
			}
		}
	}
	return found
}
