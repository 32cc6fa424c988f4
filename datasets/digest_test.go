package datasets

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func loadAnswers(t *testing.T, text string) (*Dataset, error) {
	path := filepath.Join(t.TempDir(), "set.csv")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return Load(t.Context(), path)
}

func TestADigestTellsQuestionsFromTests(t *testing.T) {
	const mbpp = `{"text": "Add.", "test_list": ["assert f(%d)"]}`
	for _, c := range []struct {
		a, b                    string
		sameQuestion, sameTests bool
	}{
		{`{"id": 1, "question": "a\nb", "answer": 2}`, `{"id": 2, "problem": "a\r\nb", "answer": "2", "level": 3}`, true, true},
		{`{"question": "a", "answer": 2}`, `{"question": "b", "answer": 2}`, false, true},
		{`{"question": "a", "answer": 2}`, `{"question": "a", "answer": 3}`, true, false},
		{`{"id": 1, "prompt": "a", "want": [1, 2]}`, `{"want": [1,2], "prompt": "a"}`, true, true},
		{`{"prompt": "a", "want": 1}`, `{"prompt": "a", "want": 2}`, true, false},
		{fmt.Sprintf(mbpp, 1), fmt.Sprintf(mbpp, 2), true, false},
	} {
		a, errA := Parse([]byte(c.a))
		b, errB := Parse([]byte(c.b))
		questionA, testsA := SplitDigest(a.Digest)
		questionB, testsB := SplitDigest(b.Digest)
		if errA != nil || errB != nil || (questionA == questionB) != c.sameQuestion || (testsA == testsB) != c.sameTests {
			t.Errorf("%+v: %s and %s (%v, %v)", c, a.Digest, b.Digest, errA, errB)
		}
	}
}

func TestDecimalCommasAreReadByValueOrRefused(t *testing.T) {
	for text, want := range map[string]string{
		"question;answer\na;0,125\nb;-2,5\nc;1.234,5\nd;1,225E+01\ne;1.000.000": "0.125 -2.5 1234.5 1.225E+01 1000000",
		"question;answer\na;3.142\nb;x #### 1,080":                              "3.142 1,080",
		"question\tanswer\na\t1,080":                                            "1,080",
		"question,answer\na,\"1,5\"":                                            "1,5",
		"question;answer\na;1,250":                                              `set.csv:2: task "0": the answer 1,250 may mean 1250 or 1.250`,
		"question;answer\na;1.250\nb;0,5":                                       `set.csv:3: task "1": beside the answer 0,5, the answer 1.250 may mean`,
	} {
		set, err := loadAnswers(t, text)
		got := fmt.Sprint(err)
		if err == nil {
			got = ""
			for _, task := range set.Tasks {
				got += task.Answer.Value + " "
			}
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}

func TestAStoredTableOpensWhateverItsDecimals(t *testing.T) {
	path := filepath.Join(t.TempDir(), "set.csv")
	if err := os.WriteFile(path, []byte("question;answer\na;1,250\nb;0,5"), 0o644); err != nil {
		t.Fatal(err)
	}
	set, err := Options{Stored: true}.Load(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	same(t, []string{set.Tasks[0].Answer.Value, set.Tasks[1].Answer.Value}, []string{"1,250", "0.5"})
}
