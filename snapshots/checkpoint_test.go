package snapshots

import (
	"context"
	"os"
	"testing"
)

func TestCheckpointsAndTheirLayersOutlastCollection(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	base := got(s.Image(t.Context(), files{"a": "a"}.write(t, t.TempDir())))
	step := Step{Image: base, Argv: []string{"install"}}
	img := got(s.Extend(t.Context(), step, layerOf(files{"b": "b"})))
	save := func(_ context.Context, dir string) error { return os.WriteFile(dir+"/state", []byte("state"), 0o600) }
	mine := got(s.Checkpoint(t.Context(), "mine", "run-a", img, save))
	theirs := got(s.Checkpoint(t.Context(), "theirs", "run-b", base, save))
	got(s.Snapshot(t.Context(), "start", "start", save))
	check(t, s.Close())

	s = open(t, dir)
	if removed := labels(got(s.GC(0))); removed != "start" || got(s.CheckpointBytes("run-a")) == 0 {
		t.Errorf("collected %q", removed)
	}
	got(s.Remove("run-a"))
	if removed := labels(got(s.GC(0))); removed != "RUN install" || exists(mine.Dir) || !exists(theirs.Dir) {
		t.Errorf("after one run's checkpoints were removed, collected %q", removed)
	}
}
