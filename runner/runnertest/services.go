package runnertest

import (
	"cmp"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reprise/reprise/datasets/compose"
	"github.com/reprise/reprise/runner"
)

// counter is a server that answers each connection with its host's name and how many it has had. It logs that too.
const counter = `
import itertools, socket, sys
server = socket.create_server((sys.argv[1], int(sys.argv[2])))
for n in itertools.count(1):
    with server.accept()[0] as conn, open("/var/served", "a") as log:
        print(n, file=log, flush=True)
        conn.sendall(f"{socket.gethostname()} {n}".encode())
`

// ask is a shell function that prints what a host's port answers.
const ask = `ask() { cat </dev/tcp/$1/$2; } 2>/dev/null; `

// taskFolder returns a folder with the given files.
func taskFolder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	}
	return dir
}

// taskEnvironment has no warm interpreter, and so runs its image's ENTRYPOINT.
func (s suite) taskEnvironment() runner.Environment {
	env := s.environment()
	env.Warm, env.Image, env.Limits.Memory, env.Limits.Processes = "", cmp.Or(s.Image, "host"), 2*env.Limits.Memory, 128
	return env
}

func (s suite) entrypoint(t *testing.T) {
	env := s.taskEnvironment()
	env.Dockerfile = taskFolder(t, map[string]string{
		"Dockerfile": "FROM base\nCOPY . /srv/\nEXPOSE 7000\nENTRYPOINT [\"/srv/start.sh\"]\nCMD [\"unused\"]\n", "counter.py": counter,
		"start.sh": "#!/bin/sh\necho \"$GREETING $*\" >/tmp/given\n(sleep 0.5; exec python3 /srv/counter.py 127.0.0.1 7000) &\nexec \"$@\"\n",
	})
	snapshot := s.prepare(t, env)
	equal(t, "HasServices", snapshot.HasServices(), true)
	s.restore(t, snapshot).says(ask+"cat /tmp/given; ask 127.0.0.1 7000", "hello sh -c sleep infinity\nsandbox 1")
}

// twoServices is a project in which "api" and "db" listen on one port, and only "api" shares a network with the policy.
func twoServices(t *testing.T) *compose.Project {
	front, back := netip.MustParsePrefix("172.30.0.3/24"), netip.MustParsePrefix("172.30.1.3/24")
	hosts := []compose.Host{{Address: "172.30.0.3", Names: []string{"api"}}, {Address: "172.30.1.2", Names: []string{"db"}}}
	code := compose.Mount{Kind: compose.Bind, Source: "counter.py", Target: "/srv/counter.py", ReadOnly: true}
	shared := compose.Mount{Kind: compose.Volume, Source: "shared", Target: "/shared"}
	listens := compose.Healthcheck{Test: []string{"CMD-SHELL", "grep -q ':1B58 00000000:0000 0A' /proc/net/tcp"}}
	return &compose.Project{
		Dir: taskFolder(t, map[string]string{"counter.py": counter}),
		Main: compose.Service{
			Name: compose.Main, Command: compose.KeepAlive, Hosts: hosts, Mounts: []compose.Mount{shared},
			Addresses: []netip.Prefix{netip.MustParsePrefix("172.30.0.2/24")},
		},
		Services: []compose.Service{{
			Name: "db", Hostname: "db", Mounts: []compose.Mount{code}, Health: listens,
			Command: []string{"python3", "/srv/counter.py", "0.0.0.0", "7000"}, Addresses: []netip.Prefix{netip.MustParsePrefix("172.30.1.2/24")},
		}, {
			Name: "api", Hostname: "api", Hosts: hosts, Mounts: []compose.Mount{shared, code}, Addresses: []netip.Prefix{front, back},
			Env: []string{"SECRET=api's"}, Ports: []int{7000, 7001}, DependsOn: map[string]compose.Condition{"db": compose.Healthy},
			Command: []string{"bash", "-c", ask + `ask db 7000 >/shared/from-db; echo "$SECRET" >/usr/secret
				python3 /srv/counter.py 127.0.0.1 7001 & exec python3 /srv/counter.py 0.0.0.0 7000`},
		}},
	}
}

func (s suite) compose(t *testing.T) {
	env := s.taskEnvironment()
	env.Compose = twoServices(t)
	snapshot := s.prepare(t, env)
	b := s.restore(t, snapshot)
	_, _, err := b.Changes(t.Context(), 0)
	must(t, err)

	b.says(ask+"cat /shared/from-db; echo; ask api 7000", "db 1\napi 1")
	b.refuses("ask 127.0.0.1 7000", "ask 127.0.0.1 7001", "ask api 7001", "ask db 7000", "cat /usr/secret", "cat /srv/counter.py",
		"ls /.services/api", "grep -qa 'counter[.]py' /proc/[0-9]*/cmdline", "printenv SECRET")
	b.says(`python3 -c 'import socket; socket.create_server(("", 7000)); print("free")'; echo mine >/shared/note`, "free")
	changes, _, err := b.Changes(t.Context(), 100)
	if must(t, err); len(changes) != 1 || changes[0].Path != "/shared/note" {
		t.Errorf("the changes are %v, want only the policy's", changes)
	}
	b.says("ln -s /.services/api/root/usr /tmp/link", "")
	if files, _ := b.Collect(t.Context(), "/tmp/link/secret", runner.Budget{Bytes: 1000, Files: 10}); len(files) > 0 {
		t.Error("a link of the policy's has made a service's file its artifact")
	}
	diff, err := b.Changed(t.Context(), "/", runner.Budget{Bytes: 1 << 20, Files: 100})
	if must(t, err); slices.ContainsFunc(diff, func(f runner.File) bool { return strings.Contains(f.Name, "secret") }) {
		t.Error("a service's file is in the policy's diff")
	}
	verifier, err := b.Verifier(t.Context())
	must(t, err)
	equal(t, "the verifier", run(t.Context(), t, verifier, ask+"ls /.services; ask api 7000"), "api 2")
	conn, err := b.DialHost(t.Context(), "api", 7000)
	must(t, err)
	answer, _ := io.ReadAll(conn)
	must(t, conn.Close())
	equal(t, "the host's connection", string(answer), "api 3")

	branch := s.restore(t, b.checkpoint())
	api, err := branch.Service(t.Context(), "api")
	must(t, err)
	kept := run(t.Context(), t, api, "cat /var/served /usr/secret /shared/note; touch /srv/counter.py 2>/dev/null || echo read-only")
	equal(t, "the service's files in a checkpoint", strings.Join(strings.Fields(kept), " "), "1 2 3 api's mine read-only")
	branch.says(ask+"ask api 7000", map[bool]string{true: "api 4", false: "api 1"}[snapshot.KeepsMemory()])
	branch.refuses("ls /.services/api")
}
