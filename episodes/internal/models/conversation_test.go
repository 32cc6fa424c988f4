package models

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/episodes/modeltest"
)

func drawConversation(t *rapid.T) (messages []Message) {
	id := rapid.SampledFrom([]string{"", "a", "b", "c.1", "c_1", strings.Repeat("d", 70)})
	for i := range rapid.IntRange(0, 8).Draw(t, "length") {
		m := Message{Role: rapid.SampledFrom([]string{"system", "user", "assistant", "tool"}).Draw(t, "role"), Content: fmt.Sprintf("text%d.", i)}
		switch m.Role {
		case "assistant":
			for _, id := range rapid.SliceOfN(id, 0, 3).Draw(t, "calls") {
				m.Calls = append(m.Calls, Call{id, "a tool", rapid.SampledFrom([]string{"{}", "", "[1"}).Draw(t, "arguments")})
			}
			m.Native = rapid.SampledFrom([]json.RawMessage{nil, []byte("{}")}).Draw(t, "native")
		case "tool":
			m.CallID = id.Draw(t, "id")
		}
		messages = append(messages, m)
	}
	return messages
}

func TestAnyConversationIsMadeValidAndLosesNoText(t *testing.T) {
	for _, config := range []Config{{API: OpenAI}, {API: OpenAI, FirstParty: true}, {API: Responses, FirstParty: true}, {API: Anthropic}} {
		t.Run(fmt.Sprint(config.API, config.FirstParty), func(t *testing.T) {
			t.Parallel()
			config.RetryTime = -1
			client, _ := serve(t, config, func(r modeltest.Request) modeltest.Reply {
				return modeltest.Reply{Text: fmt.Sprint(r.System, r.Messages)}
			})
			rapid.Check(t, func(t *rapid.T) {
				messages := drawConversation(t)
				before := fmt.Sprint(messages)
				reply, err := client.Complete(t.Context(), Request{Messages: messages})
				if err != nil || fmt.Sprint(messages) != before || slices.ContainsFunc(messages, func(m Message) bool { return strings.Count(reply.Content, m.Content) != 1 }) {
					t.Fatalf("the server saw %s, %v", reply.Content, err)
				}
			})
		})
	}
}

func TestAValidConversationSuitsStrictTemplatesAndStaysAsItIs(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		valid := validConversation(drawConversation(t), false)
		for i, m := range valid[1:] {
			if m.Role == "system" || m.Role != "tool" && m.Role == valid[i].Role {
				t.Fatalf("got %+v", valid)
			}
		}
		if again := validConversation(valid, false); !reflect.DeepEqual(again, valid) {
			t.Fatalf("%+v became %+v", valid, again)
		}
	})
}

func TestCustomToolsAndOddNamesWorkInEveryAPI(t *testing.T) {
	t.Parallel()
	const arguments = `{"input":"a\nb"}`
	tools := []Tool{{Name: "files.patch", Format: json.RawMessage(`{"type":"text"}`)}}
	for _, api := range everyAPI {
		client, _ := serve(t, Config{API: api, RetryTime: -1}, func(r modeltest.Request) modeltest.Reply {
			if r.Turn == 0 {
				return modeltest.Reply{Calls: []modeltest.Call{{Name: r.Tools[0], Arguments: arguments}}}
			}
			return modeltest.Reply{Text: fmt.Sprint(r.Messages[1].Calls[0].Arguments, strings.Count(string(r.Fields["input"]), "custom_tool_call"))}
		})
		reply, err := client.Complete(t.Context(), Request{Messages: hello.Messages, Tools: tools})
		if err != nil || len(reply.Calls) != 1 || reply.Calls[0].Name != "files.patch" || reply.Calls[0].Arguments != arguments {
			t.Fatalf("%s: got %+v, %v", api, reply, err)
		}
		reply, err = client.Complete(t.Context(), Request{Messages: []Message{hello.Messages[0], reply.Message}, Tools: tools})
		if want := fmt.Sprint(arguments, map[string]int{Responses: 2}[api]); err != nil || reply.Content != want {
			t.Errorf("%s: got %q, %v", api, reply.Content, err)
		}
	}
}

// BenchmarkRequest measures the client's own work on a conversation of 100 KB.
func BenchmarkRequest(b *testing.B) {
	request := Request{Messages: slices.Clone(hello.Messages), Tools: shell}
	for i := range 50 {
		id := fmt.Sprint("call_", i)
		request.Messages = append(request.Messages, Message{Role: "assistant", Calls: []Call{{id, "bash", `{"command":"ls"}`}}},
			Message{Role: "tool", CallID: id, Content: strings.Repeat("a line of <output>.\n", 100)})
	}
	for _, api := range everyAPI {
		b.Run(api, func(b *testing.B) {
			client, _ := New(Config{API: api, BaseURL: "http://localhost"})
			for b.Loop() {
				d := client.newDraft(request)
				if _, err := client.encode(d); err != nil || client.checkTruncation(d, &Reply{}) != nil {
					b.Fatal(err)
				}
				client.learn(d)
			}
		})
	}
}
