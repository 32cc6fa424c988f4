package service

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/coder/websocket"
)

// filled returns a body of about size bytes: the template with a list of the item in place of "…".
func filled(template, item string, size int) []byte {
	return []byte(strings.Replace(template, "…", strings.Repeat(item+",", size/(len(item)+1))+item, 1))
}

// allocated returns the bytes that the whole process allocates during do.
func allocated(do func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestHugeStructuresAreRefusedBeforeTheyAreDecoded(t *testing.T) {
	const size, most = 31 << 20, 32 << 20
	f := start(t, options{})
	for _, c := range []struct{ route, template, item, phrase string }{
		{"POST /v1/score", `{"samples": […]}`, `{}`, "16384 items"},
		{"POST /v1/score", `{"samples": [{"task_id": 0, "actions": […]}]}`, `""`, "1048576 values"},
		{"POST /v1/score", `{"samples": [{"task_id": 0, "completion": "", "ignored": […]}]}`, `[]`, "131072 lists"},
		{"POST /v1/score", `{"samples": [{…}]}`, `"key":0`, "1048576 values"},
		{"POST /v1/score", `{"samples": …`, `[0`, "200 deep"},
		{"POST /v1/rollouts", `{"policy": "nop", "task_ids": […]}`, `0`, "16384 items"},
		{"POST /v1/rollouts", `{"policy": "nop", "extra": {"a": […]}}`, `{"b":0}`, "131072 lists"},
		{"POST /v1/episodes", `{"task": {"prompt": "", "more": […]}}`, `{}`, "131072 lists"},
		{"POST /v1/episodes/x/steps", `{…}`, `"key":0`, "16384 items"},
		{"POST /run_code", `{"language": "bash", "code": "", "files": {…}}`, `"a":""`, "16384 items"},
	} {
		body := filled(c.template, c.item, size)
		if used := allocated(func() { f.expect(422, c.phrase, c.route, body) }); used > most {
			t.Errorf("%s %s took %d MiB", c.route, c.template, used>>20)
		}
	}

	conn := f.dial()
	message := filled(`{"type": "reset", "data": {"task": {"prompt": "", "more": […]}}}`, `{}`, size)
	used := allocated(func() {
		must(t, conn.Write(t.Context(), websocket.MessageText, message))
		conn.expect("VALIDATION_ERROR")
	})
	if used > most {
		t.Errorf("a message took %d MiB", used>>20)
	}
	conn.ask("reset", object{"dataset": "sums", "task_id": 1}, "x + 1")

	embedded := filled(`{"task": {"question": "?", "input_output": " {\"inputs\": […]}"}}`, `0`, 1<<20)
	f.expect(422, `task: \"input_output\": the JSON has`, "POST /v1/episodes", embedded)
}

func TestLargeRequestsWithinTheLimitsAreTaken(t *testing.T) {
	f := start(t, options{})
	samples := make([]object, maxItems)
	for i := range samples {
		samples[i] = object{"task": sumRow(i), "completion": `    return "[{,:" and '\"'`, "metadata": object{"tags": []string{"a", "b"}}}
	}
	samples[len(samples)-1] = object{"task_id": "missing", "completion": ""} // All are checked, and none has to run.
	f.expect(404, "samples[16383]", "POST /v1/score", object{"dataset": "sums", "samples": samples})

	task := object{"question": "1?", "answer": "1", "notes": strings.Repeat("a[{},", 28<<20/5), "numbers": make([]int, 500_000)}
	f.expect(200, `"verdict":"pass"`, "POST /v1/score", object{"samples": []object{{"task": task, "completion": "1"}}})
}

func TestAnAnswerListsOnlyAFewOfABodysFaults(t *testing.T) {
	f := start(t, options{})
	status, answer := f.send("POST /v1/score", filled(`{"samples": […]}`, `{"completion": 0, "actions": [0]}`, 400_000))
	if status != 422 || len(answer) > 4096 {
		t.Errorf("got %d, with %d bytes", status, len(answer))
	}
	f.expect(422, "actions", "POST /v1/score", filled(`{"samples": [{"actions": […]}]}`, `0`, 1<<20))
	f.expect(422, "a list of shell commands", "POST /v1/score", []byte(`{"dataset": "shell", "samples": [{"task_id": "note", "actions": [null]}]}`))
}

func TestABodyOfUnknownLengthIsLimitedToo(t *testing.T) {
	f := start(t, options{limits: Limits{Body: 4096}})
	response, err := http.Post(f.url+"/v1/score", "application/json", io.MultiReader(strings.NewReader(strings.Repeat(" ", 5000))))
	must(t, err)
	must(t, response.Body.Close())
	if response.StatusCode != http.StatusRequestEntityTooLarge {
		t.Errorf("got %s", response.Status)
	}
}

func TestPunctuationInStringsIsNotStructure(t *testing.T) {
	text, err := json.Marshal([]any{`[{,:`, `\`, `"[`, object{`\"{`: []int{1, 2}}})
	must(t, err)
	counted := DefaultLimits.newStructure()
	_, err = io.Copy(counted, iotest.OneByteReader(bytes.NewReader(text)))
	if got := fmt.Sprint(counted.values, counted.containers, counted.depth, err); got != "8 3 0 <nil>" {
		t.Errorf("%s: counted %s", text, got)
	}
}
