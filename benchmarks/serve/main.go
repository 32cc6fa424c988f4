// Command serve measures the HTTP service beside what it is to be compared with, in one run.
package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/reprise/reprise/benchmarks/internal/bench"
)

type object = map[string]any

var (
	backend  = flag.String("backend", "container", "its backend")
	python   = flag.String("python", "/usr/bin/python3", "the interpreter that sandboxes on the host's image have")
	requests = flag.Int("requests", 2048, "programs to run")
	batches  = flag.Int("batches", 16, "batches of 64 to score")
	rounds   = flag.Int("rounds", 9, "times to fork")
	groups   = flag.Int("groups", 256, "groups of 8 in a model's rollout, and an eighth of the oracle's episodes")
	rollouts = flag.Int("rollouts", 3, "rollouts to time with a straggler, and as many without")
	only     = flag.String("only", "", "the one measurement to take: run_code, score, fork or straggler")
)

// service is a running "reprise serve", whose inputs and runs are in dir.
type service struct {
	dir, url string
	client   *http.Client
}

func main() { bench.Main("serve", run) }

func run(ctx context.Context, dir string) {
	s := &service{dir: dir, client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}}
	s.writeInputs()
	model := newStragglerModel()
	defer model.Close()
	server := s.command(ctx, "served", "serve", s.path("sums.jsonl"), s.path("shell"), "--listen", "127.0.0.1:0",
		"--allow-model-server", model.URL, "--request-timeout", (2 * stragglerTime).String())
	stdout := bench.Must(server.StdoutPipe())
	bench.Check(server.Start())
	stop := sync.OnceValue(func() error { return errors.Join(server.Process.Signal(syscall.SIGTERM), server.Wait()) })
	defer func() { _ = stop() }() // After a failure, that is the error to report.
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		bench.Failf("the service did not start: %w", err)
	}
	s.url = strings.TrimSpace(line)
	measures := map[string]func(context.Context){
		"run_code": s.runCode, "score": s.score, "fork": s.fork, "straggler": func(ctx context.Context) { s.stragglers(ctx, model) },
	}
	names := []string{"run_code", "score", "fork", "straggler"}
	if *only != "" {
		names = []string{*only}
	}
	for _, name := range names {
		if measures[name] == nil {
			bench.Failf("-only %s: there is no such measurement", name)
		}
		measures[name](ctx)
	}
	bench.Check(stop())
}

func (s *service) path(name string) string { return filepath.Join(s.dir, name) }

func (s *service) command(ctx context.Context, out string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, *bench.Reprise, append(args, "--backend", *backend, "--out", s.path(out))...)
	cmd.Stderr = os.Stderr
	return cmd
}

func solution(task int) string { return fmt.Sprintf("    return x + %d\n", task) }

func sumTask(i int) object {
	return object{
		"prompt": "def add(x):\n", "entry_point": "add", "canonical_solution": solution(i),
		"test": fmt.Sprintf("def check(f):\n    assert f(1) == %d\n", i+1),
	}
}

func (s *service) writeInputs() {
	var rows strings.Builder
	for i := range batchSize {
		bench.Check(json.NewEncoder(&rows).Encode(sumTask(i)))
	}
	bench.WriteFile(s.dir, "sums.jsonl", rows.String())
	bench.WriteFile(s.dir, "shell/idle/task.toml", "")
	bench.WriteFile(s.dir, "shell/idle/instruction.md", "Wait.")
	bench.WriteFile(s.dir, "shell/idle/tests/test.sh", "echo 1 > /logs/verifier/reward.txt")
}

// post returns its error, since many goroutines call it. It needs no context: the end of the
// program's context kills the service.
func (s *service) post(path string, body, answer any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	response, err := s.client.Post(s.url+path, "application/json", bytes.NewReader(data))
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if data, err = io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK {
		return errors.Join(fmt.Errorf("%s: %s: %s", path, response.Status, data), err)
	}
	return json.Unmarshal(data, answer)
}
