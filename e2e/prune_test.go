package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/blob/blobtest"
)

// stoppedRun copies a stored run that has five of its six episodes, two of them in its journal, to NAME/run.
func (u *user) stoppedRun(name string, format int) string {
	u.must(os.CopyFS(u.path(name), os.DirFS(fmt.Sprint("testdata/format", format))))
	return name + "/run"
}

// endAtFive makes the episodes that a stoppedRun has all that it was to have.
func (u *user) endAtFive(run string) {
	manifest, err := os.ReadFile(u.path(run + "/run.json"))
	u.must(err)
	u.write(run+"/run.json", regexp.MustCompile(`"episodes": 6`).ReplaceAllString(string(manifest), `"episodes": 5`))
}

// finishedRun is a stoppedRun whose last flush was killed before it had deleted the journal and the logs.
func (u *user) finishedRun(name string, format int) string {
	run := u.stoppedRun(name, format)
	u.endAtFive(run)
	_, err := u.store(run).Finish(u.Context())
	u.must(err)
	for _, dir := range []string{"/journal", "/logs"} {
		u.must(os.RemoveAll(u.path(run + dir)))
		u.must(os.CopyFS(u.path(run+dir), os.DirFS(fmt.Sprint("testdata/format", format, "/run", dir))))
	}
	return run
}

// filesUnder lists the files and links under a folder.
func (u *user) filesUnder(dir string) (names []string) {
	_ = fs.WalkDir(os.DirFS(u.path(dir)), ".", func(name string, entry fs.DirEntry, err error) error { // A missing folder has none.
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return nil
	})
	return names
}

func (u *user) hasFiles(dir string, want ...string) {
	u.Helper()
	if got := u.filesUnder(dir); fmt.Sprint(got) != fmt.Sprint(want) {
		u.Errorf("%s has %q, want %q", dir, got, want)
	}
}

func TestPrunedRunsOfEachFormatGiveTheSameResults(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	for format := 1; format <= 6; format++ {
		u.finishedRun(fmt.Sprint(format), format)
	}
	u.write("6/run/inputs/notes.txt", "mine")
	// With another input, the rows of format 1 are compared by the run's copy of its tasks.
	other := u.finishedRun("other", 6)
	manifest, err := os.ReadFile(u.path(other + "/run.json"))
	u.must(err)
	u.write(other+"/run.json", strings.ReplaceAll(string(manifest), "c87981fa", "00000000"))
	results := func() (all string) {
		for _, command := range []string{"report 1/run", "compare 1/run other/run", "export 1/run --format atif", "audit verify 1/run"} {
			all += u.run(0, command+" --cache", t.TempDir()).stdout.String()
		}
		return all
	}
	before, files := results(), u.filesUnder(".")
	u.run(2, "prune .").says("6/run\n  logs", "journal", "inputs       153B in 1 file", "of 7 runs", "add --yes")
	u.hasFiles(".", files...)

	u.run(0, "prune . --yes").says("Deleted:")
	for format := 1; format <= 6; format++ {
		u.hasFiles(fmt.Sprint(format, "/run/journal"))
		u.hasFiles(fmt.Sprint(format, "/run/logs"))
	}
	u.hasFiles("1/run/inputs")
	u.hasFiles("6/run/inputs", "notes.txt")
	if after := results(); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
	u.run(2, "regrade 1/run --cache", t.TempDir()).says("reprise prune has deleted the inputs of 1/run")
}

func TestPruneSparesWhatIsStillNeeded(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.stoppedRun("stopped", 6)
	u.endAtFive(u.stoppedRun("unflushed", 5))
	u.write(u.finishedRun("damaged", 4)+"/steps/part-000002.parquet", "cut")
	u.must(os.Symlink("../"+u.finishedRun("elsewhere", 3), u.path("stopped/latest")))
	files := u.filesUnder(".")
	u.run(1, "prune stopped stopped/latest unflushed damaged --yes").says("it has 5 of its 6 episodes", "latest: left alone: it is a link",
		"2 of its episodes are only in its journal", "reprise repair", "To delete: nothing")
	u.run(2, "prune stopped --whole --yes").says("needs an age")
	u.run(0, "prune stopped --whole --older-than 1d --yes").says("left alone: it was last written to at")
	u.hasFiles(".", files...)
}

func TestWholeRunsGoPastAnAgeEvenAfterAKilledPrune(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.stoppedRun("new", 6)
	old, killed := u.stoppedRun("old", 1), u.stoppedRun("killed", 2)
	for _, name := range u.filesUnder(old) {
		u.must(os.Chtimes(u.path(old+"/"+name), time.Time{}, time.Now().AddDate(0, 0, -31)))
	}
	u.write(old+"/episodes/notes.txt", "mine")
	u.must(os.Rename(u.path(old+"/inputs"), u.path("linked")))
	u.must(os.Symlink(u.path("linked"), u.path(old+"/inputs")))
	u.must(os.Rename(u.path(killed+"/run.json"), u.path(killed+"/.reprise-deleting")))
	linked, recent := u.filesUnder("linked"), u.filesUnder("new")
	u.run(0, "prune . --whole --older-than 30d --yes").says("old/run: THE WHOLE RUN", "not the run's stay: 2", "of 2 runs")
	u.hasFiles(old, "episodes/notes.txt", "inputs")
	u.hasFiles("linked", linked...)
	u.hasFiles("new", recent...)
	if _, err := os.Stat(u.path(killed)); err == nil {
		t.Errorf("%s is still there", killed)
	}
}

func TestCheckpointsArePrunedOnceNoRunNeedsThem(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("task/instruction.md", "Make /tmp/x.")
	u.write("task/task.toml", "")
	u.write("task/solution/solve.sh", "touch /tmp/x")
	u.write("task/tests/test.sh", "ls /tmp/x | wc -l >/logs/verifier/reward.txt")
	u.run(0, "run task --policy oracle --checkpoints final --out runs/parent")
	u.write("task/tests/test.sh", "sleep 600")
	regrading := u.start("regrade runs/parent --out elsewhere")
	regrading.until("it has begun", func() bool {
		return len(u.filesUnder("elsewhere/audit")) > 1 && len(u.filesUnder("elsewhere/temporal")) > 0
	})
	u.run(0, "prune runs elsewhere --whole --older-than 0s --yes").says("elsewhere: left alone: it is under way", "To delete: nothing")
	u.must(regrading.cmd.Process.Kill())
	<-regrading.done
	u.run(0, "prune runs --yes").says("elsewhere starts from it", "To delete: nothing")
	u.run(0, "prune elsewhere --whole --older-than 0s --yes")
	u.must(os.CopyFS(u.path("copy"), os.DirFS(u.path("runs/parent"))))
	u.run(0, "prune copy --only checkpoints --yes").says("To delete: nothing")
	u.run(0, "prune runs --only checkpoints --yes").says("checkpoints", "in 1 file of 1 run")
	u.run(0, "prune runs --only checkpoints --yes").says("To delete: nothing")
	u.run(2, "regrade runs/parent").says("reprise prune has deleted the checkpoints", "--replay")
}

func TestRunsInABucketArePruned(t *testing.T) {
	bucket := blobtest.Start(t)
	u := newUser(t)
	u.env = append(u.env, bucket.Env()...)
	store, err := blob.Open(t.Context(), bucket.Location("all"))
	u.must(err)
	run := u.finishedRun("local", 6)
	for _, name := range u.filesUnder(run) {
		data, err := os.ReadFile(filepath.Join(u.path(run), name))
		u.must(err)
		u.must(store.Put(t.Context(), "a/"+name, data))
		u.must(store.Put(t.Context(), "ab/"+name, data))
	}
	u.must(store.Put(t.Context(), "a/notes.txt", []byte("mine")))
	u.run(0, "prune --yes", bucket.Location("all")).says("inputs       153B", "of 2 runs")
	u.run(0, "prune --whole --older-than 0s --yes", bucket.Location("all/a")).says("of 1 run.")
	if left, err := store.List(t.Context(), "a/"); len(left) != 1 || err != nil {
		t.Errorf("left: %v, %v", left, err)
	}
	u.run(0, "export --format chat", bucket.Location("all/ab")).says("What is 1 + 1?")
}
