package episodes_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/redact"
)

// packedSize packs steps one at a time, checks that they come back whole from their JSON, and returns its size.
// The reader takes over from the writer half way, as in a resume.
func packedSize(t rapid.TB, steps []episodes.Step) (size int) {
	writer, reader, takesOver := new(episodes.PromptCoder), new(episodes.PromptCoder), new(episodes.PromptCoder)
	for i, step := range steps {
		if i == len(steps)/2 {
			writer = takesOver
		}
		var stored, read struct {
			Steps   []episodes.Step
			Prompts []episodes.PackedPrompt
		}
		stored.Steps, stored.Prompts = writer.Pack(steps[i : i+1])
		text, err := json.Marshal(stored)
		err = errors.Join(err, json.Unmarshal(text, &read))
		if writer != takesOver {
			err = errors.Join(err, takesOver.Unpack(slices.Clone(read.Steps), read.Prompts))
		}
		if err = errors.Join(err, reader.Unpack(read.Steps, read.Prompts)); err != nil || !reflect.DeepEqual(read.Steps[0], step) {
			t.Fatalf("step %d came back as %+v, %v", i, read.Steps[0], err)
		}
		size += len(text)
	}
	return size
}

func TestPackedPromptsComeBackWhateverTheyShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		steps := []episodes.Step{{}}
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			var ids []int32
			for range rapid.IntRange(0, 3).Draw(t, "parts") {
				earlier := rapid.SampledFrom(steps).Draw(t, "earlier").PromptTokenIDs
				from := rapid.IntRange(0, len(earlier)).Draw(t, "from")
				ids = append(ids, earlier[from:rapid.IntRange(from, len(earlier)).Draw(t, "to")]...)
				ids = append(ids, rapid.SliceOfN(rapid.Int32Range(0, 3), 30, 150).Draw(t, "new")...)
			}
			var text strings.Builder
			for _, id := range ids { // These letters share their first bytes, or their last.
				text.WriteRune([]rune("€₤Ⴌ<")[id])
			}
			steps = append(steps, episodes.Step{Prompt: text.String(), PromptTokenIDs: ids})
		}
		packedSize(t, steps)
	})
}

// someTokens returns the first ids of one endless list.
func someTokens(count int) []int32 {
	random, ids := rand.New(rand.NewPCG(1, 2)), make([]int32, count)
	for i := range ids {
		ids[i] = random.Int32N(150_000)
	}
	return ids
}

func TestPackedPromptsGrowWithTheConversation(t *testing.T) {
	all := someTokens(100_000)
	for name, prompt := range map[string]func(turn int32) []int32{
		"each extends the last":     func(turn int32) []int32 { return all[:100*turn] },
		"the last reply is changed": func(turn int32) []int32 { return slices.Concat(all[:100*turn], all[50_000+20*turn:][:20]) },
		"the start is changed": func(turn int32) []int32 {
			return slices.Concat(slices.Repeat([]int32{turn}, int(turn%5)), all[:100*turn])
		},
		"three threads take turns": func(turn int32) []int32 { return slices.Concat(all[90_000:90_050], all[turn%3*20_000:][:50*turn]) },
		"all ids are the same":     func(turn int32) []int32 { return make([]int32, 100*turn) },
	} {
		var steps []episodes.Step
		for turn := range int32(60) {
			steps = append(steps, episodes.Step{PromptTokenIDs: prompt(turn + 1), Prompt: fmt.Sprint(prompt(turn + 1))})
		}
		if half, whole := packedSize(t, steps[:30]), packedSize(t, steps); whole > half*21/10 {
			t.Errorf("where %s, 30 steps take %d bytes and 60 take %d", name, half, whole)
		}
	}
}

func TestAPackedPromptNeedsThoseBeforeIt(t *testing.T) {
	ids := someTokens(100)
	steps, prompts := new(episodes.PromptCoder).Pack([]episodes.Step{{PromptTokenIDs: ids[:50]}, {PromptTokenIDs: ids}})
	if err := new(episodes.PromptCoder).Unpack(steps, prompts[1:]); err == nil {
		t.Errorf("got %v", steps[1].PromptTokenIDs)
	}
}

// tokenizing is a policy whose prompts have 400 more ids each turn, but for every twentieth, which starts anew.
type tokenizing struct {
	interrupted
	ids []int32
}

func (p tokenizing) Start(context.Context, policy.Brief) (policy.Actor, error) { return p, nil }

func (p tokenizing) prompt(turn int) []int32 {
	if turn%20 == 19 {
		return []int32{int32(turn), 1, 2}
	}
	return slices.Clone(p.ids[:400*(turn+1)])
}

func (p tokenizing) Next(ctx context.Context, past []policy.Turn) (policy.Turn, error) {
	turn, err := p.interrupted.Next(ctx, past)
	turn.PromptTokenIDs, turn.CompletionTokenIDs = p.prompt(len(past)), []int32{7}
	return turn, errors.Join(err, ctx.Err())
}

func TestALogHasEachPromptsNewTokensOnceAndResumesWithThemAll(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	logSize := func(steps int, redactor *redact.Redactor) int {
		p := tokenizing{ids: someTokens(400 * steps)}
		for range steps - 1 {
			p.turns = append(p.turns, policy.Turn{Message: "hunter2", Calls: []policy.Call{{Tool: "unknown", Arguments: "{}"}}})
		}
		p.turns = append(p.turns, policy.Turn{Message: "done"})
		job := l.job(l.task(nil), nil)
		job.Log, job.Redactor = l.log(), redactor
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		p.at, p.do = steps/2, cancel
		job.Policy = p
		if _, err := l.engine.Run(ctx, job); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		l.ends("fail done", job)
		record := l.ends("fail done", job) // All of this one comes from the log.
		for i, step := range record.Steps {
			if want := p.prompt(i); redactor == nil && !slices.Equal(step.PromptTokenIDs, want) {
				t.Errorf("step %d has %d ids, which are not the %d of its prompt", i, len(step.PromptTokenIDs), len(want))
			}
		}
		if row := record.Episode; !row.Resumed || row.Retries > 0 || row.Steps != steps {
			t.Errorf("got %+v", row)
		}
		entries, err := job.Log.Read(t.Context())
		must(t, err)
		return len(bytes.Join(entries, nil))
	}
	redactor, err := redact.New(nil, []string{`hunter\d`})
	must(t, err)
	for _, redactor := range []*redact.Redactor{nil, redactor} {
		if half, whole := logSize(25, redactor), logSize(50, redactor); whole > half*21/10 {
			t.Errorf("the log of 25 steps has %d bytes, and that of 50 has %d", half, whole)
		}
	}
}
