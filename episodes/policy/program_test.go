package policy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/testenv"
)

func TestExampleAgent(t *testing.T) {
	spec := fmt.Sprintf("exec:'%s' '%s'", testenv.Python(t), filepath.Join(testenv.Root(), "examples", "agents", "minimal.py"))
	got := story(play(t, start(t, spec, Options{}, Brief{Task: agentTask, Tools: ShellTools}), foreign[:1]))
	if want := `bash {"command": "ls -A"}; say /w holds: ran {"command": "ls -A"}`; got != want {
		t.Fatalf("got %s", got)
	}
}

func TestProgramIsNotShownTheAnswers(t *testing.T) {
	path := filepath.Join(t.TempDir(), "start")
	spec := fmt.Sprintf(`exec:head -n 1 >'%s'; echo; printf '{"type":"answer","message":"x","output_tokens":4}\r\n'`, path)
	turns := play(t, start(t, spec, Options{}, Brief{EpisodeID: "e", Task: functionTask, Attempt: 2, Seed: 9}), nil)
	got, _ := os.ReadFile(path)
	want := `{"type":"start","version":1,"episode_id":"e","task_id":"f","attempt":2,"seed":9,"instruction":"def f():\n","messages":[{"role":"user","content":"def f():\n"}],"metadata":{},"tools":[],"past":[]}` + "\n"
	if string(got) != want || turns[0].Message != "x" || turns[0].OutputTokens != 4 {
		t.Fatalf("got %s and %+v", got, turns)
	}
}

func TestProgramGoesOnAfterAUsersMessage(t *testing.T) {
	path := filepath.Join(t.TempDir(), "read")
	spec := fmt.Sprintf(`exec:for n in 1 2; do read -r line; printf '%%s\n' "$line" >>'%s'; echo '{"type":"answer","message":"'$n'"}'; done`, path)
	actor := start(t, spec, Options{}, Brief{Task: functionTask, HasUser: true})
	past := []Turn{{Message: "0", User: "before"}}
	for _, want := range []string{"1", "2"} {
		turn, err := actor.Next(t.Context(), past)
		if err != nil || turn.Message != want {
			t.Fatalf("got %+v, %v", turn, err)
		}
		turn.User = "after " + want
		past = append(past, turn)
	}
	if _, err := actor.Next(t.Context(), past); !errors.Is(err, ErrNoMoreTurns) {
		t.Errorf("a program that has left gives %v", err)
	}
	want := `"user":true,"tools":[],"past":[{"message":"0","calls":[],"user":"before"}]}` + "\n" + `{"type":"user","message":"after 1"}` + "\n"
	if got, _ := os.ReadFile(path); !strings.HasSuffix(string(got), want) {
		t.Errorf("the program read %s", got)
	}
}

func TestProgramMayActWithoutReadingAndLeave(t *testing.T) {
	long := &datasets.Task{Prompt: strings.Repeat("x", 1<<20), Interactive: &datasets.Interactive{}}
	actor := start(t, `exec:echo '{"type":"action","tool":"solve","arguments":{}}'`, Options{}, Brief{Task: long, Tools: ShellTools})
	if got := story(play(t, actor, nil)); got != "unknown_solve {}; say " {
		t.Fatal(got)
	}
}

func TestProgramFailures(t *testing.T) {
	for _, c := range []struct {
		command string
		timeout time.Duration
		kind    error
		text    string
	}{
		{"./no-such-agent", 0, ErrFatal, "not found"},
		{"seq 99999 >&2; exit 3", 0, ErrGaveUp, "99998\n99999"},
		{"sleep 60 & exit 4", 0, ErrGaveUp, "exit status 4"},
		{"true", 0, ErrGaveUp, "without an answer"},
		{"echo Load''ing", 0, ErrGaveUp, `"Loading"`},
		{`echo '{"type":"x"}'`, 0, ErrGaveUp, "neither"},
		{`echo '{"type":"answer","prompt_token_ids":[1],"completion_token_ids":[2,3],"logprobs":[-1]}'`, 0, ErrGaveUp, "1 logprobs for 2 completion_token_ids"},
		{`echo '{"type":"answer","completion_token_ids":[2]}'`, 0, ErrGaveUp, "only one of"},
		{`echo '{"type":"answer","prompt_token_ids":[1]}'`, 0, ErrGaveUp, "only one of"},
		{`echo '{"type":"answer","prompt_token_ids":[-100],"completion_token_ids":[2]}'`, 0, ErrGaveUp, "negative"},
		{"head -c 20000000 /dev/zero", 0, ErrGaveUp, "16 MiB"},
		{"printf '{'; sleep 60", 100 * time.Millisecond, ErrGaveUp, "no line for 100ms"},
	} {
		_, err := start(t, "exec:"+c.command, Options{RequestTimeout: c.timeout}, Brief{Task: agentTask, Tools: ShellTools}).Next(t.Context(), nil)
		if !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.text) || len(err.Error()) > 3000 {
			t.Errorf("%s: got %v", c.command, err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := start(t, "exec:cat >/dev/null", Options{}, Brief{Task: agentTask, Tools: ShellTools}).Next(ctx, nil); err != context.DeadlineExceeded {
		t.Errorf("the episode's deadline gave %v", err)
	}
}

// leaveChild is an agent whose answer is the id of a process that it leaves behind.
const leaveChild = `exec:sleep 120 >/dev/null 2>&1 & echo '{"type":"answer","message":"'$!'"}'; cat >/dev/null`

func running(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func waitForEnd(t *testing.T, pid string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); running(pid); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("process %s still runs", pid)
		}
	}
}

func TestProgramsChildrenEndOnClose(t *testing.T) {
	actor := start(t, leaveChild, Options{}, Brief{Task: agentTask, Tools: ShellTools})
	pid := play(t, actor, nil)[0].Message
	if !running(pid) || actor.Close() != nil {
		t.Fatalf("process %q should run until Close", pid)
	}
	waitForEnd(t, pid)
}

func TestProgramsChildrenEndWhenWeAreKilled(t *testing.T) {
	if os.Getenv("POLICY_TEST_VICTIM") != "" {
		fmt.Println(play(t, start(t, leaveChild, Options{}, Brief{Task: agentTask, Tools: ShellTools}), nil)[0].Message)
		time.Sleep(time.Minute)
		return
	}
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "POLICY_TEST_VICTIM=1")
	out, err := victim.StdoutPipe()
	if err = errors.Join(err, victim.Start()); err != nil {
		t.Fatal(err)
	}
	var pid string
	if _, err := fmt.Fscanln(out, &pid); err != nil || !running(pid) {
		t.Fatalf("got %q, %v", pid, err)
	}
	_ = victim.Process.Kill()
	_ = victim.Wait()
	waitForEnd(t, pid)
}
