package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/testenv"
)

func TestKilledRunsResumeWithEachEpisodeOnce(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(20, 0.02)
	const command = "run tasks.jsonl --policy oracle --attempts 75 --concurrency 3 --out run"
	random := rand.New(rand.NewPCG(2, 7))
	children := 0
	for round := range 6 {
		before := u.committed("run")
		p := u.start(command)
		// Every other kill comes during the start, and the rest once work is under way.
		if round%2 == 1 && before < 1500 {
			p.untilCommitted("run", before+1)
		}
		time.Sleep(time.Duration(random.IntN(900)) * time.Millisecond)
		left := p.kill()
		children += len(left)
		u.eventually(fmt.Sprintf("processes %v have ended", left), func() bool { return !slices.ContainsFunc(left, alive) })
		u.rows("run")
	}
	if children == 0 {
		t.Error("no kill came while a sandbox was running")
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	u.must(err)
	if bytes.Contains(mounts, []byte(u.dir)) || bytes.Contains(mounts, []byte(testenv.Cache(t))) {
		t.Errorf("mounts are left:\n%s", mounts)
	}
	databases, _ := filepath.Glob(u.path("run/temporal/*.sqlite"))
	for _, database := range databases {
		u.must(os.WriteFile(database, []byte("damaged"), 0o600))
	}
	u.run(0, command)
	u.allPass("run", 1500)
}

// kill sends SIGKILL to the process alone, and returns the descendants that it had.
func (p *process) kill() []int {
	_ = p.cmd.Process.Signal(syscall.SIGSTOP)
	descendants := p.descendants()
	_ = p.cmd.Process.Kill()
	<-p.done
	return descendants
}

func (p *process) descendants() []int {
	family := []int{p.cmd.Process.Pid}
	for known := 0; known < len(family); {
		known = len(family)
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			var pid int
			if _, err := fmt.Sscan(entry.Name(), &pid); err == nil && !slices.Contains(family, pid) {
				if _, parent := stat(pid); slices.Contains(family, parent) {
					family = append(family, pid)
				}
			}
		}
	}
	return family[1:]
}

func stat(pid int) (state string, parent int) {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, _ = fmt.Sscan(string(data[bytes.LastIndexByte(data, ')')+1:]), &state, &parent)
	return state, parent
}

func alive(pid int) bool {
	state, _ := stat(pid)
	return state != "" && state != "Z"
}

// stopAndResume starts a run that is slow only because it has one episode at a time, stops it, and
// resumes it at speed.
func (u *user) stopAndResume(stop func(*process)) {
	u.writeTasks(20, 0.2)
	const command = "run tasks.jsonl --policy oracle --attempts 15 --out run --concurrency "
	p := u.start(command + "1")
	p.untilCommitted("run", 1)
	stop(p)
	p.exits(1).says("To resume")
	s := u.status("status", "run")
	if s.State != "stopped" || s.Done == 0 || s.Done == s.Episodes {
		u.Fatalf("status: %+v", s)
	}
	u.run(0, command+"24").says(fmt.Sprintf("%d of 300 episodes are left", 300-s.Done))
	u.allPass("run", 300)
	if s := u.status("status", "run"); s.State != "finished" || s.Launches != 2 {
		u.Errorf("status: %+v", s)
	}
}

func TestCtrlCStopsCleanly(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.stopAndResume(func(p *process) {
		// A terminal signals the whole process group.
		u.must(syscall.Kill(-p.cmd.Process.Pid, syscall.SIGINT))
		p.exits(1).says("interrupted")
		u.allPass("run", u.committed("run"))
	})
}

func TestARunInUseIsRefusedAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.stopAndResume(func(p *process) {
		u.spawn(u.binary, p.cmd.Args[1:]...).exits(2).says("in use")
		if s := u.status("status", "run"); s.State != "running" {
			t.Errorf("status: %+v", s)
		}
		s := u.status("cancel", "run")
		p.exits(1).says("cancelled")
		u.allPass("run", s.Done)
	})
}

func TestAFullDiskStopsTheRunAndItResumes(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	if !inPrivateMounts(u) {
		return
	}
	u.must(os.Mkdir(u.path("run"), 0o755))
	u.must(syscall.Mount("tmpfs", u.path("run"), "tmpfs", 0, "size=16m"))
	t.Cleanup(func() { _ = syscall.Unmount(u.path("run"), syscall.MNT_DETACH) })
	u.stopAndResume(func(p *process) {
		ballast, err := os.Create(u.path("run/ballast"))
		u.must(err)
		// A flush may free a little, so the disk is topped up until the run ends.
		u.eventually("the run ends", func() bool {
			if _, err := ballast.Write(make([]byte, 16<<20)); !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("filling the disk: %v", err)
			}
			return p.ended()
		})
		p.says("the disk is full")
		u.must(errors.Join(ballast.Close(), os.Remove(ballast.Name())))
	})
}

// inPrivateMounts reports whether the test has a mount namespace of its own. If not, it runs the test in one.
func inPrivateMounts(u *user) bool {
	const marker = "E2E_PRIVATE_MOUNTS"
	if os.Getenv(marker) != "" {
		return true
	}
	args := []string{"--mount", os.Args[0], "-test.run", "^" + u.Name() + "$"}
	if os.Getuid() != 0 {
		args = slices.Insert(args, 0, "--map-root-user")
	}
	cmd := exec.Command(testenv.Tool(u, "unshare"), args...)
	cmd.Env = append(os.Environ(), marker+"=1", "REPRISE_BIN="+u.binary, "REPRISE_GUEST="+testenv.Guest(u))
	if out, err := cmd.CombinedOutput(); err != nil {
		u.Fatalf("%v\n%s", err, out)
	}
	return false
}

func TestAttemptsCanGrowAndSeedsRepeat(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.writeTasks(5, 0)
	const command = "run tasks.jsonl --policy oracle --seed 0 --tasks add/[1-3] "
	u.run(0, command+"--out grown --attempts 2")
	first := u.allPass("grown", 6)
	u.run(0, command+"--out grown --attempts 5").says("9 of 15")
	u.env = append(u.env, "REPRISE_ATTEMPTS=5")
	u.run(0, command+"--out whole")
	grown, whole := u.allPass("grown", 15), u.allPass("whole", 15)
	seeds := map[int64]bool{}
	for key, row := range grown {
		if old, ok := first[key]; ok && !old.StartedAt.Equal(row.StartedAt) {
			t.Errorf("%v ran again", key)
		}
		if other := whole[key]; other.Seed != row.Seed || other.EpisodeID == row.EpisodeID || other.Snapshot != row.Snapshot {
			t.Errorf("%v:\n%+v\n%+v", key, row, other)
		}
		if sibling := grown[attempt{key.policy, "", key.task, 0}]; sibling.GroupID != row.GroupID || !strings.Contains(row.Worker, ":") {
			t.Errorf("%v: group %q, worker %q", key, row.GroupID, row.Worker)
		}
		seeds[row.Seed] = true
	}
	if len(seeds) != 15 {
		t.Errorf("%d distinct seeds", len(seeds))
	}
}
