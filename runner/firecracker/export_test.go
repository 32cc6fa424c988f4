package firecracker

import (
	"net/http"

	"github.com/go-openapi/runtime/client"

	"github.com/reprise/reprise/runner"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r(request) }

// WatchPauses has a machine call pausing before each pause, and resuming before each pause's end.
func WatchPauses(watched runner.Machine, pausing, resuming func()) {
	a, paused := watched.(*machine).api, false
	a.transport = client.New("localhost", "/", []string{"http"}) // The one before has fixed its transport.
	a.SetTransport(a.transport)
	a.transport.Transport = roundTripper(func(request *http.Request) (*http.Response, error) {
		if request.URL.Path == "/vm" {
			if paused = !paused; paused {
				pausing()
			} else {
				resuming()
			}
		}
		return a.connections.RoundTrip(request)
	})
}

// DistrustHoles has a machine freeze as it does on a file system whose holes are not exact.
func DistrustHoles(distrusted runner.Machine, distrust bool) {
	distrusted.(*machine).holesAreExact = func() bool { return !distrust }
}
