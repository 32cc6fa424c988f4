package guest

import (
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestDeclarationsSurviveAnyValue(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"'", `"`, `\`, "$", "$'", "\n", "\nUID=1", "\ndeclare -- x=", "`", "é", "\xff", "\x01", " ", "a"})
	value := rapid.Map(rapid.SliceOfN(pieces, 0, 6), func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		shell := rapid.SampledFrom([][2]string{{"bash", "declare -p"}, {"sh", "set"}}).Draw(t, "shell")
		a, b := value.Draw(t, "a"), value.Draw(t, "b")
		printed, err := exec.Command(shell[0], "-c", "AA=$1 ZZ=$2; "+shell[1], "sh", a, b).Output()
		if err != nil {
			t.Fatal(err)
		}
		script, _ := declarations(string(printed))
		got, err := exec.Command(shell[0], "-ec", script+"\nprintf '%s|%s' \"$AA\" \"$ZZ\"").CombinedOutput()
		if want := a + "|" + b; err != nil || string(got) != want {
			t.Fatalf("got %q (%v), want %q", got, err, want)
		}
	})
}

func TestReportsIgnoreWhatAStepWrites(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		noise := strings.ReplaceAll(rapid.String().Draw(t, "noise"), "e", "")
		reports := make(chan shellReport, len(noise)+2)
		readReports(strings.NewReader(noise+"\x00d/tmp\n\x00.\x00\x00c7 1\x00"), reports)
		var all []shellReport
		for report := range reports {
			all = append(all, report)
		}
		if last := all[len(all)-2:]; last[0].state.dir != "/tmp" || last[1] != (shellReport{serial: 7, code: 1}) {
			t.Fatalf("got %+v", all)
		}
	})
}
