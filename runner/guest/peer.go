package guest

import (
	"fmt"
	"net"
	"os"
	"strings"
)

// peerSocket returns the other end of a loopback connection, as a link in /proc/PID/fd names it, or "".
func peerSocket(conn net.Conn) string {
	from, to := fmt.Sprintf(":%04X", conn.RemoteAddr().(*net.TCPAddr).Port), fmt.Sprintf(":%04X", conn.LocalAddr().(*net.TCPAddr).Port)
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); len(f) > 9 && strings.HasSuffix(f[1], from) && strings.HasSuffix(f[2], to) && f[9] != "0" {
				return "socket:[" + f[9] + "]"
			}
		}
	}
	return ""
}

// peerProcess returns a process that has the other end of a loopback connection, or -1.
func peerProcess(conn net.Conn) int {
	socket := peerSocket(conn)
	for pid := range listPIDs() {
		if pid != os.Getpid() && holdsSocket(pid, socket) {
			return pid
		}
	}
	return -1
}

func holdsSocket(pid int, socket string) bool {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if target, err := os.Readlink(dir + entry.Name()); err == nil && target == socket {
			return true
		}
	}
	return false
}
