package policy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/internal/models"
	"github.com/reprise/reprise/internal/textfile"
	"github.com/reprise/reprise/scoring"
)

// userEnds is the word with which a model that plays the user ends the conversation.
const userEnds = "###STOP###"

const userSystemPrompt = "You play a person who has come to an assistant for help. Your first message is already sent. " +
	"Write only what that person says next, briefly and in the first person. Do not do the assistant's work, and do not make up " +
	"facts that you have not been given. When the matter is settled, or can go no further, reply with " + userEnds + " alone."

// personaFields are the only fields of a row that the user's model is shown, since it could pass on any other.
var personaFields = []string{"user", "persona"}

// UserModel returns what the user says to the last of the turns, which is a reply, or "" to end the conversation.
// It is safe for concurrent use. Its errors may be ErrFatal or ErrContextLimit.
type UserModel func(ctx context.Context, task *datasets.Task, seed int64, turns []Turn) (string, error)

// NewUserModel returns the UserModel that spec names. It calls no server.
func NewUserModel(spec string, opts Options) (UserModel, error) {
	m, err := newModel(spec, opts, role{keyFlag: "--user-key-env"})
	if err != nil {
		return nil, fmt.Errorf("--user %s: %w", spec, err)
	}
	return func(ctx context.Context, task *datasets.Task, seed int64, turns []Turn) (string, error) {
		said, err := m.askUser(ctx, userConversation(task, turns), seed)
		if !errors.Is(err, ErrContextLimit) && !errors.Is(err, errUserRefused) {
			return said, err
		}
		// That is the policy's doing only if the model does answer a short and harmless reply.
		if _, also := m.askUser(ctx, userConversation(task, []Turn{{Message: "Could you tell me more?"}}), seed); also != nil {
			return "", fmt.Errorf("%v, whatever the policy says", also)
		} else if errors.Is(err, errUserRefused) {
			return "", nil
		}
		return "", err
	}, nil
}

var errUserRefused = errors.New("the simulated user's model refuses to answer")

func (m *model) askUser(ctx context.Context, messages []models.Message, seed int64) (string, error) {
	reply, err := m.complete(ctx, models.Request{Messages: messages, Seed: &seed})
	said, ending := strings.TrimSpace(scoring.WithoutReasoning(reply.Content)), (&Turn{FinishReason: reply.FinishReason}).Ending()
	switch {
	case err != nil:
		return "", fmt.Errorf("the simulated user: %w", err)
	case ending == "refusal":
		return "", errUserRefused
	case said == "" && ending == "length":
		return "", errors.New("the simulated user reached its limit of tokens before it said anything")
	case strings.Contains(said, userEnds):
		return "", nil
	}
	return said, nil
}

// userConversation is the conversation from the user's side, which sees the replies and none of the calls.
func userConversation(task *datasets.Task, turns []Turn) []models.Message {
	system := userSystemPrompt
	row, _ := textfile.ParseFields(task.Row) // A task folder has no row.
	if persona := row[row.First(personaFields...)]; persona != nil {
		text := string(persona)
		_ = json.Unmarshal(persona, &text) // Any other value is shown as JSON.
		system += "\n\nWho you are and what you want, which you tell only as far as you are asked:\n" + text
	}
	messages := []models.Message{
		{Role: "system", Content: system}, {Role: "user", Content: "How can I help you?"}, {Role: "assistant", Content: task.Prompt},
	}
	for _, turn := range turns {
		if len(turn.Calls) > 0 {
			continue
		}
		said := strings.TrimSpace(scoring.WithoutReasoning(turn.Message))
		if said == "" {
			said = "[no reply]"
		}
		if messages = append(messages, models.Message{Role: "user", Content: said}); turn.User != "" {
			messages = append(messages, models.Message{Role: "assistant", Content: turn.User})
		}
	}
	return messages
}
