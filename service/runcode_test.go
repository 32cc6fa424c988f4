package service

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
)

// RunCodeResponse is an answer as a client of SandboxFusion reads it.
type RunCodeResponse struct {
	Status, Message string
	CompileResult   *CommandResult `json:"compile_result"`
	RunResult       *CommandResult `json:"run_result"`
	Files           map[string][]byte
}

type CommandResult struct {
	Status, Stdout, Stderr string
	ReturnCode             *int `json:"return_code"`
}

func summary(r RunCodeResponse) string {
	text := r.Status + r.Message
	for _, result := range []*CommandResult{r.CompileResult, r.RunResult} {
		if result != nil && result.ReturnCode != nil {
			text += fmt.Sprintf(" | %d %q %q", *result.ReturnCode, result.Stdout, result.Stderr)
		} else if result != nil {
			text += " | " + result.Status
		}
	}
	for name, content := range r.Files {
		text += fmt.Sprintf(" | %s=%s", name, content)
	}
	return text
}

func TestProgramsRunAsTheyWouldAtAShell(t *testing.T) {
	testenv.Tool(t, "gcc")
	f := start(t, options{})
	files := object{"in/a.txt": "aGk=", "heapq.py": "TUlORSA9IDE=", "none": nil}
	cases := []struct {
		language, code string
		more           object
		want           string
	}{
		{"python", "import sys\nprint(__name__, __file__, sys.argv, input())", object{"stdin": "é\n"}, `Success | 0 "__main__ /workspace/main.py ['/workspace/main.py'] é\n" ""`},
		{"python", "", object{"stdin": nil, "memory_limit_MB": -1, "unknown": 1}, `Success | 0 "" ""`},
		{"python", "def f():\n    1 / 0\nf()", nil, `Failed | 1 "" "Traceback (most recent call last):\n  File \"/workspace/main.py\", line 3, in <module>\n    f()`},
		{"python", "print(", nil, `Failed | 1 "" "  File \"/workspace/main.py\", line 1`},
		{"python", "print(1, end=''); exit(7)", nil, `Failed | 7 "1" ""`},
		{"python", "import threading, time\nthreading.Thread(target=lambda: (time.sleep(.1), print('late'))).start()", nil, `Success | 0 "late\n"`},
		{"python", "import multiprocessing as m\ndef f(x): return x * 2\nwith m.Pool(2) as p: print(p.map(f, [1, 2]))", nil, `Success | 0 "[2, 4]\n"`},
		{"python", "while True: pass", object{"run_timeout": 0.3}, `Failed | TimeLimitExceeded`},
		{"python", "try: bytearray(300 << 20)\nexcept MemoryError: print('no')", object{"memory_limit_MB": 128}, `Success | 0 "no\n"`},
		{"python", "import heapq\nopen('b', 'w').write(open('in/a.txt').read() + str(heapq.MINE))", object{"files": files, "fetch_files": []string{"b", "in", "missing"}}, `Success | 0 "" "" | b=hi1`},
		{"bash", "cat - in/a.txt; echo e >&2; echo x > /tmp/o; exit 2", object{"stdin": ">", "files": files, "fetch_files": []string{"/tmp/o"}}, `Failed | 2 ">hi" "e\n" | /tmp/o=x`},
		{"bash", "head -c 40M /dev/zero > big; echo 1 > small", object{"fetch_files": []string{"big", "small"}}, `Successbig is left out: the files to fetch are larger than 32 MiB together | 0 "" "" | small=1`},
		{"bash", "nonesuch 2>/dev/null", nil, `Failed | 127`},
		{"bash", "test -e " + f.dir, nil, `Failed | 1`},
		{"c", "#include <stdio.h>\nint main() { int n; scanf(\"%d\", &n); printf(\"%d\", n + 1); }", object{"stdin": "41", "memory_limit_MB": 256}, `Success | 0 "" "" | 0 "42"`},
		{"c", "int main( {", nil, `Failed | 1 "" "main.c:1`},
		{"lean", "", nil, `SandboxErrorthe image has no lean`},
	}
	for _, c := range cases {
		request := object{"language": c.language, "code": c.code}
		for key, value := range c.more {
			request[key] = value
		}
		if got := summary(call[RunCodeResponse](f, "POST /run_code", request)); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s:\n got %s\nwant %s", c.code, got, c.want)
		}
	}
	f.stop()
	verdicts := map[string]int{}
	for row, err := range f.Store.Episodes(t.Context()) {
		must(t, err)
		verdicts[row.Dataset+" "+row.Verdict+" "+row.StopReason]++
	}
	if want := "map[run_code error error:1 run_code fail done:7 run_code fail timeout:1 run_code pass done:8]"; fmt.Sprint(verdicts) != want {
		t.Errorf("recorded %v, want %s", verdicts, want)
	}
}

func TestAProgramIsAnEpisodeThatTheBudgetsOfTasksDoNotBind(t *testing.T) {
	testenv.Tool(t, "gcc")
	f := start(t, options{settings: plan.Values{"max_steps": []byte("1"), "redact": []byte(`["hidden-[0-9]{8}"]`)}})
	// The secret straddles the end of what the tables keep of the input and of the output.
	stdin := strings.Repeat(".", 32<<10-12) + "hidden-12345678"
	echo := "#include <stdio.h>\nint main() { for (int c; (c = getchar()) != EOF;) putchar(c); }"
	got := call[RunCodeResponse](f, "POST /run_code", object{"language": "c", "code": echo, "stdin": stdin, "compile_timeout": 120})
	if got.Status != "Success" || got.RunResult.Stdout != stdin {
		t.Fatalf("got %.200s", summary(got))
	}
	rows := f.rows()
	record := f.recorded(slices.Collect(maps.Keys(rows))[0])
	row, steps := record.Episode, record.Steps
	if got := fmt.Sprintln(len(rows), row.Dataset, row.TaskID, row.Policy, row.Grading, row.Verdict, len(steps)); got != "1 run_code c client exit_code pass 2\n" || row.Snapshot == "" {
		t.Fatalf("recorded %+v", row)
	}
	if steps[0].Tool != "compile" || !strings.Contains(steps[0].Arguments, "getchar") || !strings.Contains(steps[0].Prompt, "Run a program in c.") ||
		steps[1].Tool != "run" || !steps[1].Truncated || strings.Contains(fmt.Sprint(steps), "hidden-1") {
		t.Errorf("recorded %.2000s", fmt.Sprintf("%+v", steps))
	}
	if !slices.ContainsFunc(record.Events, func(e episodes.Event) bool { return e.Target == "end" }) {
		t.Errorf("the life cycle left the events %+v", record.Events)
	}
}

func TestAPanicInAnEpisodeIsAnErrorRow(t *testing.T) {
	f := start(t, options{})
	recipe := &episodes.Recipe{Environment: &runner.Environment{}}
	recipe.Graders = []*scoring.Grader{{Grade: func(context.Context, *scoring.Attempt) (scoring.Score, error) { panic("a bug") }}}
	row, err := f.Play(t.Context(), "own", "task", recipe, func(int) policy.Turn { return policy.Turn{} })
	must(t, err)
	if rows := f.rows(); rows[row.EpisodeID] != "error error" || row.Reward != nil {
		t.Errorf("got %+v, and recorded %v", row, rows)
	}
}

func TestAMemoryHogFailsAndIsNoSandboxError(t *testing.T) {
	f := start(t, options{settings: plan.Values{"memory": []byte("134217728")}})
	hog := object{"language": "python", "code": "kept = []\nwhile True: kept.append(b'x' * (1 << 20))", "run_timeout": 60}
	if got := call[RunCodeResponse](f, "POST /run_code", hog); got.Status != "Failed" || got.RunResult.ReturnCode == nil {
		t.Errorf("got %s", summary(got))
	}
}

func TestOverloadQueuesAndTheWaitIsNotTheCodes(t *testing.T) {
	f := start(t, options{capacity: capacity.Config{Episodes: 1}})
	var clients sync.WaitGroup
	clients.Go(func() { call[RunCodeResponse](f, "POST /run_code", object{"language": "bash", "code": "sleep 3"}) })
	f.eventually("the only slot is taken", func() bool { return f.Capacity.Usage().Working == 1 })
	for i := range 256 {
		clients.Go(func() {
			got := call[RunCodeResponse](f, "POST /run_code", object{"language": "python", "code": fmt.Sprintf("print(%d)", i), "run_timeout": 2})
			if want := fmt.Sprintf(`Success | 0 "%d\n" ""`, i); summary(got) != want {
				t.Errorf("got %s, want %s", summary(got), want)
			}
		})
	}
	clients.Wait()
}
