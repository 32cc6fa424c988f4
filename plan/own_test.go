package plan

import (
	"strings"
	"testing"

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
