package scoring

import (
	"io/fs"
	"regexp"
	"strings"

	"github.com/reprise/reprise/datasets"
)

// maxGivenTest bounds one file of givenTests, and maxGivenTests all of them.
const maxGivenTest, maxGivenTests = 256 << 10, 2 << 20

// mayBeOfTests matches the paths of tests, and of the files that may hold a runner's settings.
var mayBeOfTests = regexp.MustCompile(`test|spec|customize|\.config\.|\.(toml|cfg|ini)$|(^|/)(\.[^/]*|package\.json)$`)

// givenTests returns, by their paths from the workdir, the files that a task's stages have copied there and
// that may be tests. They are in no image, so the verifier needs them to tell what the policy has changed.
func givenTests(declared *datasets.Interactive) (map[string][]byte, error) {
	given, size, files := map[string][]byte{}, 0, declared.Folder()
	for _, folder := range declared.Given {
		err := fs.WalkDir(files, folder, func(file string, entry fs.DirEntry, err error) error {
			name := strings.TrimPrefix(file, folder+"/")
			if err != nil || !entry.Type().IsRegular() || !mayBeOfTests.MatchString(name) {
				return err
			}
			delete(given, name) // An earlier stage's is replaced.
			info, err := entry.Info()
			if err != nil || info.Size() > maxGivenTest || size+int(info.Size()) > maxGivenTests {
				return err
			}
			size += int(info.Size())
			given[name], err = fs.ReadFile(files, file)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return given, nil
}
