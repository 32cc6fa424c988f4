package dialects

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/reprise/reprise/episodes/internal/models"
)

// routes has the paths, without /v1, to which a conversation is posted.
var routes = map[string]struct {
	dialect      dialect
	countsTokens bool
}{
	"/chat/completions":       {dialect: chat{}},
	"/responses":              {dialect: responses{}},
	"/responses/input_tokens": {dialect: responses{}, countsTokens: true},
	"/messages":               {dialect: anthropic{}},
	"/messages/count_tokens":  {dialect: anthropic{}, countsTokens: true},
}

// answerWithoutModel answers a request that holds no conversation. It returns an error for a part of a
// provider's API that an agent cannot do without once it uses it.
func answerWithoutModel(method, path string) (Response, error) {
	first, rest, _ := strings.Cut(path[1:], "/")
	get := method == http.MethodGet
	switch {
	case method == http.MethodHead || method == http.MethodOptions:
		return Response{Status: http.StatusOK, ContentType: jsonType}, nil
	case get && (path == "/" || path == "/v1" || first == "health" || first == "healthz" || path == "/api/hello"):
		return jsonResponse(http.StatusOK, object{"status": "ok"}), nil
	case get && path == "/models":
		// Any name leads to the run's policy, so there is none to list. Codex reads "models", others "data".
		return jsonResponse(http.StatusOK, object{"object": "list", "data": []object{}, "models": []object{}, "has_more": false}), nil
	case get && first == "models":
		return jsonResponse(http.StatusOK, object{"id": rest, "display_name": rest, "object": "model", "type": "model"}), nil
	case get && path == "/responses":
		// This is how a WebSocket opens. The status makes Codex go on over HTTP.
		return errorResponse(http.StatusUpgradeRequired, "invalid_request_error", "", "WebSockets are not supported; use POST"), nil
	}
	err := fmt.Errorf("%s %s is not supported: post the whole conversation to /v1/chat/completions, /v1/responses or /v1/messages", method, brief(path))
	response := errorResponse(http.StatusNotFound, "not_found_error", "", err.Error())
	switch first {
	case "chat", "responses", "messages", "completions", "complete", "conversations", "threads", "assistants", "embeddings":
		return response, err
	}
	return response, nil
}

// estimateTokens guesses the size of a prompt without the model's tokenizer.
func estimateTokens(request *models.Request) int {
	const bytesPerToken, tokensPerMessage, tokensPerImage = 4, 4, 1500
	var size, tokens int
	for _, message := range request.Messages {
		size += len(message.Content)
		tokens += tokensPerMessage + tokensPerImage*len(message.Images)
		for _, call := range message.Calls {
			size += len(call.Name) + len(call.Arguments)
		}
	}
	for _, tool := range request.Tools {
		size += len(tool.Name) + len(tool.Description) + len(tool.Parameters)
	}
	return tokens + size/bytesPerToken
}
