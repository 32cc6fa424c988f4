package modeltest

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
)

const (
	tokensPerMessage = 5
	// assistantToken opens an assistant's message, and so ends every prompt.
	assistantToken = 1
)

// promptTokens stands for a chat template and a tokenizer. A prompt starts with an earlier prompt and its completion
// if and only if the system prompt, the tools and every message came back byte for byte. Calls' ids do not count.
func promptTokens(req *Request) []int {
	ids := hashTokens(fmt.Sprintf("%q %s", req.System, req.Fields["tools"]), tokensPerMessage-1)
	for _, m := range req.Messages {
		if m.Role == "assistant" {
			ids = append(ids, assistantToken)
		}
		ids = append(ids, messageTokens(m)...)
	}
	return append(ids, assistantToken)
}

func messageTokens(m Message) []int {
	text := fmt.Sprintf("%q %q %q %q", m.Role, m.Reasoning, m.Content, m.Images)
	for _, call := range m.Calls {
		text += fmt.Sprintf(" %q %q", call.Name, call.Arguments)
	}
	return hashTokens(text, tokensPerMessage)
}

func hashTokens(text string, count int) []int {
	sum, ids := sha256.Sum256([]byte(text)), make([]int, count)
	for i := range ids {
		ids[i] = assistantToken + 1 + int(binary.BigEndian.Uint16(sum[2*i:]))
	}
	return ids
}
