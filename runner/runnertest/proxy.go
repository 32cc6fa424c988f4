package runnertest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/reprise/reprise/runner"
)

// ownServer answers on port 8080 of every address with the request's target, and whether it saw the proxy's
// password. After an upgrade it echoes a line.
const ownServer = `
import socket, threading
def serve(conn):
    with conn, conn.makefile("rb") as lines:
        while head := b"".join(iter(lambda: lines.readline().strip(b"\r\n") + b"|", b"|")):
            if b"upgrade:" in head.lower():
                conn.sendall(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n\r\n")
                return conn.sendall(lines.readline())
            body = b"inside " + head.split()[1] + b" password" * (b"proxy-" in head.lower())
            conn.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
listener = socket.create_server(("0.0.0.0", 8080))
import os
if os.fork(): os._exit(0)
while True: threading.Thread(target=serve, args=(listener.accept()[0],)).start()
`

// proxyClient sends everything to the proxy, whatever no_proxy says. Its plain requests share a connection while they can.
const proxyClient = `
import base64, http.client, os, socket, urllib.parse
proxy = urllib.parse.urlsplit(os.environ["http_proxy"])
auth = {"Proxy-Authorization": "Basic " + base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()} if proxy.password else {}
def get(conn, url, headers):
    try:
        conn.request("GET", url, headers=headers)
        print(conn.getresponse().read().decode())
    except OSError:
        print("refused")
        conn.close()
shared = http.client.HTTPConnection(proxy.hostname, proxy.port)
for host in ["far.test", socket.gethostname(), "far.test", "0.0.0.0", "127.0.0.7", "App.Test", "claimed.test"]:
    get(shared, f"http://{host}:8080/a?b", auth)
get(shared, "http://app.test:8081/", auth)
tunnel = http.client.HTTPConnection(proxy.hostname, proxy.port)
tunnel.set_tunnel("app.test", 8080, auth)
get(tunnel, "/tunnel", {})
with socket.create_connection((proxy.hostname, proxy.port)) as conn, conn.makefile("r") as lines:
    headers = "".join(f"{name}: {value}\r\n" for name, value in auth.items())
    conn.sendall(f"GET http://app.test:8080/ HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n{headers}\r\n".encode())
    head = [lines.readline().strip() for _ in range(3)]
    conn.sendall(b"echo\n")
    print(head[1], lines.readline())
`

func (s suite) ownServers(t *testing.T) {
	b, verifier := s.startGraded(t)
	var served atomic.Int32
	network := &runner.Network{
		Serve: func(_ context.Context, conn net.Conn) {
			for requests := bufio.NewReader(conn); ; served.Add(1) {
				request, err := http.ReadRequest(requests)
				if err != nil {
					return
				}
				body := "outside " + request.URL.Hostname()
				_, _ = fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
			}
		},
		Claims: func(_ context.Context, target runner.LocalTarget) bool {
			return target.Listed && target.Host == "claimed.test"
		},
	}
	must(t, b.policy.Connect(t.Context(), network))
	must(t, verifier.Connect(t.Context(), network))
	python := func(source string) string { return "python3 -c '" + source + "'" }
	b.says(python(ownServer)+" >/dev/null 2>&1; echo '127.0.0.1 app.test claimed.test # far.test' >>/etc/hosts", "")
	want := strings.Join([]string{
		"outside far.test", "inside /a?b", "outside far.test", "inside /a?b", "inside /a?b", "inside /a?b", "outside claimed.test",
		"refused", "inside /tunnel", "Connection: Upgrade echo",
	}, "\n")
	b.says(python(proxyClient), want)
	equal(t, "what the verifier's requests reached", run(t.Context(), t, verifier, python(proxyClient)), want)
	// While the verifier runs, the policy's servers may still call each other.
	b.policy.Disconnect()
	b.says(python(`import urllib.request as u; print(u.urlopen("http://app.test:8080/later").read().decode())`), "inside /later")
	equal(t, "the requests that the host served", fmt.Sprint(served.Load()), "6")
}

// servicesThroughProxy has each side use a name that no_proxy lacks.
func (s suite) servicesThroughProxy(t *testing.T) {
	env := s.taskEnvironment()
	env.Compose = twoServices(t)
	b := s.restore(t, s.prepare(t, env))
	api, err := b.Service(t.Context(), "api")
	must(t, err)
	denying := &runner.Network{Serve: func(context.Context, net.Conn) {}}
	must(t, errors.Join(b.policy.Connect(t.Context(), denying), api.Connect(t.Context(), denying)))
	const tunnel = `tunnel() { (exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; printf 'CONNECT %s HTTP/1.1\r\n\r\n' $1 >&3; tail -n1 <&3); }; `
	b.says(tunnel+"echo 172.30.0.3 alias >>/etc/hosts; tunnel alias:7000", "api 1")
	equal(t, "the service's own server", run(t.Context(), t, api, tunnel+"echo 127.0.0.1 own >>/etc/hosts; tunnel own:7001"), "api 1")
}
