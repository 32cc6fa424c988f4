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
	"log"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

type object = map[string]any

type bench struct {
	binary, backend, python, dir string
	requests, batches, rounds    int

	url    string
	client *http.Client
}

func main() {
	b := &bench{client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}}
	flag.StringVar(&b.binary, "reprise", "bin/reprise", "the program to measure")
	flag.StringVar(&b.backend, "backend", "container", "its backend")
	flag.StringVar(&b.python, "python", "/usr/bin/python3", "the interpreter that sandboxes on the host's image have")
	flag.IntVar(&b.requests, "requests", 2048, "programs to run")
	flag.IntVar(&b.batches, "batches", 16, "batches of 64 to score")
	flag.IntVar(&b.rounds, "rounds", 9, "times to fork")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := b.run(ctx)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func (b *bench) run(ctx context.Context) (err error) {
	if b.dir, err = os.MkdirTemp("", "reprise-serve-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	if err := b.writeInputs(); err != nil {
		return err
	}
	server := b.command(ctx, "served", "serve", b.path("sums.jsonl"), b.path("shell"), "--listen", "127.0.0.1:0")
	stdout, err := server.StdoutPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Process.Signal(syscall.SIGTERM), server.Wait()) }()
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if b.url = strings.TrimSpace(line); err != nil {
		return fmt.Errorf("the service did not start: %w", err)
	}
	for _, measure := range []func(context.Context) error{b.runCode, b.score, b.fork} {
		if err := measure(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bench) command(ctx context.Context, out string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, b.binary, append(args, "--backend", b.backend, "--out", b.path(out))...)
	cmd.Stderr = os.Stderr
	return cmd
}

func solution(task int) string { return fmt.Sprintf("    return x + %d\n", task) }

func (b *bench) writeInputs() (err error) {
	var rows strings.Builder
	for i := range batchSize {
		_ = json.NewEncoder(&rows).Encode(object{ // It is plain data, on its way to memory.
			"prompt": "def add(x):\n", "entry_point": "add", "canonical_solution": solution(i),
			"test": fmt.Sprintf("def check(f):\n    assert f(1) == %d\n", i+1),
		})
	}
	for name, content := range map[string]string{
		"sums.jsonl": rows.String(), "shell/idle/task.toml": "", "shell/idle/instruction.md": "Wait.",
		"shell/idle/tests/test.sh": "echo 1 > /logs/verifier/reward.txt",
	} {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(b.path(name)), 0o755), os.WriteFile(b.path(name), []byte(content), 0o644))
	}
	return err
}

func (b *bench) post(ctx context.Context, path string, body, answer any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, b.url+path, bytes.NewReader(data))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := b.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if data, err = io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK {
		return errors.Join(fmt.Errorf("%s: %s: %s", path, response.Status, data), err)
	}
	return json.Unmarshal(data, answer)
}
