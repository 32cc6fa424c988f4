// Package threads follows an installed agent's conversations from its requests alone. An agent sends a whole
// conversation each time, with the model's earlier replies in its own spelling, and may hold several at once.
package threads

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes/internal/models"
	"github.com/reprise/reprise/episodes/policy"
)

// Main is the name of the thread in which the agent works on its task.
const Main = ""

// Tracker holds the turns that one run of an agent has been given. The zero value has none.
type Tracker struct {
	given []given
	// byCall finds a turn in given by the id of any of its calls, and latest by the name of its thread.
	byCall, latest map[string]int
	// mainTools is the digest of the last tools that Main had, or zero if those are not known.
	mainTools uint64
}

type given struct {
	turn   policy.Turn
	number int
	// tools and conversation are digests of the request that it answered, or zero if that is not known.
	tools, conversation uint64
}

// Place is where a request stands among the turns.
type Place struct {
	// Parent is the number of the last turn in the conversation, or -1 if it has none.
	Parent int
	// Thread is the one that the request continues, unless it begins a New one.
	Thread string
	New    bool
	// Unseen is the index of the first message after the Parent. It is 0 if what comes before is not simply the
	// thread so far, as when the agent has shortened it.
	Unseen int
	// NewTools says that the request's tools are not those that its thread last had.
	NewTools bool

	tools, conversation uint64
	hasTools            bool
}

// Place puts the replies in a request's conversation back as the model wrote them, and says where it stands.
func (t *Tracker) Place(request *models.Request) Place {
	place := Place{Parent: -1, tools: toolsDigest(request.Tools), hasTools: len(request.Tools) > 0}
	parent, at := -1, 0
	var conversation maphash.Hash
	var beforeParent uint64
	conversation.SetSeed(seed)
	for i := range request.Messages {
		m := &request.Messages[i]
		if found := t.find(m, parent); found >= 0 {
			restore(m, &t.given[found].turn)
			parent, at, beforeParent = found, i, conversation.Sum64()
		}
		write(&conversation, m)
	}
	place.conversation = conversation.Sum64()
	place.Thread, place.New = t.threadOf(&place, parent)
	latest, continues := t.latest[place.Thread]
	continues = continues && !place.New
	place.NewTools = !continues || t.given[latest].tools != place.tools
	if parent >= 0 {
		g := &t.given[parent]
		place.Parent = g.number
		if continues && latest == parent && (g.conversation == 0 || g.conversation == beforeParent) {
			place.Unseen = at + 1
		}
	}
	return place
}

// threadOf gives Main the first request that has tools. A request that has Main's tools and is not from its
// conversation is a sub-agent's, unless it follows a summary of Main.
func (t *Tracker) threadOf(place *Place, parent int) (name string, isNew bool) {
	latest, hasMain := t.latest[Main]
	likeMain := hasMain && place.hasTools && (t.mainTools == place.tools || t.mainTools == 0)
	switch {
	case parent >= 0 && likeMain && t.given[parent].tools == noTools:
		return Main, false
	case parent >= 0:
		return t.given[parent].turn.Thread, false
	case !hasMain && place.hasTools:
		return Main, false
	}
	last := len(t.given) - 1
	summarised := likeMain && (len(t.given[latest].turn.Calls) == 0 || last > latest && t.given[last].tools == noTools)
	return Main, !summarised
}

// find returns the index of the turn that a message stands for, or -1. One without calls goes by its text,
// and is the first such after the turn before it.
func (t *Tracker) find(m *models.Message, before int) int {
	if m.Role != "assistant" {
		return -1
	}
	if len(m.Calls) > 0 {
		if i, found := t.byCall[m.Calls[0].ID]; found {
			return i
		}
		return -1
	}
	for i := before + 1; i < len(t.given); i++ {
		turn := &t.given[i].turn
		if len(turn.Calls) == 0 && strings.TrimSpace(turn.Message) == strings.TrimSpace(m.Content) &&
			(before < 0 || turn.Thread == t.given[before].turn.Thread || turn.Thread == Main) {
			return i
		}
	}
	return -1
}

// restore leaves a message as it is if the agent has added or dropped a call.
func restore(m *models.Message, turn *policy.Turn) {
	if !slices.EqualFunc(m.Calls, turn.Calls, func(sent models.Call, made policy.Call) bool { return sent.ID == made.ID }) {
		return
	}
	reply := turn.Reply()
	m.Content, m.Reasoning, m.Native, m.Calls = reply.Content, reply.Reasoning, reply.Native, reply.Calls
}

// Name returns the thread of the turn that answers a request.
func (t *Tracker) Name(place Place) string {
	if !place.New {
		return place.Thread
	}
	kind := "side"
	if place.hasTools {
		kind = "sub-agent"
	}
	for n := 1; ; n++ {
		if name := fmt.Sprint(kind, "-", n); !t.Has(name) {
			return name
		}
	}
}

// Has reports whether a thread has been given a turn.
func (t *Tracker) Has(thread string) bool {
	_, has := t.latest[thread]
	return has
}

// Add notes that the agent has been given a turn, for the request at place. That is zero if it is not known.
func (t *Tracker) Add(number int, turn policy.Turn, place Place) {
	if t.latest == nil {
		t.byCall, t.latest = map[string]int{}, map[string]int{}
	}
	t.latest[turn.Thread] = len(t.given)
	if turn.Thread == Main && place.hasTools {
		t.mainTools = place.tools
	}
	for _, call := range turn.Calls {
		t.byCall[call.ID] = len(t.given)
	}
	t.given = append(t.given, given{turn, number, place.tools, place.conversation})
}

// Given reports whether the agent has been given the turn with that number.
func (t *Tracker) Given(number int) bool {
	return slices.ContainsFunc(t.given, func(g given) bool { return g.number == number })
}

var (
	seed    = maphash.MakeSeed()
	noTools = toolsDigest(nil)
)

func toolsDigest(tools []models.Tool) uint64 {
	var names strings.Builder
	for _, tool := range tools {
		names.WriteString(tool.Name + "\x00")
	}
	return maphash.String(seed, names.String())
}

func write(hash *maphash.Hash, m *models.Message) {
	_, _ = hash.WriteString(m.Role + "\x00") // It never fails.
	_, _ = hash.WriteString(m.Content)
}
