package plan

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestARunNamesItsDownloadsAndKeepsToThem(t *testing.T) {
	workspace(t, map[string]string{"in/sweep.yml": "datasets: ../sums.jsonl\npolicies: [nop]\nsettings: {downloads: kept}\n"})
	p, _, err := Request{Source: "in/sweep.yml"}.Plan(t.Context(), t.TempDir(), false)
	must(t, err)
	m := Manifest{Spec: p.Spec}
	must(t, m.NameDownloads(t.Context()))
	m.pinDownloads(p)
	c := p.Combinations[0]
	folder, _ := filepath.Abs("in/kept")
	if job := c.Job(c.FirstTask); len(m.Downloads) != 1 || job.Settings.Downloads != folder || job.DownloadsID != m.Downloads[0].ID {
		t.Fatalf("the run names %+v, and its job has %q at %s", m.Downloads, job.DownloadsID, job.Settings.Downloads)
	}
	must(t, m.NameDownloads(t.Context()))

	must(t, os.RemoveAll(folder))
	must(t, (&Manifest{Spec: p.Spec}).NameDownloads(t.Context()))
	if err := m.NameDownloads(t.Context()); err == nil || !strings.Contains(err.Error(), "when the run began") {
		t.Errorf("a resume with another set in the same place got %v", err)
	}
}
