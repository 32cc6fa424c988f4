package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/internal/testenv"
)

const plantedKey = "sk-Q8zR0lM2xW7yT5vB1nK4cD6fG9hJ3pS"

// score sends samples to the service's only dataset.
func (s *served) score(samples ...string) []episodes.Row {
	s.Helper()
	var answer struct{ Results []episodes.Row }
	s.must(json.NewDecoder(s.open(200, "POST /v1/score", `{"samples": [`+strings.Join(samples, ",")+`]}`)).Decode(&answer))
	return answer.Results
}

// storedText returns all that a run holds, with its tables decoded.
func (u *user) storedText(run string) string {
	u.Helper()
	text := u.run(0, "export --format atif --verdict pass,fail,error", run).stdout.String()
	u.must(filepath.WalkDir(u.path(run), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var data []byte
			data, err = os.ReadFile(path)
			text += string(data)
		}
		return err
	}))
	return text
}

func TestAProvidersKeyGoesToAnotherServerOnlyWithKeyEnv(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeLines("tasks.jsonl", 0, 1, sum)
	u.write("rubric.txt", "Is it right?")
	server := u.model(func(r modeltest.Request) modeltest.Reply {
		if r.Key != plantedKey {
			return modeltest.Reply{Status: 401, Text: "who are you?"}
		}
		return modeltest.Reply{Text: `{"reward": 1}`}
	})
	other := u.model(func(r modeltest.Request) modeltest.Reply {
		return modeltest.Reply{Status: 401, Text: "got [" + r.Key + "]"}
	})
	u.env = append(u.env, "OPENAI_API_KEY="+plantedKey, "ANTHROPIC_API_KEY="+plantedKey, "ANTHROPIC_BASE_URL="+server.URL)
	u.run(1, "run tasks.jsonl --policy openai:m --base-url", server.URL).says("No key was sent", "--key-env")
	u.run(1, "run tasks.jsonl --policy anthropic:m").says("ANTHROPIC_API_KEY goes only to api.anthropic.com")
	const judged = "run tasks.jsonl --policy oracle --rubric rubric.txt --judge openai:m --judge-base-url "
	u.run(1, judged+server.URL).says("--judge-key-env")
	u.run(0, judged+server.URL+" --judge-key-env OPENAI_API_KEY --out run")
	u.run(1, "regrade run --judge-base-url", other.URL).says("got []")
}

func TestKeysReachNoStoredFile(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("t", rewardIfDone, "")
	for _, arguments := range [][]string{
		{"--policy", "exec:true " + plantedKey}, {"--policy", "exec:true --api-key 0f3a9c77"},
		{"--policy", "openai:m", "--extra", `{"api_key": "0f3a9c77"}`}, {"--policy", "openai:m", "--base-url", "http://127.0.0.1:1/v1?key=0f3a9c77"},
	} {
		if p := u.run(2, "run tasks --out run", arguments...).says("holds a key"); strings.Contains(p.stderr.String(), "0f3a9c77") {
			t.Errorf("the refusal repeats the key: %s", &p.stderr)
		}
	}

	const groq, granted = "Zm9vYmFyYmF6cXV4MTIzNDU2", "gr4nt3dV4lu3-aAbBcCdDeEfF"
	u.env = append(u.env, "GROQ_API_KEY="+groq, "GRANTED="+granted)
	u.write("key", plantedKey)
	u.run(0, "run tasks --out crash --policy", "exec:echo $GROQ_API_KEY $(cat key) >&2; exit 1")
	u.write("tasks/t/task.toml", "[environment.env]\nGRANTED = \"${GRANTED}\"\n")
	u.write("cut.jsonl", `{"task_id": "t", "actions": ["printf '%16374s%s%40000s%s%16374s' '' $GRANTED '' $GRANTED ''"]}`)
	u.run(0, "run tasks --out cut --env GRANTED --policy samples:cut.jsonl")
	stored := u.storedText("crash") + u.storedText("cut")
	for _, piece := range []string{groq, plantedKey, granted[:10], granted[len(granted)-10:]} {
		if strings.Contains(stored, piece) {
			t.Errorf("%s is stored", piece)
		}
	}
}

func TestAPlaceholderIsStoredAndRedactedTextIsNeverGraded(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(1, 0)
	const code = "def add(x):\n    placeholder = x\n    return placeholder\n"
	server := u.model(func(modeltest.Request) modeltest.Reply { return modeltest.Reply{Text: code} })
	u.env = append(u.env, "OPENAI_API_KEY=placeholder")
	command := "run tasks.jsonl --policy openai:m --key-env OPENAI_API_KEY --base-url " + server.URL
	u.run(0, command+" --out run")
	for _, row := range u.allPass("run", 1) {
		if message := u.steps("run", row)[0].Message; message != code {
			t.Errorf("stored %q", message)
		}
	}
	u.run(0, "regrade run --out again")
	u.allPass("again", 1)

	u.run(0, command+" --redact place --out redacted")
	u.allPass("redacted", 1)
	u.run(2, "regrade redacted").says("was redacted")
}

func TestServersAnswerTheirOwnerAndNoOtherAccount(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("being another account takes root")
	}
	u := newUser(t)
	u.writeLines("tasks.jsonl", 0, 1, sum)
	u.run(0, "run tasks.jsonl --policy oracle --out run")
	const token = "0123456789abcdef"
	u.write("tokens", "read "+token)
	stranger := &user{T: t, dir: "/", credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	status := func(who *user, url string, more ...string) string {
		return who.spawn(testenv.Tool(t, "curl"), append(more, "-so", "/dev/null", "-w", "%{http_code}", url)...).exits(0).stdout.String()
	}
	view := u.start("view run --listen 127.0.0.1:0 --tokens tokens")
	view.until("it listens", func() bool { return strings.HasSuffix(view.stdout.String(), "\n") })
	pages, service := strings.TrimSpace(view.stdout.String()), u.serve("tasks.jsonl").url+"/v1/datasets"
	got := []string{status(u, pages), status(stranger, pages), status(stranger, pages, "-u", "x:"+token), status(u, service), status(stranger, service)}
	if fmt.Sprint(got) != "[200 401 200 200 403]" {
		t.Errorf("got %v", got)
	}
}

func TestWhatAKilledServiceHadAnsweredIsInItsTables(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeAgentTask("t", rewardIfDone, "")
	s := u.serve("tasks")
	var opened struct {
		ID string `json:"episode_id"`
	}
	u.must(json.NewDecoder(s.open(200, "POST /v1/episodes", `{"task_id": "t"}`)).Decode(&opened))
	for step := range 2 {
		s.open(200, "POST /v1/episodes/"+opened.ID+"/steps", fmt.Sprintf(`{"step": %d, "command": "echo %[1]d"}`, step))
	}
	s.open(200, "POST /run_code", `{"language": "python", "code": "pass"}`)
	for range 5 {
		s.score(strings.Split(strings.Repeat(`{"task": {"question": "?", "answer": 1}, "completion": "1"}|`, 64), "|")[:64]...)
	}
	u.must(s.cmd.Process.Kill())
	<-s.done

	var printed scores
	u.run(0, "report served --json").decode(&printed)
	if g := printed.Groups; len(g) != 3 || g[0].Episodes != 320 || g[1].Episodes != 1 || g[2].Errors != 1 {
		t.Errorf("got %+v", g)
	}
	if steps := u.steps("served", episodes.Row{EpisodeID: opened.ID}); len(steps) != 2 || steps[1].Output != "1\n" {
		t.Errorf("the open episode has %+v", steps)
	}
}

func TestAKeyInTheWrongPlaceIsNotStored(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(1, 0)
	const key = "Zq81mLx09PaTr55vBn27KdYe"
	server := u.model(solve)
	u.env = append(u.env, "OPENAI_BASE_URL="+server.URL+"/"+key+"/v1")
	server.Close()
	u.run(1, "run tasks.jsonl --policy openai:m --retry-time 0 --out run").hides("run", key)
	u.run(2, "run tasks.jsonl --policy openai:m --out other --key-env", key).says("not the key").hides("run", key)
}
