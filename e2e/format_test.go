package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// Each of these folders was written in its format version, and must never be written again. Its run
// had one attempt at each of three tasks, and was killed while gaining a second: so it has Parquet
// parts, a journal that was not flushed, and an audit log that was not sealed.
func TestARunOfEachFormatVersionOpensWhole(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"format1", "format2", "format3", "format4", "format5", "format6"} {
		t.Run(name, func(t *testing.T) { newUser(t).opensWhole("testdata/" + name) })
	}
}

func TestTheTokenIDsInALogAndAJournalOfFormatVersion7ComeOutWhole(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.opensWhole("testdata/format7")
	const ids = `"token_ids":[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23]`
	if exported := u.run(0, "export run --format tokens").stdout.String(); strings.Count(exported, ids) != 6 {
		u.Errorf("exported %s", exported)
	}
}

func (u *user) opensWhole(fixture string) {
	u.must(os.CopyFS(u.dir, os.DirFS(fixture)))
	if s := u.status("status", "run"); s.State != "stopped" || s.Episodes != 6 || s.Done != 5 {
		u.Errorf("status %+v", s)
	}
	u.run(0, "audit verify run")
	if exported := u.run(0, "export run --format chat").stdout.String(); !strings.Contains(exported, "What is 1 + 1?") {
		u.Errorf("exported %q", exported)
	}

	var printed scores
	u.run(0, "run sums.jsonl --attempts 2 --out run --json --policy", "exec:sh agent.sh").decode(&printed)
	if g := printed.Groups[0]; fmt.Sprintf("%d %d %.3f", g.Episodes, g.Errors, g.MeanReward.Value) != "6 0 0.667" {
		u.Errorf("scores %+v", g)
	}
	if asked, _ := os.ReadFile(u.path("asked")); strings.Count(string(asked), "\n") != 1 {
		u.Errorf("the policy was asked %q, and only one episode was left", asked)
	}
	u.run(0, "audit verify run")
}

func TestARunOfFormatVersion1IsComparedByItsInputs(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.must(os.CopyFS(u.dir, os.DirFS("testdata/format1")))
	sums, err := os.ReadFile(u.path("sums.jsonl"))
	u.must(err)
	for name, c := range map[string]struct {
		old, new string
		status   int
		says     string
	}{
		"same":     {"", "", 0, "paired over 3 tasks"},
		"answer":   {"#### 3", "#### 4", 0, `the tests differ on 1 task, such as "2"`},
		"question": {"5 - 3", "5 - 4", 2, "the questions differ"},
	} {
		u.write(name+"/sums.jsonl", strings.Replace(string(sums), c.old, c.new, 1))
		u.run(0, "run "+name+"/sums.jsonl --policy oracle --out "+name+"/run")
		u.run(c.status, "compare run "+name+"/run").says(c.says)
	}
	u.run(2, "regrade run").says("not finished")
	u.run(2, "regrade run --partial --dataset question/sums.jsonl").says("the questions differ")
}
