package secret

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAFileIsReadAsEditorsSaveItOrRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	for content, want := range map[string]string{
		"s3cret value":                   "s3cret value",
		"s3cret\n":                       "s3cret",
		"\uFEFFs3cret\r\n\r\n":           "s3cret",
		"\xff\xfes\x003\x00c\x00\n\x00":  "s3c",
		"":                               "the file is empty",
		" \n":                            "the file is empty",
		"s3cret\nmore\n":                 "several lines",
		"s3cret\x00":                     "control character",
		"s3cret\xe9":                     "not UTF-8",
		strings.Repeat("s3cret", 16<<10): "more than 16384 bytes",
	} {
		file := &File{variable: "KEY_FROM_FILE", path: filepath.Join(t.TempDir(), "key")}
		must(t, os.WriteFile(file.path, []byte(content), 0o600))
		value, err := file.Read()
		if text := fmt.Sprint(err); err == nil && value != want ||
			err != nil && (!strings.Contains(text, want) || !strings.Contains(text, "KEY_FROM_FILE: "+file.path) || strings.Contains(text, "s3cret")) {
			t.Errorf("%.20q gave %q and %v, want %q", content, value, err, want)
		}
	}
}

func TestWhatIsNoFileIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	for path, want := range map[string]string{
		dir: "not a regular file", dir + "/pipe": "not a regular file", dir + "/gone": "/gone: no such file", "the-s3cret-itself": "KEY_FROM_FILE: no such file",
	} {
		if _, err := (&File{variable: "KEY_FROM_FILE", path: path}).Read(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func TestARotatedFileGivesItsNewValueAndRemembersTheOld(t *testing.T) {
	dir := t.TempDir()
	rotate := func(version string) { // As the kubelet does.
		must(t, os.Mkdir(filepath.Join(dir, version), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, version, "key"), []byte("value-"+version+"\n"), 0o600))
		must(t, os.Symlink(version, dir+"/..next"))
		must(t, os.Rename(dir+"/..next", dir+"/..data"))
	}
	expect := func(want string) {
		t.Helper()
		if got, err := Lookup("KEY"); got != want || err != nil {
			t.Fatalf("got %q and %v, want %q", got, err, want)
		}
	}
	must(t, os.Symlink("..data/key", dir+"/key"))
	rotate("a")
	t.Setenv("KEY", " plain\n")
	t.Setenv("KEY_FILE", dir+"/key") // That is another program's variable.
	expect("plain")
	t.Setenv("KEY_FROM_FILE", dir+"/key")
	expect("value-a")
	rotate("b")
	expect("value-b")
	must(t, os.WriteFile(dir+"/key", nil, 0o600))
	expect("value-b")
	must(t, os.WriteFile(dir+"/key", []byte("value-c"), 0o600))
	expect("value-c")
	if got := FileOf("KEY").Values(); !slices.Equal(got, []string{"value-a", "value-b", "value-c"}) {
		t.Errorf("it remembers %q", got)
	}
	for i := range 2 * maxValues {
		must(t, os.WriteFile(dir+"/key", fmt.Append(nil, "value-", i), 0o600))
		expect(fmt.Sprint("value-", i))
	}
	if got := len(FileOf("KEY").Values()); got != maxValues {
		t.Errorf("it remembers %d values", got)
	}
}
