//go:build fleet

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes/modeltest"
	"github.com/reprise/reprise/episodes/telemetry/otlptest"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/plan"
)

func fleetBuildsOnceAndIsObserved(t *testing.T) {
	f, collector := newFleet(t), otlptest.Start(t)
	f.env = append(f.env, "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL)
	// No two builds of this task would give the same snapshot.
	f.writeAgentTask("dice", rewardIfDone, "sleep 0.5; touch done")
	f.write("tasks/dice/task.toml", "[metadata.reprise]\nsetup = [\"head -c 16 /dev/urandom >/dice\"]\n")
	const episodes = 40
	command := fmt.Sprintf("run tasks --policy oracle --attempts %d --out run%s --image", episodes, f.flags)
	f.run(2, command, testenv.Image(t)).says("is a folder", "tar -C")
	f.must(exec.Command("tar", "-C", testenv.Image(t), "-cf", f.path("image.tar"), ".").Run())

	shared := " --snapshot-store " + f.path("snapshots")
	first := f.worker("--verbose --log-format json --concurrency 1" + shared)
	run := f.start(command, "./image.tar")
	run.untilCommitted("run", 1)
	second := f.worker("--concurrency 8" + shared)
	second.untilBusier()
	run.exits(0)
	snapshots := map[string]bool{}
	for _, row := range f.allPass("run", episodes) {
		snapshots[row.Snapshot] = true
	}
	if packs, _ := filepath.Glob(f.path("snapshots/packs/*")); len(snapshots) != 1 || len(packs) != 1 {
		t.Errorf("snapshots %v from the builds %v", snapshots, packs)
	}
	first.says(`"offer":true`)

	for _, name := range []string{`reprise_episodes_total{verdict="pass"}`, "reprise_restore_seconds_count", "reprise_step_seconds_count"} {
		if sum := first.metric(name) + second.metric(name); sum < episodes {
			t.Errorf("%s adds up to %v", name, sum)
		}
	}
	if status, _ := first.get("/readyz"); status != http.StatusOK || second.metric("reprise_queue_wait_seconds_sum") <= 0 {
		t.Errorf("/readyz gives %d, or nothing has waited", status)
	}
	alerts, err := os.ReadFile(filepath.Join(testenv.Root(), "deploy/prometheus/alerts.yml"))
	f.must(err)
	for _, name := range regexp.MustCompile(`reprise_\w+`).FindAllString(string(alerts), -1) {
		first.metric(name)
	}
	for _, worker := range []*process{first, second} {
		f.must(worker.cmd.Process.Signal(syscall.SIGTERM))
		worker.exits(0)
	}
	if paths := collector.Paths(); paths["run"] != 1 || paths["run/batch/episode/step"] < episodes || len(paths) != 4 {
		t.Errorf("spans: %v", paths)
	}
}

func fleetWeighsEpisodesAndDrains(t *testing.T) {
	f, answer := newFleet(t), make(chan struct{})
	model := f.model(func(r modeltest.Request) modeltest.Reply {
		<-answer
		return solve(r)
	})
	release := sync.OnceFunc(func() { close(answer) })
	t.Cleanup(release)
	f.writeTasks(10, 0)
	f.writeAgentTask("idle", rewardIfDone, "")
	worker := f.worker("--capacity-cpus 1 --capacity-memory 1G --drain 5m")
	flags := " --policy openai:m --detach --base-url " + model.URL + f.flags

	// While they wait for the model, these hold nothing, and an agent only its memory.
	f.run(0, "run tasks.jsonl --out functions"+flags)
	worker.until("10 episodes wait", func() bool { return model.Requests() == 10 })
	f.run(0, "run tasks --attempts 5 --memory 400M --out agents"+flags)
	worker.until("12 episodes wait", func() bool { return model.Requests() >= 12 })
	// So there is still a CPU for work that fits in the rest.
	f.write("sums.jsonl", `{"question": "1 + 1", "answer": "2"}`)
	f.run(0, "run sums.jsonl --policy oracle --attempts 50 --out sums"+f.flags)
	// Each agent holds its limit, and the 8 MiB that the container backend adds.
	if held := worker.metric("reprise_worker_memory_held_bytes"); model.Requests() != 12 || held != 2*(400+8)<<20 {
		t.Errorf("%d episodes have started, and hold %v bytes", model.Requests(), held)
	}

	f.must(worker.cmd.Process.Signal(syscall.SIGTERM))
	worker.until("it is not ready", func() bool { _, why := worker.get("/readyz"); return why == "draining\n" })
	release()
	worker.exits(0)
	if functions, agents := f.committed("functions"), f.committed("agents"); functions != 10 || agents != 2 {
		t.Errorf("the drain committed %d and %d episodes, want 10 and 2", functions, agents)
	}
}

// Slurm sends SIGTERM to every process of a job, and so kills the step that a sandbox is running.
func fleetHandsBackWhatASignalSpoiled(t *testing.T) {
	f := newFleet(t)
	f.writeAgentTask("slow", rewardIfDone, "sleep 6 && touch done")
	worker := f.worker("")
	run := f.start("run tasks --policy oracle --out run" + f.flags)
	descendants, step := []int{}, -1
	worker.until("the step runs", func() bool {
		descendants = worker.descendants()
		step = slices.IndexFunc(descendants, func(pid int) bool {
			line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			return string(line) == "sleep\x006\x00"
		})
		return step >= 0
	})
	f.must(syscall.Kill(descendants[step], syscall.SIGTERM))
	time.Sleep(150 * time.Millisecond) // The episode may end before the signal has gone round.
	for _, pid := range append(descendants, worker.cmd.Process.Pid) {
		_ = syscall.Kill(pid, syscall.SIGTERM)
	}
	worker.exits(0)
	f.worker("")
	run.exits(0)
	f.allPass("run", 1)
}

func fleetLosesOnlyAWorkerThatIsBroken(t *testing.T) {
	f := newFleet(t)
	f.writeTasks(10, 0.2)
	worker := f.worker("--concurrency 2")

	// The faults of a task and of a model's server are rows, however many there are.
	f.writeAgentTask("broken", rewardIfDone, "")
	f.write("tasks/broken/task.toml", "[metadata.reprise]\nsetup = [\"false\"]\n")
	f.run(1, "run tasks --policy nop --attempts 5 --out task"+f.flags).says("5 of 5 episodes ended in error")
	down := f.model(func(modeltest.Request) modeltest.Reply {
		return modeltest.Reply{Status: http.StatusInternalServerError}
	})
	f.run(1, "run tasks.jsonl --policy openai:m --retry-time 0 --out model"+f.flags+" --base-url", down.URL).says("10 of 10 episodes ended in error")

	run := f.start("run tasks.jsonl --policy oracle --attempts 12 --out run" + f.flags)
	worker.untilBusier()
	f.must(os.Rename(worker.path("cache"), worker.path("lost")))
	worker.write("cache", "")
	worker.exits(1).says("taken itself out")
	worker.run(1, "worker"+f.flags)
	f.worker("--concurrency 16")
	run.exits(0)
	f.allPass("run", 120)
}

func fleetGivesWorkOnlyToWorkersThatCanDoIt(t *testing.T) {
	f := newFleet(t)
	f.writeTasks(10, 0)
	const command = "run tasks.jsonl --policy oracle --attempts 10"

	// Another host's files were the first that this run met.
	f.run(0, command+" --detach --out mixed"+f.flags).says("waiting for a worker with the container backend")
	mixed, err := blob.Open(t.Context(), f.path("mixed"))
	f.must(err)
	f.must(plan.Pin(t.Context(), mixed, "tasks", "sha256:another", "far:1"))
	following := f.start(command + " --out mixed" + f.flags)
	following.untilSaid("already under way")
	f.worker("")
	following.exits(1).says("on far:1", "name an --image")

	f.run(0, command+" --backend gvisor --detach --out other"+f.flags).says("waiting for a worker with the gvisor backend", "have only container")
	granted := command + " --backend auto --env GRANTED --out run" + f.flags
	f.run(1, granted).says("the fleet has workers for it", "no worker can serve the run", "GRANTED")
	able := f.worker("", "GRANTED=granted-value")
	f.run(0, granted)
	for key, row := range f.allPass("run", 100) {
		if !able.ran(row) {
			t.Fatalf("%v ran on %s", key, row.Worker)
		}
	}
	if s := f.status("cancel", "other"); s.Done != 0 {
		t.Errorf("a container worker took the work of gvisor: %+v", s)
	}
}

func fleetIsShared(t *testing.T) {
	f := newFleet(t)
	f.writeTasks(20, 0.5)
	worker := f.worker("--concurrency 8")
	f.run(0, "run tasks.jsonl --policy oracle --attempts 500 --detach --out large"+f.flags)
	worker.untilBusier()
	before := f.committed("large")
	f.run(0, "run tasks.jsonl --policy oracle --attempts 4 --out small"+f.flags)
	large := f.elsewhere().status("cancel", f.path("large"))
	if meanwhile := large.Done - before; meanwhile < 8 || meanwhile > 8*80 || large.State != "stopped" {
		t.Errorf("the large run did %d episodes beside the small one's 80: %+v", meanwhile, large)
	}

	// What workers commit while an interrupted run winds down is in its last count.
	resumed := f.start("run tasks.jsonl --policy oracle --attempts 500 --out large" + f.flags)
	resumed.until("it has done more", func() bool { return f.committed("large") > large.Done })
	f.must(resumed.cmd.Process.Signal(syscall.SIGINT))
	resumed.exits(1).says(fmt.Sprintf("%d/10000 episodes", f.committed("large")))
}
