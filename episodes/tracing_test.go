package episodes_test

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/testenv"
	"github.com/reprise/reprise/launch/backends"
)

// uv waits for its children in this way, and panics if one that is said to have exited cannot be collected.
const waitByPidfd = `
import os, select, subprocess, sys
for i in range(150):
    threaded = "import os, threading, time; threading.Thread(target=os._exit, args=(3,)).start(); time.sleep(60)"
    child = subprocess.Popen([sys.executable, "-SIc", threaded] if i % 15 == 0 else ["sh", "-c", "exit 3"])
    try:
        fd = os.pidfd_open(child.pid)
    except OSError:  # gVisor has none.
        assert child.wait() == 3
        continue
    while not select.select([fd], [], [], 0)[0]:
        pass
    assert child.poll() == 3, i
    os.close(fd)
`

func TestAVerifiersChildCanBeCollectedAsSoonAsItHasExited(t *testing.T) {
	l := newLab(t)
	l.play("pass done", l.task(taskFiles{"tests/wait.py": waitByPidfd, "tests/test.sh": rewardIf(`python3 /tests/wait.py`)}), "true")
}

func TestAVerifiersProcessOutlivesItsFirstThread(t *testing.T) {
	l := newLab(t)
	const execs = `import os, threading, time; threading.Thread(target=os.execlp, args=("cat", "cat", "/tests/want")).start(); time.sleep(60)`
	l.play("pass done", l.task(taskFiles{
		"tests/want": "42\n", "tests/exec.py": execs,
		"tests/test.sh": rewardIf(`{ sleep 600 & } >/dev/null; [ "$(python3 /tests/exec.py)" = 42 ]`),
	}), "true")
}

// The trees of images share files by hard links, so building one image changes the times of another's files.
func TestLinksThatTheHostMakesToAnImagesFilesAreNoViolation(t *testing.T) {
	t.Setenv("REPRISE_GUEST", testenv.Guest(t))
	cache := t.TempDir()
	r, err := backends.Open(t.Context(), backends.Config{Name: "container", Cache: cache})
	must(t, err)
	t.Cleanup(func() { must(t, r.Close()) })
	l := lab{t, episodes.NewEngine(r)}
	task := l.task(taskFiles{
		"task.toml":     setup(`ld=$(realpath /lib*/ld-linux*.so.? | head -1); cp $ld $ld.new; mv $ld.new $ld; touch -d @7 $ld $ld.mark`),
		"tests/test.sh": rewardIf(`for i in $(seq 50); do /bin/true; done; [ $(sh look.sh) = 7 ]`),
	})
	// Only a program of the policy's sees whether the loader was taken for changed, and put back.
	const look = `echo 'stat -L -c %Y /lib*/ld-linux*.so.? | head -1' >look.sh`
	l.play("pass done", task, look)
	var loaders []string
	must(t, filepath.WalkDir(cache, func(name string, _ fs.DirEntry, _ error) error {
		if stem, found := strings.CutSuffix(name, ".mark"); found {
			loaders = append(loaders, stem)
		}
		return nil
	}))
	if len(loaders) == 0 {
		t.Fatal("the image's loader is not in the cache")
	}
	ctx, stop := context.WithCancel(t.Context())
	var linking sync.WaitGroup
	linking.Go(func() {
		for link := loaders[0] + ".link"; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
			_, _ = os.Link(loaders[0], link), os.Remove(link)
		}
	})
	defer linking.Wait()
	defer stop()
	l.play("pass done", task, look)
}
