package export

import (
	"bytes"
	"errors"
	"testing"

	"github.com/reprise/reprise/episodes"
)

func TestPredictionsHoldOnePatchForEachInstance(t *testing.T) {
	record := func(task, verdict string, attempt int, artifact string) episodes.Record {
		r := episodes.Record{Episode: episodes.Row{Format: "swebench", TaskID: task, Policy: "m", Verdict: verdict, Attempt: attempt}}
		if artifact != "" {
			r.Events = []episodes.Event{{Kind: "artifact", Target: "model.patch", Detail: artifact}}
		}
		return r
	}
	records := []episodes.Record{
		record("a", episodes.Pass, 0, `{"digest":"one"}`), record("b", episodes.Fail, 0, ""), record("c", episodes.Error, 0, `{"digest":"two"}`),
		record("d", episodes.Error, 0, ""), record("e", episodes.Pass, 0, `{"digest":"three","redacted":true}`), {}, record("a", episodes.Fail, 1, ""),
	}
	export := func(attempt *int) (string, error) {
		var out bytes.Buffer
		x := &exporter{Options: Options{Format: "predictions", Attempt: attempt}, sink: Lines(&out), skipped: map[string]int{}, predicted: map[string]bool{}}
		x.artifact = func(digest string) ([]byte, error) { return []byte("<" + digest + ">\n"), nil }
		for i := range records {
			if err := x.one(t.Context(), &records[i]); err != nil {
				return "", err
			}
		}
		return out.String(), nil
	}
	const want = `{"instance_id":"a","model_name_or_path":"m","model_patch":"<one>\n"}
{"instance_id":"b","model_name_or_path":"m","model_patch":""}
{"instance_id":"c","model_name_or_path":"m","model_patch":"<two>\n"}
`
	if got, err := export(new(0)); got != want {
		t.Errorf("%v:\n%s", err, got)
	}
	if _, err := export(nil); !errors.Is(err, ErrAmbiguous) {
		t.Errorf("two attempts give %v", err)
	}
}
