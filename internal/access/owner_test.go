package access

import (
	"net"
	"os"
	"testing"
)

func TestASocketHasAnOwnerOnlyWhileAProcessHoldsIt(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	from, to := client.LocalAddr().(*net.TCPAddr).AddrPort(), listener.Addr().(*net.TCPAddr).AddrPort()
	if uid, err := socketOwner(from, to); err != nil || uid != os.Geteuid() {
		t.Errorf("an open socket is %d's: %v", uid, err)
	}
	if uid, err := socketOwner(to, to); err == nil {
		t.Errorf("a listener passes for a connection of %d's", uid)
	}
	_ = client.Close()
	if uid, err := socketOwner(from, to); err == nil {
		t.Errorf("a closed socket is %d's", uid)
	}
}
