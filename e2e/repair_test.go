package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/blob/blobtest"
)

// namesDamage checks that each command fails, names the file, says how to mend the run, and prints no score.
func (u *user) namesDamage(run, file string, commands ...string) {
	u.Helper()
	for _, command := range commands {
		p := u.run(1, command, run).says(file, "reprise repair ")
		if out := p.stdout.String(); out != "" && !strings.HasPrefix(command, "export") {
			u.Errorf("%s printed %s", command, out)
		}
	}
}

func TestADamagedPartIsNamedAndRunsAgainAfterARepair(t *testing.T) {
	u, bucket := newUser(t), blobtest.Start(t)
	u.env = append(u.env, bucket.Env()...)
	u.writeTasks(2, 0)
	for _, c := range []struct {
		run, file string
		content   []byte // Nil deletes the file.
	}{
		{u.path("run"), "steps/part-000001.parquet", []byte("PAR1")},
		{bucket.Location("run"), "episodes/part-000002.parquet", nil},
	} {
		model := u.model(solve)
		command := func(attempts int) string {
			return fmt.Sprintf("run tasks.jsonl --policy openai:m --base-url %s --attempts %d --out", model.URL, attempts)
		}
		u.run(0, command(1), c.run)
		u.run(0, command(2), c.run)
		u.run(0, "repair", c.run).says("Nothing is wrong")
		objects, err := blob.Open(t.Context(), c.run)
		u.must(err)
		if c.content == nil {
			u.must(objects.Delete(t.Context(), c.file))
		} else {
			u.must(objects.Put(t.Context(), c.file, c.content))
		}
		u.namesDamage(c.run, c.file, command(2), "report", "compare "+c.run, "export --format chat", "view --listen 127.0.0.1:0")

		u.run(0, "repair", c.run).says(c.file, "2 of its 4 episodes are not recorded", "repeat the run's command")
		u.run(0, "repair", c.run).says("Nothing is wrong", "2 of its 4 episodes are not recorded")
		u.run(0, "report", c.run).says("not finished: these are 2 of its 4 episodes")
		var got scores
		u.run(0, command(2), c.run, "--json").decode(&got)
		if asked := model.Requests(); got.Groups[0].Episodes != 4 || asked != 6 {
			t.Errorf("the model was asked %d times for %+v", asked, got)
		}
	}
	u.allPass("run", 4)
	u.audits("run", "run.repair")
}

func TestRepairRefusesARunInUse(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(1, 0)
	model := u.model(func(modeltest.Request) modeltest.Reply { return modeltest.Reply{Stall: true} })
	run := u.start("run tasks.jsonl --policy openai:m --out run --base-url", model.URL)
	run.until("the model is asked", func() bool { return model.Requests() > 0 })
	u.run(2, "repair run").says("in use")
	u.run(2, "repair nowhere").says("not a run")
}

func TestARunOfAnEarlierFormatIsRepaired(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"format1", "format2"} {
		u := newUser(t)
		u.must(os.CopyFS(u.dir, os.DirFS("testdata/"+name)))
		u.run(0, "repair run").says("Nothing is wrong", "1 of its 6 episodes")
		u.must(os.Remove(u.path("run/episodes/part-000001.parquet")))
		u.namesDamage("run", "episodes/part-000001.parquet", "status", "report")
		u.run(0, "repair run").says("4 of its 6 episodes")
		u.run(0, "run sums.jsonl --attempts 2 --out run --policy", "exec:sh agent.sh")
		if asked, _ := os.ReadFile(u.path("asked")); strings.Count(string(asked), "\n") != 4 || len(u.rows("run")) != 6 {
			t.Errorf("%s: the policy was asked %q, for the rows %v", name, asked, u.rows("run"))
		}
	}
}

func TestRepairNamesTheEpisodesThatAServiceHasLost(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(1, 0)
	s := u.serve("tasks.jsonl")
	id := s.score(`{"task_id": "add/0", "completion": "    return x"}`)[0].EpisodeID
	u.run(2, "repair served").says("in use")
	s.stop()
	parts, err := filepath.Glob(u.path("served/episodes/part-*"))
	u.must(err)
	u.must(os.Truncate(parts[len(parts)-1], 100))
	u.namesDamage("served", filepath.Base(parts[len(parts)-1]), "report", "serve tasks.jsonl --listen 127.0.0.1:0 --out")
	u.run(0, "repair served").says("lost", id)
	u.serve("tasks.jsonl").stop()
}
