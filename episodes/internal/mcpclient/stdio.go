package mcpclient

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/reprise/reprise/runner"
)

const (
	// maxStderr is how much of the end of a server's standard error is kept.
	maxStderr = 2 << 10
	// stderrInterval is the pause between reads of it, so that a flood costs the host little.
	stderrInterval = 10 * time.Millisecond
)

// stdioConn is an mcp.Connection to a process in the sandbox. Unlike the SDK's, it passes over lines that
// are no messages: many servers print a banner, and a clone may begin to read in the middle of a line.
type stdioConn struct {
	process *runner.Process
	lines   *bufio.Reader
	// writing is held for the length of a message.
	writing sync.Mutex
	// stderr may be read once drained is closed.
	stderr  []byte
	drained chan struct{}
}

// openStdio takes over the process with that ID, or with 0 starts the server.
func openStdio(l *link, config *Config, id int) (*stdioConn, error) {
	var process *runner.Process
	var err error
	// Close ends it. With the link's context, what it said last would be lost.
	if ctx := context.WithoutCancel(l.life); id != 0 {
		process = config.Cell.Attach(ctx, id)
	} else {
		argv := append([]string{config.Server.Command}, config.Server.Args...)
		if process, err = config.Cell.Start(ctx, runner.Command{Argv: argv, Env: config.Env, Split: true}); err != nil {
			return nil, err
		}
	}
	c := &stdioConn{process: process, lines: bufio.NewReaderSize(bounded{process.Stdout, l}, 64<<10), drained: make(chan struct{})}
	go c.drain()
	return c, nil
}

func (c *stdioConn) drain() {
	defer close(c.drained)
	for buffer := make([]byte, 64<<10); ; time.Sleep(stderrInterval) {
		n, err := c.process.Stderr.Read(buffer)
		c.stderr = append(c.stderr, buffer[max(0, n-maxStderr):n]...)
		if c.stderr = c.stderr[max(0, len(c.stderr)-maxStderr):]; err != nil {
			return
		}
	}
}

// withStderr adds what a server that has been closed said last.
func (c *stdioConn) withStderr(err error) error {
	if said := strings.TrimSpace(strings.ToValidUTF8(string(c.stderr), "")); said != "" {
		return fmt.Errorf("%w; its standard error ends with:\n%s", err, said)
	}
	return err
}

func (c *stdioConn) Read(context.Context) (jsonrpc.Message, error) {
	for {
		line, err := c.lines.ReadBytes('\n')
		if err != nil {
			return nil, err
		}
		if start := bytes.Index(line, []byte(`{`)); start >= 0 {
			if message, err := jsonrpc.DecodeMessage(line[start:]); err == nil {
				return message, nil
			}
		}
	}
}

// Write returns when ctx ends, even if the server is not reading. The message is still sent whole.
func (c *stdioConn) Write(ctx context.Context, message jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	written := make(chan error, 1)
	go func() {
		c.writing.Lock()
		defer c.writing.Unlock()
		_, err := c.process.Stdin.Write(append(line, '\n'))
		written <- err
	}()
	select {
	case err := <-written:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *stdioConn) Close() error {
	if c.process.Signal(syscall.SIGKILL) == nil {
		select {
		case <-c.drained:
		case <-time.After(time.Second): // Some other process has the stream open.
		}
	}
	err := c.process.Close()
	<-c.drained
	return err
}

func (*stdioConn) SessionID() string { return "" }
