package runnertest

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/reprise/reprise/runner"
)

// nest goes down through count folders of a name, making those that are missing, and then runs the
// Python statement.
func nest(name string, count int, statement string) string {
	return fmt.Sprintf(`python3 -c '
import os
for _ in range(%d):
    os.path.isdir(%[2]q) or os.mkdir(%[2]q)
    os.chdir(%[2]q)
%s'`, count, name, statement)
}

func (s suite) deepFolders(t *testing.T) {
	trees := map[string]int{"d": 2100, strings.Repeat("w", 250): 200}
	if s.Slow || s.Heavy {
		trees = map[string]int{"d": 200, strings.Repeat("w", 250): 30}
	}
	b, paths := s.start(t), 1
	b.says(`touch plain`, "")
	_, _, err := b.Changes(t.Context(), 0)
	must(t, err)
	b.says(`echo mine >.wh.plain`, "") // In a layer, this name would stand for a deletion.
	for name, count := range trees {
		b.says(nest(name, count, `open("file", "w").write("deep"); os.symlink("file", "link")`), "")
		paths += count + 2
	}
	changes, more, err := b.Changes(t.Context(), 10)
	must(t, err)
	equal(t, "changed paths", len(changes)+more, paths)

	copied := s.start(t)
	must(t, copied.policy.CopyFrom(t.Context(), b.policy, "/workspace"))
	for _, other := range []box{copied, s.restore(t, b.checkpoint())} {
		other.says(`cat plain .wh.plain`, "mine")
		for name, count := range trees {
			other.says(nest(name, count, `print(open("link").read())`), "deep")
		}
	}
}

func (s suite) unpackable(t *testing.T) {
	b := s.start(t)
	b.says(nest(strings.Repeat("w", 250), 300, ""), "")
	if err := b.policy.Get(t.Context(), "/workspace", io.Discard); !errors.Is(err, runner.ErrUnpackable) || errors.As(err, new(runner.BrokenError)) {
		t.Errorf("packing a path of 75,000 bytes: %v", err)
	}
	_, _, err := b.Changes(t.Context(), 10)
	must(t, err)
	b.says(`echo sound`, "sound")
}

// brokenCheckpoints is about what only a checkpoint without memory has to do again.
func (s suite) brokenCheckpoints(t *testing.T) {
	env := s.environment()
	env.Setup, env.Start = []string{"echo true >/service; echo true >/probe"}, []string{"sh /service"}
	env.Ready = &runner.Probe{Command: "sh /probe", Interval: 10 * time.Millisecond, Timeout: s.scale(2 * time.Second)}
	snapshot := s.prepare(t, env)
	if snapshot.KeepsMemory() {
		t.Skip("this backend's checkpoints hold the running services")
	}
	for _, name := range []string{"/service", "/probe"} { // The services start all the same, and the file is the policy's.
		b := s.restore(t, snapshot)
		b.says("echo false >"+name, "")
		s.restore(t, b.checkpoint()).says("cat "+name, "false")
	}
	b := s.restore(t, snapshot)
	b.says(`truncate -s 20M a b`, "") // Without their holes, they do not fit the disk.
	if _, err := b.checkpoint().Restore(t.Context()); !errors.Is(err, runner.ErrUnpackable) {
		t.Errorf("got %v", err)
	}
}

func (s suite) copying(t *testing.T) {
	from, to := s.start(t), s.start(t)
	for _, b := range []box{from, to} {
		b.says(`mkdir deleted; for f in same changed deleted/file; do echo task >$f; done`, "")
	}
	from.says(`rm -r deleted; echo mine | tee changed >new`, "")
	must(t, to.policy.CopyFrom(t.Context(), from.policy, "/workspace"))
	to.says(`echo * $(grep -r . | sort)`, "changed new same changed:mine new:mine same:task")
}
