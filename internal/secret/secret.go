// Package secret reads credentials: from the environment variable NAME, or from the file that
// NAME_FROM_FILE names, which may be replaced at any time.
//
// A path comes only from this process's own environment, so a run, which names variables, cannot
// choose a file. The suffix is not the usual _FILE, since a run could then name the variables of
// other programs, such as AWS_WEB_IDENTITY_TOKEN_FILE, and have a worker send their files.
package secret

import (
	"os"
	"slices"
	"strings"
)

// Suffix ends the name of a variable that holds the path of a secret.
const Suffix = "_FROM_FILE"

// Lookup returns the present value of the credential NAME without the white space around it, or ""
// if it is not set. A file wins over the variable. No error quotes a value.
func Lookup(name string) (string, error) {
	if file := FileOf(name); file != nil {
		return file.Read()
	}
	return strings.TrimSpace(os.Getenv(name)), nil
}

// FileOf returns the file that holds the credential NAME, or nil if there is none.
func FileOf(name string) *File {
	path := os.Getenv(name + Suffix)
	if name == "" || path == "" {
		return nil
	}
	file, _ := files.LoadOrStore([2]string{name, path}, &File{variable: name + Suffix, path: path})
	return file.(*File)
}

// InFiles returns the sorted names of all the credentials that have a file.
func InFiles() (names []string) {
	for _, pair := range os.Environ() {
		variable, _, _ := strings.Cut(pair, "=")
		if name, ok := strings.CutSuffix(variable, Suffix); ok && FileOf(name) != nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
