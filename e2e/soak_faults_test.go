//go:build fleet

package e2e

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/reprise/reprise/internal/blob/blobtest"
)

// soakFaults runs the soak's three workers, and causes its faults. Each worker has a credentials file
// of its own. The first is never killed, so that a leak would show in it.
type soakFaults struct {
	*fleet
	bucket *blobtest.Server
	front  *blobtest.Front
	random *rand.Rand
	keys   [3]string
	// round has the kinds that are still to come before any comes again.
	round  []string
	counts map[string]int

	mu      sync.Mutex
	workers [3]*process
	// down says that Temporal or the store is away, and backAt when one of them last came back.
	down   bool
	backAt time.Time
}

func newSoakFaults(f *fleet, bucket *blobtest.Server) *soakFaults {
	s := &soakFaults{fleet: f, bucket: bucket, front: bucket.Front(0), random: rand.New(rand.NewPCG(*soakSeed, 0)), counts: map[string]int{}}
	for i := range s.workers {
		s.renew(i)
		s.startWorker(i)
	}
	return s
}

func (s *soakFaults) renew(worker int) {
	s.keys[worker] = fmt.Sprint("key", s.random.Int())
	s.write(fmt.Sprint("credentials", worker), blobtest.Credentials(s.keys[worker]))
}

func (s *soakFaults) startWorker(i int) {
	started := s.worker("--concurrency 8 --capacity-cpus 3", withKeyFile(s.front, s.path(fmt.Sprint("credentials", i)))...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workers[i] = started
}

// pause sleeps for a random number of seconds.
func (s *soakFaults) pause(least, most int) {
	time.Sleep(time.Duration(least+s.random.IntN(most-least+1)) * time.Second)
}

// next waits a while, causes one fault, and returns when it is over.
func (s *soakFaults) next() {
	s.pause(20, 50)
	if len(s.round) == 0 {
		s.round = []string{"worker", "worker", "Temporal", "store", "one key", "all keys"}
		s.random.Shuffle(len(s.round), func(i, j int) { s.round[i], s.round[j] = s.round[j], s.round[i] })
	}
	kind := s.round[0]
	s.round = s.round[1:]
	s.counts[kind]++
	s.Log(time.Now().Format(time.TimeOnly), "fault:", kind)
	switch kind {
	case "worker":
		i := 1 + s.random.IntN(2)
		s.workers[i].kill()
		s.pause(0, 5)
		s.startWorker(i)
	case "Temporal":
		s.outage(func() { s.server.kill() }, s.startServer)
	case "store":
		s.outage(s.bucket.Stop, s.bucket.Resume)
	case "one key":
		i := s.random.IntN(3)
		s.front.Expire(s.keys[i])
		s.pause(10, 40)
		s.renew(i)
	case "all keys":
		each := func(do func(int)) func() { return func() { do(0); do(1); do(2) } }
		s.outage(each(func(i int) { s.front.Expire(s.keys[i]) }), each(s.renew))
	}
}

// outage is a fault that no worker can get around.
func (s *soakFaults) outage(begin, end func()) {
	setDown := func(down bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.down, s.backAt = down, time.Now()
	}
	setDown(true)
	begin()
	s.pause(1, 8)
	end()
	setDown(false)
}
