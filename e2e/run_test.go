package e2e

import (
	"crypto/tls"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/testenv"
)

func TestASweepIsOneRunThatCanBeCompared(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(6, 0)
	u.write("plans/one.jsonl", `{"task_id": "add/1", "completion": "    return x + 1"}`)
	u.write("plans/grid.yaml", `
datasets: [../tasks.jsonl]
policies: [oracle, nop, {name: mine, policy: "samples:one.jsonl"}]
settings:
  grading: [isolated, official]
attempts: 2
partial: true
`)
	u.run(0, "run plans/grid.yaml --dry-run").says("50 episodes", "grading=official", `5 of 6 tasks of "tasks" have no samples in mine`)
	if _, err := os.Stat(u.path("runs")); err == nil {
		t.Fatal("a dry run created a folder")
	}
	u.run(0, "run plans/grid.yaml").says("pass@1", "5 of 6 tasks")
	folders, _ := filepath.Glob(u.path("runs/grid-*"))
	if len(folders) != 1 {
		t.Fatalf("runs: %v", folders)
	}
	run := "runs/" + filepath.Base(folders[0])
	for key, row := range u.rows(run) {
		if (row.Verdict == "pass") == (key.policy == "nop") || key.variant != "grading="+row.Grading {
			t.Errorf("%v: %s, graded %s", key, row.Verdict, row.Grading)
		}
	}
	var printed scores
	if u.run(0, "report --json", run).decode(&printed); len(printed.Groups) != 6 {
		t.Errorf("report: %+v", printed)
	}
	var compared struct {
		Tasks      int
		Difference estimate
	}
	u.run(0, "compare --json --policy-a nop --policy-b oracle --variant-a grading=official --variant-b grading=official", run).decode(&compared)
	if compared.Tasks != 6 || compared.Difference.Value != 1 {
		t.Errorf("compare: %+v", compared)
	}
	u.run(2, "compare", run, run)
}

func TestTaskFoldersRunFromTheirCopy(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write("suite/greet/instruction.md", "Write hello to /workspace/greeting.")
	u.write("suite/greet/task.toml", "schema_version = \"1.4\"\n")
	u.write("suite/greet/solution/solve.sh", "#!/bin/bash\necho hello > /workspace/greeting\n")
	u.write("suite/greet/tests/test.sh", "#!/bin/bash\ngrep -c hello /workspace/greeting > /logs/verifier/reward.txt || echo 0 > /logs/verifier/reward.txt\n")
	u.run(0, "run suite --policy oracle --out run")
	u.must(os.Rename(u.path("suite"), u.path("moved")))
	u.run(0, "run moved --policy oracle --out run --attempts 2")
	u.allPass("run", 2)
	u.write("moved/greet/instruction.md", "Write hello anywhere.")
	u.run(2, "run moved --policy oracle --out run --attempts 2").says("the dataset was")
}

const readTables = `
import glob, sys
import duckdb, polars, pyarrow.parquet

files = sorted(glob.glob("run/episodes/*.parquet"))
rows, ids = duckdb.sql(f"select count(*), count(distinct episode_id) from read_parquet({files})").fetchall()[0]
assert rows == ids == pyarrow.parquet.read_table(files).num_rows == len(polars.read_parquet(files))
orphans = duckdb.sql(f"select count(*) from read_parquet({files}) anti join 'run/steps/*.parquet' using (episode_id)")
assert orphans.fetchall() == [(0,)]
polars.read_parquet("run/events/*.parquet")
print(rows)
`

func TestTablesAndReportCanBeReadDuringARun(t *testing.T) {
	t.Parallel()
	python := testenv.Python(t, "duckdb", "pyarrow", "polars")
	u := newUser(t)
	u.writeTasks(10, 0.05)
	p := u.start("run tasks.jsonl --policy oracle --attempts 10000 --out run")
	for seen, grown := 0, 0; grown < 2; grown++ {
		p.until("the tables have more rows", func() bool { return len(u.rows("run")) > seen })
		var rows int
		if u.spawn(python, "-c", readTables).exits(0).decode(&rows); rows <= seen {
			t.Fatalf("the readers see %d rows, after %d", rows, seen)
		}
		seen = rows
	}
	u.run(0, "report run").says("not finished")
}

func TestAnOrdinaryUserCanRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(4, 0)
	if os.Getuid() == 0 {
		const nobody = 65534
		u.spawn("cp", u.binary, "reprise").exits(0)
		u.spawn("cp", testenv.Guest(t), "reprise-guest").exits(0)
		u.must(os.Chmod(filepath.Dir(u.dir), 0o755))
		u.must(os.Chown(u.dir, nobody, nobody))
		u.binary, u.credential = u.path("reprise"), &syscall.Credential{Uid: nobody, Gid: nobody}
		u.env = []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=" + u.dir}
	}
	u.run(0, "run tasks.jsonl --policy oracle --attempts 3 --out run")
	u.allPass("run", 12)
}

func TestTheEmbeddedServerAnswersOnlyItsOwnRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(10, 0.05)
	p := u.start("run tasks.jsonl --policy oracle --attempts 10000 --out run")
	p.untilCommitted("run", 1)
	key := u.path("run/temporal/key.pem")
	if info, err := os.Stat(key); err != nil || info.Mode().Perm()&0o077 != 0 {
		t.Fatalf("the key: %v, %v", info, err)
	}
	pair, err := tls.LoadX509KeyPair(key, key)
	u.must(err)
	ports := p.listeningPorts()
	if len(ports) != 3 {
		t.Fatalf("listening on %v, want Temporal's three ports", ports)
	}
	for _, port := range ports {
		if err := greet(port, pair); err != nil {
			t.Errorf("port %d refuses the run's own key: %v", port, err)
		}
		if err := greet(port); err == nil || !strings.Contains(err.Error(), "certificate required") {
			t.Errorf("port %d, without the key: %v", port, err)
		}
	}
}

// greet waits for the first byte that a gRPC server sends.
func greet(port int, certificates ...tls.Certificate) error {
	conn, err := tls.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", port),
		&tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}, Certificates: certificates})
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(waitLimit))
	_, err = conn.Read(make([]byte, 1))
	return err
}

// listeningPorts lists the process's own TCP ports, and fails if one is not on 127.0.0.1.
func (p *process) listeningPorts() (ports []int) {
	sockets := map[string]bool{}
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.cmd.Process.Pid))
	for _, link := range links {
		target, _ := os.Readlink(link)
		sockets[target] = true
	}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		data, _ := os.ReadFile(table)
		for line := range strings.Lines(string(data)) {
			if f := strings.Fields(line); f[3] == "0A" && sockets["socket:["+f[9]+"]"] {
				var port int
				if _, err := fmt.Sscanf(f[1], "0100007F:%X", &port); err != nil {
					p.Fatalf("listening beyond loopback, on %s", f[1])
				}
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// lacks fails if any file of a run contains the text.
func (u *user) lacks(run, text string) {
	u.must(filepath.WalkDir(u.path(run), func(path string, entry fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); err == nil && !entry.IsDir() && strings.Contains(string(data), text) {
			u.Errorf("%s holds %q", path, text)
		}
		return err
	}))
}
