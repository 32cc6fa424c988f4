package episodes

import (
	"slices"
	"unicode/utf8"

	"github.com/reprise/reprise/episodes/internal/delta"
)

// shortPrompt is the size in bytes up to which a prompt's text stays in its step.
const shortPrompt = 256

// PromptCoder takes the prompts out of an episode's steps, to be stored without what they repeat of earlier ones.
// A server's token ids are those of the whole conversation at every turn, and so is the text of an installed agent
// that rewrites its past. What one coder has packed, another must unpack in the same order, and can then pack
// what follows. The zero value is ready to use. It is not safe for concurrent use.
type PromptCoder struct {
	texts  *delta.Series[delta.Text, byte]
	tokens *delta.Series[[]int32, int32]
}

// PackedPrompt is what has been taken out of the step at an Index.
type PackedPrompt struct {
	Index    int                      `json:"index"`
	Text     *delta.Delta[delta.Text] `json:"text,omitempty"`
	TokenIDs *delta.Delta[[]int32]    `json:"token_ids,omitempty"`
}

func (c *PromptCoder) init() {
	if c.texts == nil {
		c.texts, c.tokens = delta.NewTexts(), delta.NewTokens()
	}
}

// Pack returns a copy of the steps without their prompts, and those.
func (c *PromptCoder) Pack(steps []Step) (_ []Step, prompts []PackedPrompt) {
	c.init()
	steps = slices.Clone(steps)
	for i := range steps {
		step, packed := &steps[i], PackedPrompt{Index: i}
		if len(step.Prompt) > shortPrompt && utf8.ValidString(step.Prompt) { // JSON would change the length of any other.
			packed.Text, step.Prompt = c.texts.Encode(delta.Text(step.Prompt)), ""
		}
		if len(step.PromptTokenIDs) > 0 {
			packed.TokenIDs, step.PromptTokenIDs = c.tokens.Encode(step.PromptTokenIDs), nil
		}
		if packed.Text != nil || packed.TokenIDs != nil {
			prompts = append(prompts, packed)
		}
	}
	return steps, prompts
}

// Unpack puts back into the steps what Pack took out.
func (c *PromptCoder) Unpack(steps []Step, prompts []PackedPrompt) (err error) {
	for _, packed := range prompts {
		c.init()
		if packed.Index < 0 || packed.Index >= len(steps) {
			return delta.ErrBroken
		}
		step := &steps[packed.Index]
		if packed.Text != nil {
			text, err := c.texts.Decode(packed.Text)
			if err != nil {
				return err
			}
			step.Prompt = string(text)
		}
		if packed.TokenIDs != nil {
			if step.PromptTokenIDs, err = c.tokens.Decode(packed.TokenIDs); err != nil {
				return err
			}
		}
	}
	return nil
}

// pack returns the entry as it is stored. Among its Prompts, that of its turn follows those of its steps.
func (e entry) pack(coder *PromptCoder) entry {
	e.Steps, e.Prompts = coder.Pack(e.stepsAndTurn())
	e.splitTurn()
	return e
}

// unpack undoes pack.
func (e *entry) unpack(coder *PromptCoder) error {
	e.Steps = e.stepsAndTurn()
	err := coder.Unpack(e.Steps, e.Prompts)
	e.splitTurn()
	return err
}

// stepsAndTurn returns the entry's steps, and then one with the prompt of its turn, if it has a turn.
func (e *entry) stepsAndTurn() []Step {
	if e.Turn == nil {
		return e.Steps
	}
	return append(slices.Clip(e.Steps), Step{Prompt: string(e.Turn.Prompt), PromptTokenIDs: e.Turn.PromptTokenIDs})
}

// splitTurn moves the step that stepsAndTurn added into a copy of the turn.
func (e *entry) splitTurn() {
	if e.Turn == nil {
		return
	}
	turn, last := *e.Turn, len(e.Steps)-1
	turn.Prompt, turn.PromptTokenIDs = nil, e.Steps[last].PromptTokenIDs
	if text := e.Steps[last].Prompt; text != "" {
		turn.Prompt = []byte(text)
	}
	e.Steps, e.Turn = e.Steps[:last], &turn
}
