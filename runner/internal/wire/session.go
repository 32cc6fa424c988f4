package wire

import (
	"io"
	"time"

	"github.com/hashicorp/yamux"
)

// window is how much of a stream may be on its way, and so what the other side can make this one hold.
const window = 1 << 20

// Client starts the side of a session that sends requests.
func Client(conn io.ReadWriteCloser) (*yamux.Session, error) {
	if socket, ok := conn.(interface{ SetWriteBuffer(int) error }); ok {
		_ = socket.SetWriteBuffer(window) // With less, a download waits for the guest to be scheduled after every frame.
	}
	return yamux.Client(&frames{ReadWriteCloser: conn}, config())
}

// Server starts the side of a session that answers them.
func Server(conn io.ReadWriteCloser) (*yamux.Session, error) {
	return yamux.Server(&frames{ReadWriteCloser: conn}, config())
}

// config turns yamux's own deadlines off: a guest may be paused or starved for any length of time,
// and the host decides when it has waited enough.
func config() *yamux.Config {
	return &yamux.Config{
		AcceptBacklog:          128,
		KeepAliveInterval:      time.Hour,
		ConnectionWriteTimeout: 24 * time.Hour,
		MaxStreamWindowSize:    window,
		LogOutput:              io.Discard,
	}
}
