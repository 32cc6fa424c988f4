package egress

import (
	"net"
	"os"
	"sync"
	"time"
)

// stream makes a guest's connection behave like a socket. A multiplexed one does not: its Close only
// ends our half, and its time-outs are not marked as passing, which would break TLS for good.
type stream struct {
	net.Conn

	mu     sync.Mutex
	closed bool
}

func (s *stream) Read(p []byte) (int, error) {
	if err := s.whileOpen(func() error { return nil }); err != nil {
		return 0, err
	}
	n, err := s.Conn.Read(p)
	if os.IsTimeout(err) {
		err = os.ErrDeadlineExceeded
	}
	return n, err
}

// Close also wakes reads and writes, without the guest's help.
func (s *stream) Close() error {
	err := s.whileOpen(func() error {
		s.closed = true
		_ = s.Conn.SetDeadline(time.Now())
		return nil
	})
	if err != nil {
		return err
	}
	return s.Conn.Close()
}

func (s *stream) SetDeadline(t time.Time) error {
	return s.whileOpen(func() error { return s.Conn.SetDeadline(t) })
}

func (s *stream) SetReadDeadline(t time.Time) error {
	return s.whileOpen(func() error { return s.Conn.SetReadDeadline(t) })
}

func (s *stream) SetWriteDeadline(t time.Time) error {
	return s.whileOpen(func() error { return s.Conn.SetWriteDeadline(t) })
}

func (s *stream) whileOpen(do func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	return do()
}
