package datasets

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/internal/textfile"
)

// SplitDigest returns the two parts of a Task's Digest.
func SplitDigest(digest string) (question, tests string) {
	question, tests, _ = strings.Cut(digest, ".")
	return question, tests
}

// setDigest fills in the Digest of a task that is otherwise complete. Runs store it and are compared
// by it, so what goes into it must stay as it is from one release to the next.
func (t *Task) setDigest(row textfile.Fields) (err error) {
	tests := sha256.New()
	note := func(texts ...string) {
		for _, text := range texts {
			text = strings.ReplaceAll(text, "\r\n", "\n")
			_, _ = fmt.Fprintf(tests, "%d:%s", len(text), text)
		}
	}
	asked := t.Text()
	switch {
	case len(t.Stages()) > 0:
		asked, err = digestStages(t.Interactive, note)
	case t.Function != nil:
		note(t.Function.digested()...)
	case t.Cases != nil:
		note(t.Cases.digested()...)
	case t.Program != nil:
		note(t.Program.digested()...)
	case t.Answer != nil:
		note(t.Answer.digested()...)
	case t.Patch != nil:
		note(digestedPatch(t.Patch)...)
	case t.Interactive != nil:
		a := t.Interactive
		note("verifier", a.Rubric, fmt.Sprint(a.Separate, a.Artifacts, a.Verify.Timeout, a.Verify.User, a.Verify.Env))
		if a.Verifier != nil {
			note(a.Verifier.Image, a.Verifier.Workdir)
		}
		if a.Separate && len(a.Exclusions) > 0 {
			note("exclude", fmt.Sprint(a.Exclusions))
		}
		for _, hook := range a.Collect {
			note("collect", hook.Command)
		}
		if len(a.Trusts) > 0 {
			note("trusts")
			note(a.Trusts...)
		}
		err = a.digestFolder(tests, t.Files(), "tests")
	default: // A user's grader may read any field.
		values := map[string]any{}
		for name, raw := range row {
			var value any
			if !slices.Contains(textfile.IDNames, name) && json.Unmarshal(raw, &value) == nil {
				values[name] = value
			}
		}
		err = json.NewEncoder(tests).Encode(values)
	}
	if t.Function != nil { // MBPP shows its assertions, and other assertions do not make it another question.
		asked, _, _ = strings.Cut(asked, mbppTestsIntro)
	}
	question := sha256.Sum256([]byte(strings.TrimSpace(strings.ReplaceAll(asked, "\r\n", "\n"))))
	t.Digest = fmt.Sprintf("%.8x.%.8x", question, tests.Sum(nil))
	return err
}

// digestFolder writes the names and contents of the files below dir, which may be missing.
func (a *Interactive) digestFolder(w io.Writer, files fs.FS, dir string) error {
	return fs.WalkDir(files, dir, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist) && name == dir:
			return nil
		case err != nil:
			return err
		case entry.Name() == "__pycache__" && entry.IsDir():
			return fs.SkipDir
		case entry.Type()&fs.ModeSymlink != 0:
			target, err := fs.ReadLink(files, name)
			_, _ = fmt.Fprintf(w, "%q -> %q\n", name, target)
			return err
		case !entry.Type().IsRegular():
			return nil
		}
		file, err := files.Open(name)
		if err != nil {
			return err
		}
		size, err := a.digestFile(w, file)
		_, _ = fmt.Fprintf(w, "%q %d\n", name, size)
		return errors.Join(err, file.Close())
	})
}

// largeFile is the size above which a file that tasks share is read only once.
const largeFile = 1 << 20

// digestFile writes a file's content, or the checksum of a large one outside the task's folder. It returns the file's size.
func (a *Interactive) digestFile(w io.Writer, file fs.File) (int64, error) {
	info, err := file.Stat()
	host, isOnHost := file.(*os.File)
	if err != nil || !isOnHost || info.Size() <= largeFile || taskfiles.Within(host.Name(), a.Dir) {
		return io.Copy(w, file)
	}
	if a.sums[host.Name()] == nil {
		hash := sha256.New()
		if _, err := io.Copy(hash, file); err != nil {
			return 0, err
		}
		a.sums[host.Name()] = hash.Sum(nil)
	}
	_, err = w.Write(a.sums[host.Name()])
	return info.Size(), err
}
