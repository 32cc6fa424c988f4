package plan

import (
	"strings"
	"testing"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/spool"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/scoring/usercode"
)

func TestAnEditedFileOfToolsAndGraderIsOneFileInARegrading(t *testing.T) {
	const was = "def move(): ...\ndef grade(task, completion): ...\n"
	for grader, isVersion := range map[string]bool{
		was: false, was + "# edited\n": true, "def grade(task, completion): ...\n": false, "import game\n" + was: false,
	} {
		var s Settings
		s.Episode.Grader, s.Episode.Toolsets = grader, []usercode.File{{Name: "game.py", Source: was}}
		if err := s.matchGrader(nil); (err != nil) != isVersion || isVersion && !strings.Contains(err.Error(), "game.py") {
			t.Errorf("%q gives %v", grader, err)
		}
		must(t, s.matchGrader(&Origin{Regrade: true}))
		if replaced := s.Episode.Toolsets[0].Source != was; replaced != isVersion {
			t.Errorf("%q: the tools were replaced: %v", grader, replaced)
		}
	}
}

func TestAFullDiskDoesNotMakeADatasetTheUsersOwn(t *testing.T) {
	workspace(t, map[string]string{"large.jsonl": strings.Repeat(`{"question": "`+strings.Repeat("?", 1<<20)+`", "answer": 1}`+"\n", 2)})
	spec := Spec{Datasets: make([]Dataset, 1), Settings: Values{"grader": []byte(`"a"`), "user": []byte(`"a"`)}}
	source, err := datasets.Find("large.jsonl", "")
	must(t, err)
	testenv.WithFileLimit(t, 1<<20, func() {
		_, err = spec.read(t.Context(), &spec.Datasets[0], datasets.Options{SpoolDir: "cache"}, source)
	})
	if format := spec.Datasets[0].Format; !spool.IsError(err) || format != "" {
		t.Errorf("got %v, and the format %q", err, format)
	}
}
