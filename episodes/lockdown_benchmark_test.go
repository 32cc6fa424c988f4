package episodes_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/testenv"
)

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func shellTask(b *testing.B) *datasets.Task {
	set, err := datasets.Load(b.Context(), testenv.Root()+"/examples/tasks")
	must(b, err)
	task := set.Tasks[0]
	task.Interactive = &datasets.Interactive{Dir: task.Interactive.Dir}
	return &task
}

// BenchmarkLockdownDownload has curl fetch from a server on loopback, by turns from the host and from a sandbox.
func BenchmarkLockdownDownload(b *testing.B) {
	testenv.Tool(b, "curl")
	engine, task := newEngine(b), shellTask(b)
	for _, scheme := range []string{"https", "http"} {
		b.Run(scheme, func(b *testing.B) {
			host := newSite(b, scheme == "https")
			command := fmt.Sprintf("curl -fsSk -o /dev/null -w '%%{speed_download}' %s/zeros/%d", host.URL, 256<<20)
			speed := func(printed string) float64 {
				value, err := strconv.ParseFloat(printed, 64)
				must(b, err)
				return value / 1e6
			}
			j := job(task, running(command))
			j.Settings.Allow = []string{host.address}
			audited(b, &j)
			var direct, proxied, ratios []float64
			for i := 0; b.Loop(); i++ {
				out, err := exec.Command("sh", "-c", command+" --noproxy '*'").Output()
				must(b, err)
				direct, proxied = append(direct, speed(string(out))), append(proxied, speed(run(b, engine, j).Steps[0].Output))
				ratios = append(ratios, proxied[i]/direct[i])
			}
			b.ReportMetric(median(direct), "direct-MB/s")
			b.ReportMetric(median(proxied), "proxied-MB/s")
			b.ReportMetric(median(ratios), "proxied/direct")
		})
	}
}

// BenchmarkLockdownAuditDelay times how long after a policy asks for an action a reader of the log sees it.
func BenchmarkLockdownAuditDelay(b *testing.B) {
	engine, task := newEngine(b), shellTask(b)
	var commands []string
	for i := range 20 {
		commands = append(commands, fmt.Sprintf("true action-%d-", i))
	}
	var delays []float64
	for b.Loop() {
		j := job(task, nil)
		read, seen := audited(b, &j), make(chan float64, len(commands))
		j.Policy = watched{running(commands...), func(turn int) {
			if turn == 0 || turn >= len(commands) { // The first action takes place only once its sandbox is restored.
				return
			}
			go func(asked time.Time) {
				for !strings.Contains(read(), commands[turn]) && b.Context().Err() == nil {
					time.Sleep(200 * time.Microsecond)
				}
				seen <- time.Since(asked).Seconds() * 1000
			}(time.Now())
		}}
		for range min(len(run(b, engine, j).Steps), len(commands)) - 1 {
			delays = append(delays, <-seen)
		}
	}
	b.ReportMetric(median(delays), "median-ms")
	b.ReportMetric(slices.Max(delays), "worst-ms")
}

// BenchmarkLockdownAuditCost runs HumanEval's reference solutions, each with and without an audit log.
func BenchmarkLockdownAuditCost(b *testing.B) {
	engine := newEngine(b)
	set, err := datasets.Load(b.Context(), testenv.Shared(b, "data/humaneval/HumanEval.jsonl.gz"))
	must(b, err)
	logged := job(&set.Tasks[0], nil)
	_, err = engine.Prepare(b.Context(), logged.Task, logged.Settings)
	must(b, err)
	audited(b, &logged)
	var ratios []float64
	for b.Loop() {
		for i := range set.Tasks {
			var took [2]time.Duration
			for _, on := range []int{i % 2, 1 - i%2} {
				j := job(&set.Tasks[i], replying(set.Tasks[i].Reference))
				if on == 1 {
					j.Audit = logged.Audit
				}
				began := time.Now()
				expect(b, run(b, engine, j), "pass done")
				took[on] = time.Since(began)
			}
			ratios = append(ratios, float64(took[1])/float64(took[0]))
		}
	}
	b.ReportMetric(median(ratios), "audited/plain")
}
