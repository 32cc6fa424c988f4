package report

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

// resultsPage returns the page, and a function that runs a block of code beside the run that the page
// queries, which has seven of the episodes that it planned.
func resultsPage(t *testing.T, planned int) (page string, run func(language, code string) string) {
	python := testenv.Python(t, "duckdb", "pandas", "pyarrow")
	text, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "results.md"))
	must(t, err)
	query, err := filepath.Abs("testdata/query.py")
	must(t, err)
	dir := t.TempDir()
	writeRun(t, filepath.Join(dir, "runs", "demo"), attempts("a", "PF", "PE"), attempts("b", "PP", "F"))
	must(t, os.WriteFile(filepath.Join(dir, "runs", "demo", "run.json"), fmt.Appendf(nil, `{"episodes": %d}`, planned), 0o644))
	return string(text), func(language, code string) string {
		cmd := exec.Command(python, map[string]string{"sql": query, "python": "-"}[language])
		cmd.Dir, cmd.Stdin, cmd.Stderr = dir, strings.NewReader(code), os.Stderr
		output, err := cmd.Output()
		must(t, err)
		return strings.TrimSpace(string(output))
	}
}

func TestTheDocumentedQueriesGiveTheRightAnswers(t *testing.T) {
	page, run := resultsPage(t, 7)
	var got []string
	for _, block := range regexp.MustCompile("(?s)```(sql|python)\n(.*?)```").FindAllStringSubmatch(page, -1) {
		got = append(got, run(block[1], block[2]))
	}
	equal(t, got, []string{
		"a,None,0.50,0.75\nb,0.50,0.50,0.50",
		"easy,0.75,0.75\nhard,0.33,0.67",
		"t0,1,make\nt1,0,make",
		"example.org:443,7",
		"task_id,a,b\nt0,0.5,1.0\nt1,,0.0",
	})
}

func TestTheDocumentedQueriesDoNotScoreAnUnfinishedRun(t *testing.T) {
	page, run := resultsPage(t, 8)
	for _, block := range regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllStringSubmatch(page, 2) {
		equal(t, run("sql", block[1]), "")
	}
}

func TestEveryColumnIsDocumented(t *testing.T) {
	page, run := resultsPage(t, 7)
	for _, table := range []string{"episodes", "steps", "events"} {
		_, section, _ := strings.Cut(page, "### "+table+"\n")
		section, _, _ = strings.Cut(section, "\n#")
		var documented []string
		for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)`").FindAllStringSubmatch(section, -1) {
			documented = append(documented, row[1])
		}
		equal(t, documented, strings.Fields(run("sql", "SELECT column_name FROM (DESCRIBE 'runs/demo/"+table+"/*.parquet')")))
	}
}
