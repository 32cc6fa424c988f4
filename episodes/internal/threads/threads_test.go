package threads_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/episodes/internal/models"
	"github.com/reprise/reprise/episodes/internal/threads"
	"github.com/reprise/reprise/episodes/policy"
)

// conversation is one of an agent's, as the agent holds it.
type conversation struct {
	tracker  *threads.Tracker
	turns    *int
	messages []models.Message
	tools    []models.Tool
}

func begin(tools ...string) *conversation {
	return (&conversation{tracker: new(threads.Tracker), turns: new(int)}).another(tools...)
}

func (c *conversation) another(tools ...string) *conversation {
	next := &conversation{tracker: c.tracker, turns: c.turns, messages: []models.Message{{Role: "user", Content: "Begin."}}}
	for _, name := range tools {
		next.tools = append(next.tools, models.Tool{Name: name})
	}
	return next
}

// ask has the model reply, with a call or without. The agent keeps the reply in its own spelling.
func (c *conversation) ask(calls bool) (thread string, place threads.Place, sent []models.Message) {
	request := models.Request{Messages: slices.Clone(c.messages), Tools: c.tools}
	place = c.tracker.Place(&request)
	id := fmt.Sprint(*c.turns)
	turn := policy.Turn{Thread: c.tracker.Name(place), Message: "reply " + id + "\n", Reasoning: "why " + id}
	kept, next := models.Message{Role: "assistant", Content: "reply " + id}, models.Message{Role: "user", Content: "More."}
	if calls {
		turn.Calls, kept.Calls = []policy.Call{{ID: id, Tool: "bash", Arguments: "{ }"}}, []models.Call{{ID: id, Name: "bash", Arguments: "{}"}}
		next = models.Message{Role: "tool", CallID: id}
	}
	c.tracker.Add(*c.turns, turn, place)
	c.messages, *c.turns = append(c.messages, kept, next), *c.turns+1
	return turn.Thread, place, request.Messages
}

func TestInterleavedConversationsKeepTheirThreadsAndTheModelsSpelling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		main := begin("bash", "delegate")
		all, names := []*conversation{main, main.another("bash"), main.another("bash"), main.another()}, map[*conversation]string{main: threads.Main}
		main.ask(true)
		for _, c := range rapid.SliceOfN(rapid.SampledFrom(all), 1, 30).Draw(t, "order") {
			thread, place, sent := c.ask(len(c.tools) > 0 && rapid.Bool().Draw(t, "calls"))
			for other, name := range names {
				if (other == c) != (name == thread) {
					t.Fatalf("a turn is in the thread %q, among %v", thread, names)
				}
			}
			if names[c] = thread; len(sent) > 1 && place.Unseen != len(sent)-1 {
				t.Fatalf("%d of %d messages were seen", place.Unseen, len(sent))
			}
			for _, m := range sent {
				if m.Role == "assistant" && (m.Reasoning == "" || len(m.Calls) > 0 && m.Calls[0].Arguments != "{ }") {
					t.Fatalf("the model is sent %+v", m)
				}
			}
		}
	})
}

func TestTheMainThreadGoesOnAfterItsPastIsRewritten(t *testing.T) {
	for name, rewrite := range map[string]func(*conversation) *conversation{
		"an output is shortened": func(c *conversation) *conversation {
			c.messages[2].Content = "[left out]"
			return c
		},
		"the last reply is dropped": func(c *conversation) *conversation {
			c.messages = c.messages[:3]
			return c
		},
		"it is summarised in the thread": func(c *conversation) *conversation {
			c.ask(false)
			return c.another("bash")
		},
		"the summary is asked for without tools": func(c *conversation) *conversation {
			c.tools = nil
			c.ask(false)
			return c.another("bash")
		},
		"it is summarised beside it": func(c *conversation) *conversation {
			c.another().ask(false)
			return c.another("bash")
		},
		"the summary is kept as a reply": func(c *conversation) *conversation {
			summary := c.another()
			summary.ask(false)
			summary.tools = c.tools
			return summary
		},
	} {
		c := begin("bash")
		c.ask(true)
		c.ask(true)
		if thread, place, _ := rewrite(c).ask(true); thread != threads.Main || place.Unseen != 0 {
			t.Errorf("%s: got the thread %q and %+v", name, thread, place)
		}
	}
}
