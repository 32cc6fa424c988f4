package episodes

import (
	"fmt"
	"net"
	"sync"

	"github.com/reprise/reprise/runner/egress"
)

// trouble collects the denials and outages of one network, for as long as the task's own scripts use it.
// Its zero value is ready, and it is safe for concurrent use.
type trouble struct {
	mu     sync.Mutex
	denied map[string]bool
	// failed has the reason for each target whose latest attempt came to nothing beyond the proxy.
	failed map[string]string
}

func (t *trouble) note(a egress.Attempt) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.denied == nil {
		t.denied, t.failed = map[string]bool{}, map[string]string{}
	}
	switch {
	case a.Outage != egress.NoOutage:
		keep(t.failed, a.Target, a.Detail)
	case !a.Allowed && a.Target != "" && len(t.denied) < maxDenials:
		t.denied[a.Target] = true
	case a.Allowed && a.Done:
		delete(t.failed, a.Target)
	}
}

// take is for runner.Network's Trouble.
func (t *trouble) take() (denied []string, outage error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if failed := sortedKeys(t.failed); len(failed) > 0 {
		outage = outageError{failed[0], t.failed[failed[0]]}
	}
	denied, t.denied, t.failed = sortedKeys(t.denied), nil, nil
	return denied, outage
}

// outageError says that a target, HOST:PORT, did not answer one of the task's own scripts.
type outageError struct{ target, why string }

func (e outageError) Error() string {
	return fmt.Sprintf("a download failed outside the sandbox (%s: %s); try again, or record it once with --downloads", e.target, e.why)
}

func (e outageError) host() string {
	host, _, _ := net.SplitHostPort(e.target) // The proxy has made it.
	return host
}
