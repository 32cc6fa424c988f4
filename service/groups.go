package service

import (
	"sync"
	"time"
)

// groupMemory is how long after its latest episode has opened a client's group is forgotten.
const groupMemory = time.Hour

// clientGroups numbers the attempts in the groups that clients name.
type clientGroups struct {
	mu     sync.Mutex
	groups map[string]*clientGroup
}

type clientGroup struct {
	attempts int
	expiry   *time.Timer
}

// nextAttempt returns 0 for a group's first episode, and then 1, 2 and so on.
func (all *clientGroups) nextAttempt(id string) int {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.groups == nil {
		all.groups = map[string]*clientGroup{}
	}
	group := all.groups[id]
	if group == nil {
		group = &clientGroup{expiry: time.AfterFunc(groupMemory, func() {
			all.mu.Lock()
			defer all.mu.Unlock()
			delete(all.groups, id)
		})}
		all.groups[id] = group
	}
	group.expiry.Reset(groupMemory)
	group.attempts++
	return group.attempts - 1
}
