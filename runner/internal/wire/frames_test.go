package wire

import (
	"bytes"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"
)

type countedConn struct {
	net.Conn
	writes atomic.Int64
}

func (c *countedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

// A body may look like any header, and be of any size.
func TestASessionCarriesAnyBytesAndOpensAStreamInOneWrite(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		near, far := net.Pipe()
		counted := &countedConn{Conn: near}
		client, _ := Client(counted)
		server, _ := Server(far)
		defer func() { _, _ = client.Close(), server.Close() }()
		go func() {
			if stream, err := server.Accept(); err == nil {
				_, _ = io.Copy(stream, stream)
			}
		}()
		stream, err := client.Open()
		if err != nil {
			t.Fatal(err)
		}
		sizes := rapid.SampledFrom([]int{1, headerSize, headerSize, maxJoined, maxJoined + 1, 100_000})
		for i, size := range append([]int{headerSize}, rapid.SliceOfN(sizes, 1, 6).Draw(t, "sizes")...) {
			sent := bytes.Repeat(rapid.SliceOfN(rapid.ByteRange(0, 1), headerSize, headerSize).Draw(t, "bytes"), size)[:size]
			got := make([]byte, size)
			if _, err = stream.Write(sent); err == nil {
				_, err = io.ReadFull(stream, got)
			}
			if err != nil || !bytes.Equal(got, sent) {
				t.Fatalf("message %d came back changed, or with the error %v", i, err)
			}
			if n := counted.writes.Load(); i == 0 && n != 1 {
				t.Fatalf("the first message took %d writes", n)
			}
		}
		if _, err := client.Ping(); err != nil {
			t.Fatal(err)
		}
	})
}
