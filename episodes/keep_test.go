package episodes_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/scoring"
)

// keeping gives a job a store for its artifacts, and returns the function that reads a record's by their
// paths. For one that was left out, that gives "!" and the reason.
func (l lab) keeping(j *episodes.Job) func(episodes.Record) map[string]string {
	s, err := store.Open(l.Context(), l.TempDir())
	must(l, err)
	j.PutArtifact = s.PutArtifact
	return func(record episodes.Record) map[string]string {
		files := map[string]string{}
		for _, a := range record.Artifacts() {
			if files[a.Path] = "!" + a.LeftOut; a.Digest != "" {
				content, err := s.Artifact(l.Context(), a.Digest)
				must(l, err)
				if files[a.Path] = string(content); int64(len(content)) != a.Size {
					l.Errorf("%+v has %d bytes", a, len(content))
				}
			}
		}
		return files
	}
}

func (l lab) sameFiles(got, want map[string]string) {
	l.Helper()
	if !maps.Equal(got, want) {
		l.Errorf("got  %.200q\nwant %.200q", got, want)
	}
}

func TestAnEpisodeKeepsItsArtifactsAndAllThatItsVerifierWrote(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j := l.job(l.task(taskFiles{
		"task.toml":     `artifacts = [{source = "/etc/made", exclude = ["*.tmp"]}, "/tmp/link/report.txt", "/missing"]`,
		"tests/test.sh": rewardIf(`mkdir /logs/verifier/more; echo '{}' >/logs/verifier/more/ctrf.json; printf '\xff'; seq 100000`),
	}), running(`echo a >/logs/artifacts/a.txt; mkdir /etc/made /tmp/real; touch /etc/made/{empty,a.tmp}; ln -s /tmp/real /tmp/link; echo r >/tmp/link/report.txt`))
	read := l.keeping(&j)
	record := l.ends("pass done", j)
	output := []byte{0xff}
	for i := range 100000 {
		output = fmt.Appendln(output, i+1)
	}
	l.sameFiles(read(record), map[string]string{
		"artifacts/logs/artifacts/a.txt": "a\n", "artifacts/etc/made/empty": "", "artifacts/tmp/link/report.txt": "r\n",
		"verifier/reward.txt": "1\n", "verifier/more/ctrf.json": "{}\n", "verifier/test-stdout.txt": string(output),
	})
	if size := len(record.Episode.GraderOutput); size > 17<<10 {
		t.Errorf("grader_output has %d bytes", size)
	}
	j.Settings.ArtifactBytes = -1
	l.sameFiles(read(l.ends("pass done", j)), nil)
}

func TestHostileFilesAndTheCapChangeNoVerdict(t *testing.T) {
	t.Parallel()
	const hostile = `mkfifo fifo; ln -s /etc/passwd link; ln -s / root; truncate -s 30M sparse; head -c 3000 /dev/zero >big; echo ok >z; echo n >$'a\n\xff\e\\'`
	l := newLab(t)
	j := l.job(l.task(taskFiles{"tests/test.sh": rewardIf(`(cd /logs/verifier; ` + hostile + `; seq 2000)`)}),
		running(`(cd /logs/artifacts; `+hostile+`; mkdir -p deep/$(printf 'd/%.0s' {1..600}))`, `mkfifo f; truncate -s 30M s; echo a >a`))
	j.Settings.ArtifactBytes = 2000
	read := l.keeping(&j)
	files := read(l.ends("pass done", j))
	for _, dir := range []string{"artifacts/logs/artifacts/", "verifier/"} {
		for name, want := range map[string]string{
			"fifo": "!a FIFO", "link": `!a link to "/etc/passwd"`, "root": `!a link to "/"`, "sparse": "!over the size cap",
			"big": "!over the size cap", "z": "ok\n", "a%0A%FF%1B%5C": "n\n",
		} {
			if files[dir+name] != want {
				t.Errorf("%s%s is %q, want %q", dir, name, files[dir+name], want)
			}
		}
	}
	l.contains(fmt.Sprint(files), "a path of over 1024 bytes")
	l.contains(files["verifier/test-stdout.txt"], "1\n2\n", "bytes left out", "2000\n")
	l.contains(files["workspace.diff"], "+++ b/a\n")

	j.Policy, j.Settings.ArtifactBytes = running(`cd /logs/artifacts; touch {1..1200}`), 0
	if files = read(l.ends("pass done", j)); files["artifacts/logs/artifacts"] != "!100 more files" {
		t.Errorf("of 1,200 files, the note is %q", files["artifacts/logs/artifacts"])
	}
}

// tree describes the files and links of a folder.
func (l lab) tree(dir string) map[string]string {
	files := map[string]string{}
	must(l, filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if target, err := os.Readlink(name); err == nil {
			files[name[len(dir):]] = "-> " + target
			return nil
		}
		info, _ := entry.Info()
		content, err := os.ReadFile(name)
		files[name[len(dir):]] = fmt.Sprintf("%o %s", info.Mode()&0o100, content)
		return err
	}))
	return files
}

func (l lab) bash(dir, script, input string) {
	l.Helper()
	command := exec.CommandContext(l.Context(), "bash", "-ec", script)
	command.Dir, command.Stdin = dir, strings.NewReader(input)
	if output, err := command.CombinedOutput(); err != nil {
		l.Fatalf("%s: %v\n%s\n%s", script, err, output, input)
	}
}

func TestTheDiffTurnsTheStartIntoTheEnd(t *testing.T) {
	t.Parallel()
	const (
		image = `mkdir -p d/e again .git moved/deep; seq 50 >long; for f in same touched gone script d/e/f again/old again/kept moved/deep/m .git/HEAD; do echo $f >$f; done
			: >empty; ln -s same link; printf open >open`
		service = `echo one >started; echo two >>same; echo three >removed`
		work    = `sed -i s/^25/x/ long; touch touched; rm -r gone empty d again removed; mkdir again; echo again/kept >again/kept; chmod +x script
			ln -sfn long link; printf ed >>open; echo more >>started; mkdir 'a b'; echo é >'a b/é "q"'; : >new-empty; mv moved renamed`
	)
	l := newLab(t)
	j := l.job(l.task(nil), running(work+`; echo x >.git/HEAD; printf '\0' >binary; touch /tmp/elsewhere`))
	j.Task.Interactive.Setup, j.Task.Interactive.Start = []string{image}, []string{service}
	read := l.keeping(&j)
	record := l.ends("fail done", j)
	if a, _ := record.Artifact("workspace.diff"); a.LeftOut != "binary (binary)" {
		t.Errorf("the diff is %+v", a)
	}
	want := t.TempDir()
	l.bash(want, image+"\n"+service+"\n"+work, "")
	for _, apply := range []string{"git apply", "patch -p1 --batch"} {
		got := t.TempDir()
		l.bash(got, image+"\n"+service+"\n"+apply, read(record)["workspace.diff"])
		l.sameFiles(l.tree(got), l.tree(want))
	}
}

func TestArtifactsAreRedacted(t *testing.T) {
	t.Parallel()
	const secret = "sk-0123456789abcdef"
	l := newLab(t)
	j := l.job(l.task(taskFiles{"tests/test.sh": rewardIf("cat done")}), running(`echo `+secret+` | tee done /logs/artifacts/`+secret+`; echo pin=4711 >card`))
	var err error
	j.Redactor, err = redact.New([]string{secret}, []string{`[0-9a-f]{40}`, `(?m)^pin=.*`})
	must(t, err)
	read := l.keeping(&j)
	record := l.ends("pass done", j)
	files := read(record)
	if a, _ := record.Artifact("workspace.diff"); !a.Redacted || strings.Contains(fmt.Sprint(files, record), secret) || strings.Contains(files["workspace.diff"], "pin=") ||
		files["artifacts/logs/artifacts/"+redact.Mark] != redact.Mark+"\n" || files["verifier/test-stdout.txt"] != redact.Mark+"\n" {
		t.Errorf("got %q", files)
	}
}

func TestAGradersOwnFileIsKeptWholeAndAStoreThatFailsStopsOnlyARun(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	j := l.job(l.task(nil), replying("a long patch"))
	j.Settings.ArtifactBytes = 1
	j.Recipe = &episodes.Recipe{}
	j.Recipe.Graders = []*scoring.Grader{{Grade: func(_ context.Context, attempt *scoring.Attempt) (scoring.Score, error) {
		attempt.Keep("model.patch", []byte(attempt.Reply))
		return scoring.Score{Reward: 1}, nil
	}}}
	read := l.keeping(&j)
	l.sameFiles(read(l.ends("pass done", j)), map[string]string{"model.patch": "a long patch"})

	away := errors.New("away")
	j.PutArtifact = func(context.Context, string, []byte) error { return away }
	if _, err := l.engine.Run(t.Context(), j); !errors.Is(err, away) {
		t.Errorf("the run went on: %v", err)
	}
	record, err := l.open(j).Finish(t.Context(), "done")
	must(t, err)
	expect(t, record, "pass done")
	l.sameFiles(read(record), map[string]string{"model.patch": "!it could not be stored: away"})
}

func (l lab) changed(record episodes.Record, want ...string) {
	l.Helper()
	var got []string
	for _, event := range record.Events {
		if event.Kind == "file_change" {
			got = append(got, event.Detail+" "+event.Target)
		}
	}
	if !slices.Equal(got, want) {
		l.Errorf("got the changes %q, want %q", got, want)
	}
}

func TestTheFileChangesOfABranchOrAForkAreOnlyItsOwn(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	for _, services := range [][]string{nil, {"echo s >s.txt"}} {
		j := l.job(l.task(nil), running(`echo a >a.txt`, `echo b >b.txt`))
		j.Task.Interactive.Start, j.Row.RunID = services, "run"
		read := l.keeping(&j)
		ownAndWhole := func(record episodes.Record) {
			t.Helper()
			l.changed(record, "created /workspace/c.txt")
			if diff := read(record)["workspace.diff"]; strings.Count(diff, "+++") != 2 || !strings.Contains(diff, "b/a.txt") {
				t.Errorf("the diff is not against the task's start:\n%s", diff)
			}
		}
		for _, checkpoints := range []string{"steps", ""} {
			j.Settings.Checkpoints = checkpoints
			parent, derived := l.ends("fail done", j), j
			derived.Row.EpisodeID, derived.Settings.Checkpoints = "derived", ""
			derived.Parent = &episodes.Parent{Regrade: true, Replay: true, Load: func() (episodes.Record, error) { return parent, nil }}
			regraded := l.ends("fail done", derived)
			l.changed(regraded, "created /workspace/a.txt", "created /workspace/b.txt")
			l.sameFiles(read(regraded), read(parent))

			parent.Steps, derived.Parent.Regrade, derived.Policy = parent.Steps[:1], false, running("", `echo c >c.txt`)
			ownAndWhole(l.ends("fail done", derived))
		}
		forks, err := l.open(j, `echo a >a.txt`).Fork(t.Context(), episodes.Fork{ID: "fork"})
		must(t, err)
		must(t, forks[0].Take(t.Context(), running(`echo c >c.txt`)[0]))
		record, err := forks[0].Finish(t.Context(), "done")
		must(t, err)
		ownAndWhole(record)
	}
}
