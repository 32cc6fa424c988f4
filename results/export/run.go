package export

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/plan"
)

// errNoTask is that of an episode whose task came with a request to the service.
var errNoTask = errors.New("the prompt is not in the tables, and the run has no copy of the task")

// Run is a stored run, for reading: its tables, and the tasks that it keeps a copy of.
// It is safe for concurrent use.
type Run struct {
	Store *store.Store

	blobs blob.Store
	cache string

	mu sync.Mutex
	// prompts is nil until an episode needs it. Its keys are a dataset's name, a task's id and a stage's name, if any.
	prompts map[[3]string][]episodes.ChatMessage
}

// NewRun reads the run that s belongs to. It unpacks the run's inputs under cache if it needs them.
func NewRun(ctx context.Context, s *store.Store, cache string) (*Run, error) {
	blobs, err := blob.Open(ctx, s.Location())
	return &Run{Store: s, blobs: blobs, cache: cache}, err
}

// Manifest reads run.json as it stands.
func (r *Run) Manifest(ctx context.Context) (*plan.Manifest, error) {
	manifest, err := plan.ReadManifest(ctx, r.blobs)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.Store.Location(), err)
	}
	return manifest, nil
}

func (r *Run) taskPrompt(ctx context.Context, row *episodes.Row, stage string) ([]episodes.ChatMessage, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.prompts == nil {
		if err := r.loadTasks(ctx); err != nil {
			return nil, fmt.Errorf("the prompt is not in the tables, and the run's copy of its tasks cannot be read: %w", err)
		}
	}
	t, ok := r.prompts[[3]string{row.Dataset, row.TaskID, stage}]
	if !ok {
		return nil, errNoTask
	}
	return slices.Clone(t), nil
}

func (r *Run) loadTasks(ctx context.Context) error {
	manifest, err := r.Manifest(ctx)
	if err != nil {
		return err
	}
	questions, err := manifest.Questions(ctx, r.blobs, r.cache)
	if err != nil {
		return err
	}
	r.prompts = map[[3]string][]episodes.ChatMessage{}
	for name, question := range questions {
		for stage, messages := range question.Prompts {
			r.prompts[[3]string{name[0], name[1], stage}] = messages
		}
	}
	return nil
}

// Opening returns the messages that an episode began with: those that its model was sent in the main thread, or else
// its task's.
func (r *Run) Opening(ctx context.Context, record *episodes.Record) ([]episodes.ChatMessage, error) {
	return record.Opening(func(stage string) ([]episodes.ChatMessage, error) { return r.taskPrompt(ctx, &record.Episode, stage) })
}
