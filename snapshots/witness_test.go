package snapshots

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestAWitnessBreaksAtTheFirstFileThatADeletionTakes(t *testing.T) {
	content := files{}
	for i := range 27 {
		content[fmt.Sprintf("%d/%d/%d", i/9, i/3%3, i%3)] = "text"
	}
	s := open(t, t.TempDir())
	img := got(s.Image(t.Context(), content.write(t, t.TempDir())))
	tree := got(s.Tree(t.Context(), img))
	if !tree.Witness.Intact() {
		t.Fatal("the Witness is broken from the start")
	}
	first := tree.Top
	for range 3 {
		dir := got(os.Open(first))
		first = filepath.Join(first, got(dir.Readdirnames(0))[0])
		got(0, dir.Close())
	}
	got(0, os.Remove(first))
	again := got(s.Tree(t.Context(), img))
	expect(t, again.Top, content)
	if tree.Witness.Intact() || !again.Witness.Intact() {
		t.Errorf("the old Witness is intact: %v; the new one: %v", tree.Witness.Intact(), again.Witness.Intact())
	}
}
