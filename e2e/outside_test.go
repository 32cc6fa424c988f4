package e2e

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise/reprise/internal/testenv"
)

// temporal starts a development server on loopback, and returns its address.
func (u *user) temporal(namespace string) string {
	tool := testenv.Tool(u, "temporal")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	u.must(err)
	address := listener.Addr().String()
	u.must(listener.Close())
	_, port, _ := net.SplitHostPort(address)
	u.env = append(u.env, "HOME="+u.dir, "TEMPORAL_VERSION_CHECK_DISABLED=1")
	server := u.spawn(tool, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port, "--namespace", namespace)
	server.until("Temporal is up", func() bool { return strings.Contains(server.stdout.String(), ":"+port) })
	return address
}

func TestAnOutsideServerAndItsWorkers(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(20, 0.2)
	address := u.temporal("evals")
	server := " --temporal-namespace evals --temporal " + address
	const local = "run tasks.jsonl --policy oracle --attempts 15 --out run"
	u.run(1, local+" --temporal-namespace absent --temporal "+address).says(`namespace "absent"`)

	// Without a worker nothing runs, and the run can still be cancelled.
	waiting := u.start(local + server)
	waiting.until("it waits for a worker", func() bool { return strings.Contains(waiting.stderr.String(), "waiting for a worker") })
	if s := u.status("cancel", "run"); s.State != "stopped" || s.Done != 0 {
		t.Fatalf("after cancel: %+v", s)
	}
	waiting.exits(1).says("cancelled")

	// A detached run goes on by itself, and is in use.
	slow := u.start("worker --concurrency 1 --drain 0s" + server)
	u.run(0, local+" --detach"+server)
	slow.untilCommitted("run", 1)
	u.run(2, local).says("in use")
	if s := u.status("status", "run"); s.State != "running" || s.Workers != 1 {
		t.Errorf("status: %+v", s)
	}
	stopped := u.status("cancel", "run")
	u.allPass("run", stopped.Done)

	// The command attaches to a run under way. One worker leaves and hands its work to another.
	u.run(0, local+" --detach"+server)
	following := u.start(local + server)
	following.untilCommitted("run", stopped.Done+1)
	u.must(slow.cmd.Process.Signal(syscall.SIGTERM))
	slow.exits(0)
	fast := u.start("worker --concurrency 24" + server)
	following.exits(0).says("already under way", "pass@1")
	for key, row := range u.allPass("run", 300) {
		if _, pid, _ := strings.Cut(row.Worker, ":"); pid != fmt.Sprint(slow.cmd.Process.Pid) && pid != fmt.Sprint(fast.cmd.Process.Pid) {
			t.Fatalf("%v ran on %s, which is no worker", key, row.Worker)
		}
	}
}

func TestAKilledWorkersBatchesGoToAnother(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(20, 0.2)
	server := " --temporal " + u.temporal("default")
	doomed := u.start("worker --concurrency 2" + server)
	p := u.start("run tasks.jsonl --policy oracle --attempts 10 --out run" + server)
	p.untilCommitted("run", 1)
	doomed.kill()
	u.start("worker --concurrency 24" + server)
	p.exits(0)
	u.allPass("run", 200)
}
