package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/benchmarks/internal/bench"
	"github.com/reprise/reprise/episodes/agents"
)

// An agent outside a sandbox runs on the host's own files, with no overlay, filter or limit. It still gets
// namespaces, so that it cannot call home, finds its files where it expects them, and leaves no process behind.

const (
	// timerRole is the first argument by which this program times an agent from inside those namespaces.
	timerRole   = "time-agent"
	timerPort   = "127.0.0.1:8000"
	unpackedDir = "agent"
)

// enterRoot makes $1 a root like the host's, in which /.agent is $2, and runs the rest there.
const enterRoot = `root=$1 agent=$2; shift 2
for entry in /*; do
	if [ -L "$entry" ]; then cp -P "$entry" "$root"; elif [ -d "$entry" ]; then mkdir "$root$entry"; mount --rbind "$entry" "$root$entry"; fi
done
mkdir "$root/.agent"; mount --bind "$agent" "$root/.agent"; mount -t tmpfs none "$root/.agent/home"; mount -t proc none "$root/proc"
exec chroot "$root" "$@"`

// unsandboxed unpacks an agent, and returns a function that gives the seconds to its first request.
func (b *peers) unsandboxed(ctx context.Context, agent *agents.Agent) func() float64 {
	dir := filepath.Join(b.dir, unpackedDir)
	bench.Check(os.MkdirAll(dir+"/files", 0o755))
	bench.Check(os.Mkdir(dir+"/home", 0o755))
	timed(exec.CommandContext(ctx, "tar", "-C", dir+"/files", "-xf", agent.Archive), 0)
	launch := bench.Must(json.Marshal(bench.Must(agent.Launch(agents.Brief{Prompt: "Follow the script.", Model: "scripted", URL: "http://" + timerPort}))))
	return func() float64 {
		timer := exec.CommandContext(ctx, "unshare", "-rnmpf", "sh", "-ec", enterRoot, "sh", b.folder(), dir,
			bench.Must(os.Executable()), timerRole, b.folder(), string(launch))
		return bench.Must(strconv.ParseFloat(timed(timer, 0).lastLine, 64))
	}
}

// timeAgent prints the seconds from an agent's start, in the folder dir, to its first POST.
func timeAgent(dir, encoded string) {
	var launch agents.Launch
	bench.Check(json.Unmarshal([]byte(encoded), &launch))
	for name, content := range launch.Files {
		bench.WriteFile(agents.HomeDir, name, string(content))
	}
	loopback := bench.Must(unix.NewIfreq("lo"))
	loopback.SetUint16(unix.IFF_UP)
	bench.Check(unix.IoctlIfreq(bench.Must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)), unix.SIOCSIFFLAGS, loopback))
	listener := bench.Must(net.Listen("tcp", timerPort))
	cmd := exec.Command(launch.Argv[0], launch.Argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdin = dir, append(launch.Env, "HOME="+dir, "PATH=/usr/local/bin:/usr/bin:/bin"), strings.NewReader(string(launch.Stdin))
	began := time.Now()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				fmt.Println(time.Since(began).Seconds())
				os.Exit(0)
			}
		}))
	}()
	output, err := cmd.CombinedOutput()
	bench.Failf("the agent ended before its first request (%v): %s", err, output)
}
