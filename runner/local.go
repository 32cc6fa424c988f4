package runner

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/reprise/reprise/runner/internal/wire"
)

// LocalTarget is a host that leads to one of the sandbox's own addresses.
type LocalTarget struct {
	Host string
	// Port is 0 for any.
	Port uint16
	// Listed says that only /etc/hosts makes it do so, which the policy can write.
	Listed bool
}

func (n *Network) claims(ctx context.Context, target LocalTarget) bool {
	return n.Claims != nil && n.Claims(ctx, target)
}

// directHosts returns the value of no_proxy: the sandbox's own names, unless they may also mean the host.
func (n *Network) directHosts(ctx context.Context) string {
	return strings.Join(slices.DeleteFunc([]string{"localhost", "127.0.0.1", "::1", "0.0.0.0", "sandbox"}, func(host string) bool {
		return n.claims(ctx, LocalTarget{Host: host})
	}), ",")
}

// serve answers a stream that holds a wire.Question, and hands any other to Serve.
func (n *Network) serve(ctx context.Context, conn net.Conn) {
	stop := context.AfterFunc(ctx, func() { _ = dialed{conn}.Close() })
	source := bufio.NewReader(conn)
	first, err := source.Peek(1)
	if err == nil && wire.Question(first[0]) != wire.AskOwnName && wire.Question(first[0]) != wire.AskListedName {
		if stop() {
			n.Serve(ctx, replayed{conn, source})
		}
		return
	}
	defer stop()
	var question wire.Question
	var target LocalTarget
	if _, err := fmt.Fscanf(io.LimitReader(source, 300), "%c %s %d", &question, &target.Host, &target.Port); err == nil {
		target.Listed = question == wire.AskListedName
		answer := wire.StayInside
		if n.claims(ctx, target) {
			answer = wire.GoOutside
		}
		_, _ = conn.Write([]byte{answer})
	}
}
