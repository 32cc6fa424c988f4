package dialects

import "github.com/reprise/reprise/episodes/internal/models"

// pairResults puts the first result of each call directly after the assistant's message, since most servers
// refuse any other order. The Responses API allows more: Codex adds further results to a call whose script
// reports its progress, even turns later. Those, and results of no known call, become user's messages.
func pairResults(messages []models.Message) []models.Message {
	paired := make([]models.Message, 0, len(messages))
	// awaited counts the last assistant's calls that have no result yet, by id. others holds what came in between.
	awaited := map[string]int{}
	var others []models.Message
	for _, message := range messages {
		switch {
		case message.Role == "assistant":
			paired, others = append(append(paired, others...), message), others[:0]
			awaited = make(map[string]int, len(message.Calls))
			for _, call := range message.Calls {
				awaited[call.ID]++
			}
		case message.Role == "tool" && awaited[message.CallID] > 0:
			awaited[message.CallID]--
			paired = append(paired, message)
		case message.Role == "tool":
			others = append(others, models.Message{Role: "user", Content: "[tool output]\n" + message.Content, Images: message.Images})
		default:
			others = append(others, message)
		}
	}
	return append(paired, others...)
}
