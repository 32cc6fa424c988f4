// Package shards knows how datasets are laid out when they are downloaded: which files of a folder hold
// rows, which split and config each is of, and in what order they come.
package shards

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	compressions = []string{".gz", ".gzip", ".zst", ".zstd"}
	dataTypes    = []string{".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".pq", ".arrow", ".arrows", ".feather", ".ipc"}

	// notData matches the files that lie beside a dataset's rows, and the caches of Hugging Face's library.
	notData = regexp.MustCompile(`^(?:[._].*|(?:dataset_infos?|dataset_dict|state|config|croissant)\.json|cache-[0-9a-f]{16}.*\.arrow|(?i:licen[cs]e|notice).*|.*\.(?:md|py|lock|incomplete))$`)
	// numbered matches a name such as "test-00001-of-00004", which may end in a hash.
	numbered = regexp.MustCompile(`^(.*?)[-_]?(\d+)[-_]of[-_](\d+)(?:-[0-9a-f]+)?$`)
	// counted matches the other names that can only be those of shards: "part-1", "test2", "0003" or "aime_007", but not "aime24".
	counted = regexp.MustCompile(`^(?:(?:` + shardWords + `|` + splitWords + `)[-_.]?\d+|\d+|.*[-_.]0\d{2,})$`)
	generic = regexp.MustCompile(`^(?:` + shardWords + `)?$`)
	digits  = regexp.MustCompile(`\d+`)
)

const shardWords = `data|part|shard|chunk`

// Stem drops a file's extensions, but not a dotted version such as that of "set-v1.2.jsonl".
func Stem(path string) string {
	name := filepath.Base(path)
	for {
		ext := filepath.Ext(name)
		if lower := strings.ToLower(ext); ext == name || lower != ".txt" && !slices.Contains(compressions, lower) && !slices.Contains(dataTypes, lower) {
			return name
		}
		name = strings.TrimSuffix(name, ext)
	}
}

// isData reports whether a file's name says that it holds rows.
func isData(name string) bool {
	ext := strings.ToLower(filepath.Ext(name))
	if slices.Contains(compressions, ext) {
		ext = strings.ToLower(filepath.Ext(name[:len(name)-len(ext)]))
	}
	return slices.Contains(dataTypes, ext) && !notData.MatchString(name)
}

// Prefix returns what comes before the number in a shard's name, and false if the name is not a shard's.
func Prefix(path string) (string, bool) {
	stem := Stem(path)
	if match := numbered.FindStringSubmatch(stem); match != nil {
		return match[1], true
	}
	if counted.MatchString(stem) {
		return strings.TrimRight(strings.TrimRight(stem, "0123456789"), "-_."), true
	}
	return stem, false
}

// Family is the same for the shards of one table, and differs for any other file.
func Family(path string) string {
	prefix, _ := Prefix(path)
	family := filepath.Join(filepath.Dir(path), prefix+"*"+strings.TrimPrefix(filepath.Base(path), Stem(path)))
	if match := numbered.FindStringSubmatch(Stem(path)); match != nil {
		family += match[3]
	}
	return family
}

// compareNames orders names with their numbers by value, so that "part-2" comes before "part-10".
func compareNames(a, b string) int {
	pad := func(number string) string { return strings.Repeat("0", max(0, 20-len(number))) + number }
	return cmp.Or(strings.Compare(digits.ReplaceAllStringFunc(a, pad), digits.ReplaceAllStringFunc(b, pad)), strings.Compare(a, b))
}

// checkWhole refuses files whose names count more shards than their folder has, as after a broken download.
func checkWhole(files []string) error {
	checked := map[string]bool{}
	for _, file := range files {
		match, family := numbered.FindStringSubmatch(Stem(file)), Family(file)
		if match == nil || checked[family] {
			continue
		}
		checked[family] = true
		entries, err := os.ReadDir(filepath.Dir(file))
		if err != nil {
			return err
		}
		present := map[string]bool{}
		for _, entry := range entries {
			if other := filepath.Join(filepath.Dir(file), entry.Name()); Family(other) == family && numbered.MatchString(Stem(other)) {
				present[numbered.FindStringSubmatch(Stem(other))[2]] = true
			}
		}
		if total, _ := strconv.Atoi(match[3]); len(present) < total {
			return fmt.Errorf("%s is one of %d shards, and its folder has only %d: download the others, or name a single file", file, total, len(present))
		}
	}
	return nil
}

// Join returns a pattern that matches just these files, if their names can only be those of shards in
// one folder. It undoes what a shell does to a pattern that is not quoted.
func Join(files []string) (pattern string, ok bool) {
	head, tail := files[0], files[0]
	for _, file := range files {
		if _, isShard := Prefix(file); !isShard || filepath.Dir(file) != filepath.Dir(files[0]) {
			return "", false
		}
		for !strings.HasPrefix(file, head) {
			head = head[:len(head)-1]
		}
	}
	for _, file := range files {
		for !strings.HasSuffix(file[len(head):], tail) {
			tail = tail[1:]
		}
	}
	escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace
	pattern = escape(head) + "*" + escape(tail)
	matches, _ := filepath.Glob(pattern) // It has been escaped.
	return pattern, len(matches) == len(files) && len(slices.Compact(slices.Sorted(slices.Values(files)))) == len(files)
}
