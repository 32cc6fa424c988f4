package runnertest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/runner"
)

// counting has a service that holds a count, and a random name for itself, only in its memory.
func (s suite) counting() runner.Environment {
	env := s.environment()
	env.Setup = []string{"echo made > /state"}
	env.Start = []string{`mkfifo /tmp/ask /tmp/tell 2>/dev/null
		(name=$RANDOM$RANDOM count=0; while read -r _ </tmp/ask; do echo $((++count)) $name >/tmp/tell; done) &`}
	return env
}

const askCounter = `echo >/tmp/ask; read -r count name </tmp/tell; `

func (s suite) sameStart(t *testing.T) {
	snapshot := s.prepare(t, s.counting())
	names, randoms := map[string]bool{}, map[string]bool{}
	const episodes = 20
	for range episodes {
		b := s.restore(t, snapshot)
		before := time.Now().Unix()
		output := b.step(askCounter + `echo $count $(</state) $name $(od -An -N12 -tx4 /dev/urandom); printf '%(%s)T' -1; echo more >>/state`).Stdout.Text()
		fields := strings.Fields(output)
		if len(fields) != 7 || fields[0] != "1" || fields[1] != "made" {
			t.Fatalf("an episode began with %q", output)
		}
		names[fields[2]], randoms[strings.Join(fields[3:6], "")] = true, true
		// The clock is set as the first request is sent, and so lags by that request's latency.
		if clock, _ := strconv.ParseInt(fields[6], 10, 64); clock < before-int64(s.scale(2*time.Second).Seconds()) || clock > time.Now().Unix()+1 {
			t.Errorf("the guest's clock says %d at %d", clock, before)
		}
		must(t, b.Close())
	}
	equal(t, "distinct random numbers", len(randoms), episodes)
	equal(t, "the service is the very same process", len(names) == 1, snapshot.KeepsMemory())
	equal(t, "the snapshot's identity", s.prepare(t, s.counting()).ID, snapshot.ID)
}

func (s suite) clonesApart(t *testing.T) {
	snapshot := s.prepare(t, s.counting())
	a, b := s.restore(t, snapshot), s.restore(t, snapshot)
	a.says(askCounter+askCounter+`echo a >/state; echo a >/usr/bin/mine; echo a >/dev/shm/mine; echo $count`, "2")
	b.says(askCounter+`echo $count $(</state); echo b >/state; ls /usr/bin/mine /dev/shm/mine 2>/dev/null`, "1 made")
	a.says(`cat /state`, "a")
}

func (s suite) checkpoint(t *testing.T) {
	snapshot := s.prepare(t, s.counting())
	parent := s.restore(t, snapshot)
	parent.says(askCounter+`echo parent >/state; rm /usr/bin/tac; rm -r /var/tmp; mkdir /var/tmp; cd /tmp; export said="it's"; kept=yes`, "")
	parent.says(`mkdir /dev/shm/d; echo shared >/dev/shm/d/f; pushd -n /usr >/dev/null; pushd -n '/a b' >/dev/null; unset OLDPWD`, "")
	equal(t, "the last step's exit code", parent.step("(exit 7)").ExitCode, 7)
	name := fmt.Sprint("test ", time.Now().UnixNano())
	if _, err := snapshot.Kept(t.Context(), name); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a checkpoint that was never taken: %v", err)
	}
	if unsaved, err := parent.Unsaved(t.Context()); err != nil || (unsaved == "") != snapshot.KeepsMemory() {
		t.Errorf("beside a service, a checkpoint would lack %q: %v", unsaved, err)
	}
	taken, err := parent.Keep(t.Context(), name, name)
	must(t, err)
	parent.says(askCounter+`echo $count $kept; echo later >/state`, "2 yes")
	found, err := snapshot.Kept(t.Context(), name)
	must(t, err)
	equal(t, "the checkpoint's identity", found.ID, taken.ID)
	want := "7\n1 parent yes"
	if snapshot.KeepsMemory() {
		want = "7\n2 parent yes"
	}
	for range 2 {
		child := s.restore(t, found)
		child.says("echo $?; "+askCounter+`echo $count $(</state) $kept; ls /usr/bin/tac 2>/dev/null; echo child >/state`, want)
		child.says(`echo $PWD $said`, "/tmp it's")
		child.says(`echo $(</dev/shm/d/f) "${#DIRSTACK[@]} ${DIRSTACK[*]}" ${OLDPWD-unset}`, "shared 3 /tmp /a b /usr unset")
		must(t, child.Close())
	}
	must(t, found.Discard())
	parent.says(`cat /state`, "later")
}

func (s suite) dockerfile(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "note"), []byte("copied\n"), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(`FROM replaced
ENV WHO=world
WORKDIR /app
COPY note old/note
RUN cp old/note . && rm -r old /usr/bin/tac && mkdir old && echo "$WHO" >old/new && ln -s note link
`), 0o644))
	env := s.environment()
	if env.Dockerfile, env.Warm = dir, ""; env.Image == "" {
		env.Image = "host"
	}
	s.restore(t, s.prepare(t, env)).says(`echo $PWD $(cat link old/*); ls /usr/bin/tac 2>/dev/null`, "/app copied world")

	env.Setup = []string{"echo because >&2; exit 3"}
	if _, err := s.Runner.Prepare(t.Context(), env); err == nil || !strings.Contains(err.Error(), "exit code 3: because") {
		t.Errorf("a failing set-up gave %v", err)
	}
}

func (s suite) changes(t *testing.T) {
	b := s.restore(t, s.prepare(t, s.counting()))
	b.says(`echo >/tmp/old; echo >/tmp/same`, "")
	_, _, err := b.Changes(t.Context(), 0)
	must(t, err)
	b.says(`echo more >>/state; : >>/etc/passwd; rm /usr/bin/tac /tmp/old; mkdir /made; echo >/made/new`, "")
	changes, more, err := b.Changes(t.Context(), 4)
	must(t, err)
	equal(t, "changes", fmt.Sprint(changes, more), "[{/made created} {/made/new created} {/state changed} {/tmp/old deleted}] 1")
}
