package models

import (
	"fmt"
	"hash/maphash"
	"math/bits"
	"slices"
	"strings"
	"sync"
)

const (
	ollamaFingerprint = "fp_ollama"
	// minContext is below the context of any model in use.
	minContext = 250
	// rememberedPrompts is far above the number of conversations that are open at once.
	rememberedPrompts = 1 << 14
)

// promptReport is what a server reported for one prompt.
type promptReport struct {
	tokens int64
	// growing says that the count has risen in this conversation, and so is a real one.
	growing bool
}

// promptSizes remembers the reports for the latest prompts, by their hashes. Its zero value is ready.
type promptSizes struct {
	mu           sync.Mutex
	fresh, stale map[uint64]promptReport
}

// advance records the count for a prompt, and returns the report for the prompt that it continues, if any.
func (s *promptSizes) advance(earlier, prompt uint64, tokens int64) promptReport {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, known := s.fresh[earlier]
	if !known {
		before, known = s.stale[earlier]
	}
	if s.fresh == nil || len(s.fresh) >= rememberedPrompts {
		s.fresh, s.stale = map[uint64]promptReport{}, s.fresh
	}
	s.fresh[prompt] = promptReport{tokens, before.growing || known && tokens > before.tokens}
	return before
}

var promptSeed = maphash.MakeSeed()

// promptShape sums up a conversation. Its counts leave out the assistant's text, parts of which chat templates drop.
type promptShape struct {
	// hash is that of the whole prompt, and earlier that of the prompt to which the last reply was given.
	hash, earlier uint64
	// newWords counts the words after that reply. Tokenizers make at least one token of a word.
	bytes, words, newWords int64
	// mayShrink says that the prompt can be shorter than the earlier one, as images or past reasoning are left out.
	mayShrink bool
}

func shapeOf(d *draft) (s promptShape) {
	var hash maphash.Hash
	hash.SetSeed(promptSeed)
	for _, tool := range d.Tools {
		_, _ = hash.WriteString(tool.Name)
		_, _ = hash.WriteString(tool.Description)
	}
	var reasoned bool
	for i := range d.Messages {
		m := &d.Messages[i]
		if m.Role == "assistant" {
			s.earlier, s.newWords, s.mayShrink = hash.Sum64(), 0, false
			reasoned = reasoned || len(m.Calls) > 0 && (m.Reasoning != "" || strings.Contains(m.Content, "</think>"))
		} else {
			count := countWords(m.Content)
			s.words, s.newWords, s.mayShrink = s.words+count, s.newWords+count, s.mayShrink || reasoned && m.Role == "user"
		}
		s.bytes += int64(len(m.Content))
		_, _ = hash.WriteString(m.Content)
		for _, call := range m.Calls {
			s.bytes += int64(len(call.Arguments))
			_, _ = hash.WriteString(call.Arguments)
		}
	}
	s.hash, s.mayShrink = hash.Sum64(), s.mayShrink || slices.ContainsFunc(d.Messages, func(m Message) bool { return m.Images != nil })
	return s
}

func countWords(text string) (count int64) {
	for i := range len(text) {
		if text[i] > ' ' && (i == 0 || text[i-1] <= ' ') {
			count++
		}
	}
	return count
}

// checkTruncation returns a fault if the server cut the prompt to fit its context and answered all the same, as
// Ollama does. The only sign is the count of the prompt's tokens. Gateways count in many ways, so a server that is
// not known to be Ollama is suspected only if its count has stopped at one value or at the usual size of a context.
func (c *Client) checkTruncation(d *draft, reply *Reply) *fault {
	if c.config.FirstParty {
		return nil
	}
	shape, tokens := shapeOf(d), reply.InputTokens
	before := c.sizes.advance(shape.earlier, shape.hash, tokens)
	if tokens < minContext || shape.bytes < tokens {
		return nil
	}
	continues := before.tokens > 0 && !shape.mayShrink
	tooFew := tokens < shape.words*3/4
	// Ollama cuts a single message to its context, or to half of it and a few tokens.
	usualSize := bits.Len64(uint64(tokens+4)) != bits.Len64(uint64(tokens-5))
	cut := usualSize && tooFew || continues && tokens == before.tokens && (usualSize || before.growing)
	if reply.fingerprint == ollamaFingerprint {
		cut = cut || tooFew || continues && tokens-before.tokens <= shape.newWords/2 || usualSize && tokens > 2000 && shape.bytes > 5*tokens
	}
	if !cut {
		return nil
	}
	f := &fault{kind: ErrContextLimit, text: fmt.Sprintf("the server silently cut a prompt of %d bytes to %d tokens; for Ollama, raise OLLAMA_CONTEXT_LENGTH", shape.bytes, tokens)}
	c.warnOnce(ollamaFingerprint, "such episodes stop with context_limit: %v", c.explain(f))
	return f
}
