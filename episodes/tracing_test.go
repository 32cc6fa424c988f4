package episodes_test

import "testing"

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
